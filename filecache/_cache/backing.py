"""All that a site knows of a place that keeps results beyond its own table."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

from .._graph.basis import Basis
from .._graph.recording import Recording
from .keys import Key
from .table import Slot

INHERITED = "backing"  # In `Recording.shared`: the one for inner loads whose sites have none.

suspended: list[object] = []  # While it has an item, no load uses a backing.

Use = Literal["take", "leave", "replace"]  # What to do with a result that holds.


class Lookup(NamedTuple):
    is_found: bool = False
    value: Any = None
    maker: object = None  # For the basis.
    keep: Callable[[Slot, Any, Basis], None] | None = None  # To be called with a sound result.
    remark: str = ""  # For the cause of the load: that it was found, or what differed.
    seal: Callable[[Any], Callable[[], bool]] | None = None  # Gives a test that a value is intact.


class Backing(Protocol):
    """It raises nothing but an interruption."""

    is_slow: bool  # Then an async loader uses it in a thread.

    def find(self, site: Any, key: Key, recording: Recording, since: int, use: Use) -> Lookup:
        """Before a load. If it takes a result that holds, it adds that result's edges."""

    def forget(self, site: Any, key: Key | None) -> bool:
        """Drop one key's result, or all. Tell whether there was any."""
