"""Everything that belongs to one use of the decorator."""

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from .._base import clock
from .._files.descriptors import let_go
from .._graph.dependency_set import SiteRef
from .._graph.sources import Picker
from .keys import Key, Keys
from .options import Options
from .plug_in import PlugIn, installed
from .table import Slot, Table
from .warnings import SiteWarnings


class Site:
    def __init__(
        self, loader: Callable[..., Any], options: Options, is_method: bool | None, caller: str
    ) -> None:
        self.loader = loader
        self.options = options
        self.table = Table(options.maxsize)
        self.fixed = [source for source in options.sources if not isinstance(source, Picker)]
        self.pickers = [source for source in options.sources if isinstance(source, Picker)]
        self.keys = Keys(loader, self.pickers, options.key, is_method)
        self.key_of = [self.keys.key_of if self.keys.varies else None]  # For the accelerator.
        self.plug_ins: tuple[PlugIn, ...] = ()

        # Never the loader's repr, which may show a partial's arguments.
        self.function = inspect.unwrap(loader.func if isinstance(loader, partial) else loader)
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        self.name = f"{named.__module__}.{named.__qualname__}"
        self.site_ref = SiteRef(self.name, weakref.ref(self), bool(options.keep_last_on))
        self.warnings = SiteWarnings(self.name, options, self.table)
        self.caller = caller  # The module that decorated it.
        self.modules = {str(named.__module__), caller}

    def find(self, key: Key) -> Slot | None:
        try:
            return self.table.find(key)
        except TypeError as error:
            raise self.keys.unhashable_error(error) from None

    def forget(self, key: Key | None) -> bool:
        """Drop one key's result, or with None all of them. Tell whether there was any."""
        slot = None if key is None else self.find(key)
        drop = self.table.clear if key is None else partial(self.table.invalidate, key)
        had_any = bool(slot and slot.entry)
        self.table.note_clear()
        drop()  # First, so that a load in progress does not stay with a plug-in.
        if sum(plug_in.forget(self, key) for plug_in in installed.all + self.plug_ins):
            had_any = True
            drop()  # A call in between may have fetched a result back.
        let_go()
        return had_any

    def note_new_code(self) -> None:
        """A plug-in that keeps results checks code by itself."""
        self.keys = Keys(self.loader, self.pickers, self.options.key, self.keys.is_method)
        self.key_of[0] = self.keys.key_of if self.keys.varies else None
        self.table.clear()
        self.table.any_key.void(clock.moment())

    def become_method(self) -> None:
        self.keys = Keys(self.loader, self.pickers, self.options.key, is_method=True)
        self.key_of[0] = self.keys.key_of


class Loader:
    """The base of what stands in for a decorated function. It has a ``_self_site``."""

    __slots__ = ()


def site_of(thing: Any) -> Site | None:
    return thing._self_site if issubclass(type(thing), Loader) else None
