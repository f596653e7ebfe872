"""Loading each plug-in when an option asks for it."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._base.interrupts import raise_if_interruption
from .._files.paths import AnyPath
from .._graph.observer import Observer
from .._remote.urls import USE_A_UPATH, Unfetched

if TYPE_CHECKING:
    from .._cache.plug_in import PlugIn
    from .._cache.site import Site


def observer_for(kernel_events: bool) -> type[Observer]:
    """The default, unless kernel events are asked for and this system has them."""
    try:
        if kernel_events:
            from .._events.observer import InotifyObserver

            return InotifyObserver
    except (ImportError, OSError) as error:
        raise_if_interruption(error)
    return Observer


def following() -> "PlugIn":
    """Its import hooks nothing. Its first load does."""
    from .._follow.install import Following

    return Following()


@functools.cache
def note_status_in(folder: str) -> None:
    from .._cache.plug_in import installed
    from .status import StatusWriter

    installed.switch(StatusWriter(folder))


def store_for(store: Any) -> "tuple[object, Callable[[Site], PlugIn | None]]":
    """Check *store* now. Return it as another process could use it, and how to give a site one."""
    from .._store.backends import backend_for
    from .._store.store import Store

    if isinstance(folder := Unfetched.claim(store), Unfetched):
        cause = f"its store is not used, since {folder.warning[1]}"
        return None, lambda site: site.warnings.report("not-stored", cause, USE_A_UPATH)
    backend = backend_for(folder.mapping() if folder else store)  # type: ignore[attr-defined]
    return backend.given, lambda site: Store(backend, site, _remote)


def read_entry(file: AnyPath) -> Any:
    """Return the value in one file of a store's folder, whichever release wrote it.

    This does not check that the value is still current. An entry is a pickle, so one that another
    user could have written raises `ValueError`, as does a damaged one.
    """
    from .._store import backends

    return backends.read_entry(file)


def store_upkeep() -> ModuleType:
    from .._store import upkeep

    return upkeep


def load_ipython_extension(shell: Any) -> None:
    """``%load_ext filecache``: check each loader's code and globals once in each cell."""
    from .._store import notebook

    notebook.start(shell)


def _remote() -> ModuleType:
    from .._remote import sources

    return sources
