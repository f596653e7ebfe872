"""Loading each plug-in when an option asks for it."""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._base.interrupts import raise_if_interruption
from .._files.paths import AnyPath
from .._graph.external import USE_A_UPATH, remote, remote_plug_in, unfetched
from .._graph.observer import Observer
from .._graph.recording import Follower

if TYPE_CHECKING:
    from .._cache.backing import Backing
    from .._cache.site import Site


def observer_for(kernel_events: bool) -> type[Observer]:
    """The default, unless kernel events are asked for and this system has them."""
    try:
        if kernel_events:
            from .._events.lookout import Lookout

            return Lookout
    except (ImportError, OSError) as error:
        raise_if_interruption(error)
    return Observer


def follower_type() -> Callable[..., Follower]:
    """Its import hooks nothing. The first one that is made does."""
    from .._follow.install import LoadFollower

    return LoadFollower


def backing_for(store: Any) -> "tuple[object, Callable[[Site], Backing | None]]":
    """Check *store* now. Return it as another process could use it, and how to give a site one."""
    from .._store.shelves import shelf_for
    from .._store.visit import Store

    if url := unfetched(store):
        cause = f"its store is not used, since {url.cause}"
        return None, lambda site: site.flaws.report("not-stored", cause, USE_A_UPATH)
    shelf = shelf_for(folder.mapping() if (folder := remote(store)) else store)
    return shelf.given, lambda site: Store(shelf, site)


def read_entry(file: AnyPath) -> Any:
    """Return the value in one file of a store's folder, whichever release wrote it.

    This does not check that the value is still current. An entry is a pickle, so one that another
    user could have written raises `ValueError`, as does a damaged one.
    """
    from .._store import shelves

    return shelves.read_entry(file)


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


remote_plug_in.append(_remote)
