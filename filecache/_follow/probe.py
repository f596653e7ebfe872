"""The dependency on what the system says of a path, where the load did not read the file."""

import os
from collections.abc import Hashable, Sequence
from operator import attrgetter
from stat import S_IFMT, S_IFREG
from typing import Any, NamedTuple, Self

from .._base import clock
from .._base.interrupts import try_io
from .._files.freshness import SETTLE_NS, FileRecord, PathKey, stat_key_of
from .._graph.dependency import Dependency, Description, Reason

# What counts of a stat: the file's type, every field, those that a write leaves alone, or the size.
# Any other number is the one type that was asked about.
KIND, ALL, FIXED, SIZE = 0, -1, -2, -3

_FIXED_FIELDS = ("st_ino", "st_mode", "st_uid", "st_gid")
_FIELDS = {
    SIZE: attrgetter("st_size"),
    FIXED: attrgetter(*_FIXED_FIELDS),
    ALL: attrgetter(*_FIXED_FIELDS, "st_mtime_ns", "st_size", "st_ctime_ns", "st_nlink"),
}


class Probe(NamedTuple):
    function: str  # Its name in `os`: stat, lstat, readlink or access.
    path: str
    detail: int = KIND  # For `access`, the mode.

    def ask(self) -> object:
        mode = (self.detail,) if self.function == "access" else ()
        return try_io(getattr(os, self.function), self.path, *mode)

    def answer_in(self, result: Any) -> object:
        if isinstance(result, Exception) and _kind_of(result) is None:
            return type(result).__name__
        if isinstance(result, str | bytes | bool):
            return result if isinstance(result, bool) else os.fsdecode(result)
        if self.detail < 0 and not isinstance(result, Exception):
            return str(_FIELDS[self.detail](result))
        return _kind_of(result) == self.detail if self.detail > 0 else _kind_of(result)


class ProbeDependency(Dependency):
    saved_as = "probe"
    is_exact = True

    def __init__(self, probe: Probe, result: object = None) -> None:
        result = probe.ask() if result is None else result
        self.probe, self.version, self._seen_ns = probe, probe.answer_in(result), clock.steady_ns()
        self._stat_key = self._stat_key_in(result, self._seen_ns)

    def follows_from(self, record: FileRecord) -> bool:
        """Tell whether it holds for as long as that version of its file does."""
        kind = S_IFREG if record.stat_key else 0 if record.state == "missing" else None
        if kind and self.probe.detail == SIZE:
            return bool(self.version == str(record.size))
        return kind is not None and self._stat_key == kind

    def identity(self) -> Hashable:
        return self.probe, self.version

    def change(self, since: int) -> Reason | None:
        began_ns, result = clock.steady_ns(), self.probe.ask()
        if self.probe.answer_in(result) == self.version:
            self._stat_key = self._stat_key_in(result, began_ns)
            return None
        is_gone, was_gone = _kind_of(result) == 0, self._stat_key in (0, ~0)
        return Reason("removed" if is_gone else "added" if was_gone else "changed", self.probe.path)

    def stat_keys(self) -> Sequence[PathKey] | None:
        return None if self._stat_key is None else ((self.probe.path, self._stat_key),)

    def differences(self, earlier: Self | None) -> tuple[()]:
        return ()

    def describe(self) -> Description:
        path = self.probe.path
        return Description(
            "path", path, "missing" if self._stat_key in (0, ~0) else "settled", path
        )

    def save(self) -> Hashable:
        return self.identity()

    @classmethod
    def restore(cls, saved: Any) -> Dependency:
        if (dep := cls(Probe(*saved[0]))).version != saved[1]:
            raise LookupError(f"path {dep.probe.path}")
        return dep

    def _stat_key_in(self, result: Any, asked_ns: int) -> Any:
        function, _, detail = self.probe
        if function not in ("stat", "lstat") or (kind := _kind_of(result)) is None:
            return None
        if detail >= 0 or not kind:
            return kind if function == "stat" else ~kind
        # Within a tick, a chmod leaves the stat key as it was.
        is_settled = (function, detail) == ("stat", ALL) and asked_ns - self._seen_ns >= SETTLE_NS
        return stat_key_of(result) if is_settled else None


def _kind_of(result: Any) -> int | None:
    """The file type in a stat, or 0 for an absent file. None for any other result."""
    if isinstance(result, OSError):
        return 0 if type(result) is FileNotFoundError else None
    return S_IFMT(mode) if type(mode := getattr(result, "st_mode", None)) is int else None
