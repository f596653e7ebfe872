"""Everything that belongs to one use of the decorator."""

import inspect
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from .._graph.basis import Basis
from .._graph.recording import Recording
from .._graph.sources import Picker
from .._loader.options import Options
from .flaws import Flaws
from .keys import Args, Keys, Kwargs
from .table import Entry, Table

if TYPE_CHECKING:
    from .._store.visit import Store
    from .._store.witness import Witness


class Inspector(Protocol):
    """What ``--filecache-check`` is told."""

    def loaded(self, site: "Site", recording: Recording, basis: Basis) -> None: ...

    def hit(self, site: "Site", entry: Entry, args: Args, kwargs: Kwargs) -> None: ...

    async def async_hit(self, site: "Site", entry: Entry, args: Args, kwargs: Kwargs) -> None: ...


inspectors: list[Inspector] = []
FOR_INNER_LOADS = "store"  # In `Recording.shared`: what stands in where a site has no store.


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

        # Never the loader's repr, which may show a partial's arguments.
        self.function = inspect.unwrap(loader.func if isinstance(loader, partial) else loader)
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        self.name = f"{named.__module__}.{named.__qualname__}"
        self.flaws = Flaws(self.name, options)
        self.caller = caller  # The module that decorated it.
        self.modules = {str(named.__module__), caller}
        self.is_guest = False  # It came from another process.
        self.store: Store | Witness | None = None
        if options.shelf is not None:
            from .._store import visit

            self.store = visit.Store(options.shelf, self)

    def sign(self, basis: Basis, maker: object) -> None:
        """Say whose it is, for the outer loaders that come to rest on it."""
        basis.site, basis.maker = weakref.ref(self), maker
        if self.options.keep_last_on:
            basis.tolerant_site = self.name

    def bound_arguments(self) -> object:
        """Those that the loader brought with it, as a partial or a bound method does."""
        loader: Any = self.loader
        given = (loader.args, loader.keywords) if isinstance(loader, partial) else None
        loader = loader.func if given else loader
        is_routine = inspect.isroutine(loader) or inspect.isclass(loader)
        return given, getattr(loader, "__self__", None) if is_routine else loader

    def clear(self) -> None:
        self.table.note_clear()
        self.table.clear()  # Before the store, so that a load in flight does not stay there.
        if self.store is not None:
            self.store.clear(self)
            self.table.clear()  # A call in between may have fetched an entry back.

    def become_method(self) -> None:
        self.keys = Keys(self.loader, self.pickers, self.options.key, is_method=True)
