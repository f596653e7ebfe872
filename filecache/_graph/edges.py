"""The things that a value can rest on. Each says whether it has changed, for a call that began
at the moment *since*, and has an `identity` that is equal for edges that ask the same question.
"""

import os
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple

from .._base.interrupts import io_error_name, raise_if_interruption, raise_unless_io_error
from .._base.weak import can_be_weak
from .._files import sqlite
from .._files.freshness import (
    FileRecord,
    Mark,
    bytes_to_hash,
    compare_again,
    fails_alike,
    mark_if_any,
    mark_of,
)
from .._files.frozen import is_frozen
from .._files.trees import TreeRecord, examine_tree
from .._files.version import try_stat
from .._files.walk import Folder, Tree
from .values import is_a_value, typed


class Reason(NamedTuple):
    """Why an entry cannot be served."""

    kind: Literal[
        "no entry",
        "edit",
        "hidden edit",  # Only the digest showed it.
        "answer",  # A function gave another.
        "cleared",  # An inner entry was.
        "doubt",  # See `Doubt`.
        "rerun",  # Nothing changed, but the loader may have opened a racy file that has settled.
    ]
    path: str = ""


class FileEdge:
    """One version of one file, or its absence."""

    __slots__ = ("_keep_alive", "_mark", "always_digest", "commits", "path", "record", "was_read")

    def __init__(self, path: str, record: FileRecord, always_digest: bool, was_read: bool) -> None:
        self.path = path
        self.record = record
        self.always_digest = always_digest
        self.was_read = was_read  # Through us, so the loader got exactly this version.
        self.commits = sqlite.pending_commits(path) if record.is_wal else None
        if record.state == "unreadable":  # Its record is shared by all that fail in that way.
            self._mark = mark_if_any(try_stat(path))

    def identity(self) -> Hashable:
        return self.path, self.record, self.always_digest, self.commits

    def change(self, since: int) -> Reason | None:
        path, record = self.path, self.record
        if self.commits is not None and sqlite.pending_commits(path) != self.commits:
            return Reason("edit", path)
        if record.state == "unreadable":
            return None if fails_alike(path, record, self._mark, since) else Reason("edit", path)
        try:
            st = os.stat(path)
        except (OSError, ValueError) as error:
            is_still_missing = io_error_name(error) == record.problem and record.state == "missing"
            return None if is_still_missing else Reason("edit", path)
        if mark_of(st) != record.mark:
            return Reason("edit", path)
        if record.may_thaw:
            return None if is_frozen(path) else Reason("edit", path)
        if record.state == "racy" or self.always_digest or not st.st_size:
            now = compare_again(path, st, record, since)
            if now.digest != record.digest:
                self._keep_alive = now  # Kept alive, so that the reload need not hash it again.
                return Reason("hidden edit" if now.digest else "edit", path)
            self.record = now
        return None

    def trusted_mark(self) -> Mark | None:
        """Return the mark, if comparing it is all that `change` has left to do."""
        if self.always_digest or self.commits is not None or not self.record.is_trusted():
            return None
        return self.record.mark

    def bytes_to_hash(self, since: int) -> int:
        mark = self.record.mark
        return bytes_to_hash(self.path, self.always_digest, since, mark) if mark else 0

    def is_unreadable(self) -> bool:
        return self.record.state == "unreadable" or sqlite.is_failure(self.commits)

    def content(self) -> str:
        """Text that differs for different content, but not after a ``touch``."""
        return f"{self.record.digest}{self.record.problem}{self.commits or ''}"


class TreeEdge:
    """Which files match a `Glob`, or which names a folder has."""

    __slots__ = ("_keep_alive", "always_digest", "record", "tree", "was_read")

    def __init__(
        self, tree: Tree | Folder, record: TreeRecord, always_digest: bool, was_read: bool
    ) -> None:
        self.tree = tree
        self.record = record
        self.always_digest = always_digest
        self.was_read = was_read  # Through `Glob.paths` or `list_dir`.

    def identity(self) -> Hashable:
        return self.tree, self.record, self.always_digest

    def change(self, since: int) -> Reason | None:
        try:
            now = examine_tree(self.tree, self.always_digest, since, self.record)
        except (OSError, ValueError) as error:
            raise_unless_io_error(error)
            return Reason("edit", str(self.tree))
        if now is not self.record and not now.matches(self.record.paths, self.record.problem):
            self._keep_alive = now  # Kept alive, so that the reload need not walk again.
            return Reason("edit", str(self.tree))
        self.record = now
        return None


class _WeakOwner(weakref.ref[Any]):
    """Our own weak reference, as distinct from one that a user passes as an argument."""


class ValueEdge:
    """What a function answered, such as an inner loader's callable source."""

    __slots__ = ("_args", "_function", "_identity", "_kwargs", "answer", "name", "needs_owner")

    def __init__(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        answer: object,
        instance: object = None,
        owner: object = None,
    ) -> None:
        """Equal arguments make the same question, but for a method's *instance*.

        *owner* is the instance whose entry gets this edge, which must not keep it alive.
        """
        self._function, self._args, self._kwargs = function, args, kwargs
        self.answer = answer
        self.name: str | None = None  # The function's, if it was given to `depends_on_value`.
        values = (*args, *kwargs.values())
        self.needs_owner = can_be_weak(owner) and any(value is owner for value in values)
        if self.needs_owner:
            self._args, self._kwargs = self._map(lambda v: _WeakOwner(v) if v is owner else v)
        parts = [
            typed(v) if is_a_value(v) and v is not instance and v is not owner else id(v)
            for v in values
        ]
        try:
            self._identity: Hashable = (function, typed(answer), *kwargs, *parts)
            hash(self._identity)
        except Exception as error:
            raise_if_interruption(error)
            self._identity = id(self)

    def identity(self) -> Hashable:
        return self._identity

    def change(self, since: int) -> Reason | None:
        args, kwargs = self._arguments()
        try:
            if self._function(*args, **kwargs) == self.answer:
                return None
        except Exception as error:  # The reload meets it too, and raises it in its proper place.
            raise_if_interruption(error)
        return Reason("answer")

    def question(self) -> tuple[Callable[..., object], tuple[object, ...], Mapping[str, object]]:
        return self._function, *self._arguments()

    def for_owner(self, owner: object) -> "ValueEdge":
        args, kwargs = self._arguments()
        twin = ValueEdge(self._function, args, kwargs, self.answer, owner=owner)
        twin._identity, twin.name = self._identity, self.name
        return twin

    def _arguments(self) -> tuple[tuple[object, ...], Mapping[str, object]]:
        if self.needs_owner:
            return self._map(lambda value: value() if type(value) is _WeakOwner else value)
        return self._args, self._kwargs

    def _map(
        self, convert: Callable[[Any], object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        kwargs = {name: convert(value) for name, value in self._kwargs.items()}
        return tuple(map(convert, self._args)), kwargs
