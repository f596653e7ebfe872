"""The one interface for everything that a value can rest on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

from .._base.snapshot import Snapshot
from .._files.freshness import Marked, State

SLOW = 1 << 62  # The weight of what may wait, as for a server.


class Reason(NamedTuple):
    """Why an entry cannot be served, and what that happened to."""

    kind: Literal[
        "no entry",
        "changed",  # Edited or touched: only its content can tell.
        "edited",
        "touched",
        "added",
        "removed",
        "unreachable",  # A request for it failed.
        "answer",  # A function gave another.
        "state",  # A variable or an attribute has another value.
        "context",  # The same, where each caller has a value of its own.
        "mutated",  # A caller changed the entry's value.
        "cleared",  # An inner entry was, or was refreshed.
        "doubt",  # See `Doubt`.
        "rerun",  # Nothing changed, but the loader may have opened a racy file that has settled.
        "refresh",
    ]
    subject: str = ""
    is_hidden: bool = False  # Only a digest showed it.
    # Tells a touch from an edit, or returns None. Its argument says whether it may read to know.
    is_touch: Callable[[bool], bool | None] | None = None
    others: Iterable["Reason"] = ()  # Looked for only if this one turns out to be a touch.

    def refined(self, may_read: bool) -> "Reason":
        is_touch = self.is_touch and self.is_touch(may_read)
        if not is_touch:
            return self if is_touch is None else Reason("edited", self.subject)
        graver = (other.refined(may_read) for other in self.others)
        return next((r for r in graver if r.kind != "touched"), Reason("touched", self.subject))


class Description(NamedTuple):
    """What may be shown of an edge. It holds no content, argument or digest."""

    kind: str  # A word of its own. Ours are "file", "folder", "glob", "function" and "choice".
    name: str  # With the kind, it tells this thing from any other.
    # With one, it is among the listing's paths: "settled", "racy", "missing" or "unreadable".
    state: State | None = None
    local_path: str = ""  # If it is on the disk. The audit judges that mount.
    check: str = "stat"  # How a hit finds out: see `PathInfo`.


class Edge(ABC):
    """One thing as a load found it.

    A *since* is the moment at which a call began. Any look that began later will do for that call.
    """

    __slots__ = ()

    snapshot: Snapshot | None = None  # If that is all that it asks, the accelerator can ask it.

    @property
    @abstractmethod
    def selects(self) -> bool:
        """Its answer picks *which* data, so `keep_last_on` and shared loads ask it again."""

    @property
    @abstractmethod
    def is_exact(self) -> bool:
        """The loader got this very version. If not, it is asked again after the load."""

    @abstractmethod
    def identity(self) -> Hashable:
        """It is equal for edges that ask the same question and expect the same answer."""

    @abstractmethod
    def change(self, since: int) -> Reason | None:
        """Look again. What cannot be compared has changed. Raise only an interruption."""

    @abstractmethod
    def marks(self) -> Sequence[Marked] | None:
        """The paths and marks whose standing still proves it unchanged, if there are such."""

    @abstractmethod
    def weight(self, since: int) -> int:
        """About how many bytes `change` would read now. An async caller asks much in a thread."""

    @abstractmethod
    def content(self) -> object:
        """What differs after an edit, and not after a ``touch``. None if it is not known."""

    @abstractmethod
    def learn_content(self) -> None:
        """Find out the `content`, if it is not known and can still be had."""

    @abstractmethod
    def differences(self, earlier: Self | None) -> Iterable[Any]:
        """What a `Watcher` tells of, given the *earlier* edge with the same kind and name.

        There is none if this one is new, or has gone. The items must be hashable and sortable.
        """

    @abstractmethod
    def describe(self) -> Description: ...


class Codec(NamedTuple):
    """How another process can ask an edge of some kind again."""

    name: str  # Never change it: users' saved results hold it.
    write: Callable[[Any], object]  # From an edge to what JSON can hold.
    read: Callable[[Any], Edge]  # To an exact edge, or a `LookupError` that says what is lacking.


codecs: dict[type[Edge], Codec] = {}
