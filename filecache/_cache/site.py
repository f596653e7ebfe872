"""Everything that belongs to one use of the decorator."""

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from .._graph.basis import Author
from .._graph.sources import Picker
from .backing import Backing
from .flaws import Flaws
from .keys import Args, Key, Keys, Kwargs
from .options import Options
from .table import Entry, Table


class Inspector(Protocol):
    """What ``--filecache-check`` is told."""

    def loaded(self, site: "Site") -> None: ...

    def hit(self, site: "Site", entry: Entry, args: Args, kwargs: Kwargs) -> None: ...

    async def async_hit(self, site: "Site", entry: Entry, args: Args, kwargs: Kwargs) -> None: ...


inspectors: list[Inspector] = []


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
        self.key_of = [self.keys.key_of if self.keys.varies else None]  # The front reads this.
        self.backing: Backing | None = None

        # Never the loader's repr, which may show a partial's arguments.
        self.function = inspect.unwrap(loader.func if isinstance(loader, partial) else loader)
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        self.name = f"{named.__module__}.{named.__qualname__}"
        self.author = Author(self.name, weakref.ref(self), bool(options.keep_last_on))
        self.flaws = Flaws(self.name, options)
        self.caller = caller  # The module that decorated it.
        self.modules = {str(named.__module__), caller}

    def clear(self) -> None:
        self.table.note_clear()
        self.table.clear()  # Before the backing, so that a load in flight does not stay there.
        if self.backing is not None:
            self.backing.forget(self, None)
            self.table.clear()  # A call in between may have fetched an entry back.

    def invalidate(self, key: Key) -> bool:
        try:
            self.table.note_clear()
            had_entry = self.table.invalidate(key)
        except TypeError as error:
            raise self.keys.unhashable_error(error) from None
        if self.backing is not None and self.backing.forget(self, key):
            self.table.invalidate(key)
            return True
        return had_entry

    def note_new_code(self) -> None:
        """A backing checks code by itself, so it keeps what it has."""
        self.keys = Keys(self.loader, self.pickers, self.options.key, self.keys.is_method)
        self.key_of[0] = self.keys.key_of if self.keys.varies else None
        self.table.clear()
        self.table.clear_whole()

    def become_method(self) -> None:
        self.keys = Keys(self.loader, self.pickers, self.options.key, is_method=True)
        self.key_of[0] = self.keys.key_of


class Loader:
    """The base of what stands in for a decorated function. It has a ``_self_site``."""

    __slots__ = ()


def site_of(thing: Any) -> Site | None:
    return thing._self_site if issubclass(type(thing), Loader) else None
