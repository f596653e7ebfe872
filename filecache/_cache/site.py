"""Everything that belongs to one use of the decorator."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from .._graph.basis import Basis
from .._graph.recording import Recording
from .._graph.sources import Picker
from .flaws import Flaws
from .keys import Args, Keys, Kwargs
from .options import Options
from .table import Entry, Table


class Inspector(Protocol):
    """What ``--filecache-check`` is told."""

    def loaded(self, site: "Site", recording: Recording, basis: Basis) -> None: ...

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

        # Never the loader's repr, which may show a partial's arguments.
        self.function = inspect.unwrap(loader.func if isinstance(loader, partial) else loader)
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        self.name = f"{named.__module__}.{named.__qualname__}"
        self.flaws = Flaws(self.name, options)
        self.modules = {str(named.__module__), caller}

    def become_method(self) -> None:
        self.keys = Keys(self.loader, self.pickers, self.options.key, is_method=True)
