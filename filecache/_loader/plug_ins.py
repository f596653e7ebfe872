"""Loading each plug-in when an option asks for it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.interrupts import raise_if_interruption
from .._graph.observer import Observer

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


def backing_for(store: Any, maxsize: int | None) -> "tuple[object, Callable[[Site], Backing]]":
    """Check *store* now. Return it as another process could use it, and how to give a site one."""
    from .._store.shelves import shelf_for
    from .._store.visit import Store

    shelf = shelf_for(store, maxsize)
    return shelf.given, lambda site: Store(shelf, site)
