"""The one interface for everything that a value can depend on."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

from .._base.clock import moment
from .._base.interrupts import try_foreign
from .._base.snapshot import Snapshot
from .._files.freshness import PathKey, State

SLOW = 1 << 62  # The cost of what may wait, as for a server.
_CALLS_REMEMBERED = 64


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
        "uncacheable",  # See `Uncacheable`.
        "rerun",  # Nothing changed, but the loader may have opened a racy file that has settled.
        "expired",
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
    """What may be shown of a dependency. It holds no content, argument or digest."""

    kind: str  # A word of its own. Ours are "file", "folder", "glob", "function" and "choice".
    name: str  # With the kind, it tells this thing from any other.
    # With one, it is among the listing's paths: "settled", "racy", "missing" or "unreadable".
    state: State | None = None
    local_path: str = ""  # If it is on the disk. The audit judges that mount.
    check: str = "stat"  # How a hit finds out: see `PathInfo`.


class Job(NamedTuple):
    """Work that an async caller may do in a thread first. It returns true to stop the rest."""

    subject: Hashable
    cost: int  # In bytes to read.
    work: Callable[[], object]


class Dependency:
    """One thing as a load found it. A new kind needs only a `kind` and `current_version`.

    A *since* is the moment at which a call began. Any look that began later will do for that call.
    """

    kind = ""  # A word for the listing.
    is_slow = False  # Then an async caller asks it in a thread.
    saved_as = ""  # If it has a name here, it can be kept on disk. Never change one.
    selects = False  # It picks *which* data, so `keep_last_on` and shared loads ask it again.
    snapshot: Snapshot | None = None  # If it asks only about objects in memory.
    _answers: tuple[tuple[int, Reason | None], ...] = ()  # Of a slow one, for the latest calls.

    def __init__(self, name: str, version: Any, is_exact: bool = True) -> None:
        """The *name* must tell it from any other of its kind, and is shown in logs.

        Unless the loader got exactly this version, it is asked again after the load.
        """
        self.name, self.version, self.is_exact = name, version, is_exact

    def current_version(self) -> object:
        """Return what each edit changes, or None if the thing is absent. Raise if in doubt."""
        raise NotImplementedError

    def identity(self) -> Hashable:
        """It is equal for dependencies that ask the same question and expect the same answer."""
        return self.kind, self.name, self.version

    def change(self, since: int) -> Reason | None:
        """Look again. What cannot be compared has changed. Raise only an interruption."""
        if known := self._known(since):
            return known[0]
        began = since if self.selects else moment()
        is_same = try_foreign(lambda: bool(self.current_version() == self.version))
        kind: Any = "answer" if self.selects else "unreachable" if is_same is None else "changed"
        reason = None if is_same else Reason(kind, self.name)
        if self.is_slow:
            self._answers = (*self._answers[-_CALLS_REMEMBERED:], (began, reason))
        return reason

    def stat_keys(self) -> Sequence[PathKey] | None:
        """The paths and stat keys that prove it unchanged while they match, if there are such."""
        return None

    def last_stat_keys(self) -> Sequence[PathKey]:
        """Those that it last saw, even if they prove nothing yet."""
        return self.stat_keys() or ()

    def as_snapshot(self) -> Snapshot | None:
        """What the accelerator can ask in place of `change`."""
        return self.snapshot

    def cost(self, since: int) -> int:
        """About how many bytes `change` would read now. An async caller asks much in a thread."""
        return SLOW if self.is_slow and not self._known(since) else 0

    def content(self) -> object:
        """What differs after an edit, and not after a ``touch``. None if it is not known."""
        return (self.version,)

    def learn_content(self) -> None:
        """Find out the `content`, if it is not known and can still be had."""

    def differences(self, earlier: Self | None) -> Iterable[Any]:
        """What a `Watcher` tells of, given the *earlier* one of that name, if there is one."""
        is_same = self.selects or self.version == (earlier and earlier.version)
        return () if is_same else (self.name,)

    def describe(self) -> Description:
        return Description(self.kind, self.name, "missing" if self.version is None else "settled")

    def save(self) -> Any:
        """Return what JSON can hold, with no content or credential in it."""
        return self.name, self.version

    @classmethod
    def restore(cls, saved: Any) -> "Dependency":
        """It may raise a `LookupError` that says what is lacking or different."""
        return cls(*saved)

    def _known(self, since: int) -> list[Reason | None]:
        """A selector may answer each caller differently, so only this call's own look will do."""
        return [r for at, r in self._answers if (at == since if self.selects else at > since)]
