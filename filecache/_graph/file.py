"""The dependency on a file."""

import os
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from .._base import clock
from .._base.snapshot import Lookup, Snapshot
from .._files import sqlite
from .._files.file_systems import check_at
from .._files.freshness import (
    FileRecord,
    PathKey,
    bytes_to_hash,
    compare_again,
    examine_file,
    fails_alike,
    is_plainly_unchanged,
    latest,
    stat_key_if_any,
    stat_key_of,
)
from .._files.frozen import is_frozen
from .._files.version import current_stat, try_stat
from .dependency import Dependency, Description, Reason

_SMALL = 64 * 1024  # Weighing it is not worth a stat.


class FileDependency(Dependency):
    """One version of one file, or its absence."""

    def __init__(self, path: str, record: FileRecord, always_digest: bool, is_exact: bool) -> None:
        self.path, self.record = path, record
        self.always_digest, self.is_exact = always_digest, is_exact
        self.check = check_at(path) if record.state == "missing" else record.check
        self.commits = sqlite.pending_commits(path) if record.is_wal else None
        if record.state == "unreadable":  # Its record is shared by all that fail in that way.
            self._stat_key = stat_key_if_any(try_stat(path))

    def identity(self) -> Hashable:
        return self.path, self.record, self.always_digest, self.commits

    def change(self, since: int) -> Reason | None:
        path, record = self.path, self.record
        if self.commits is not None and sqlite.pending_commits(path) != self.commits:
            return Reason("edited", path)
        if record.state == "unreadable":
            is_same = fails_alike(path, record, self._stat_key, since)
            return None if is_same else Reason("changed", path)
        if isinstance(st := (try_stat if self.check == "stat" else current_stat)(path), str):
            return None if st == record.problem else Reason("removed", path)
        if stat_key_of(st) != record.stat_key:
            if not record.stat_key:
                return Reason("added", path)
            return Reason("changed", path, False, partial(_is_touch, path, st, record))
        if record.may_thaw:
            return None if is_frozen(path) else Reason("changed", path)
        if self.always_digest or not record.is_trusted():
            now = compare_again(path, st, record, since)
            if now.digest != record.digest:
                self._keep_alive = now  # So that the reload need not hash it again.
                return Reason("edited", path, True) if now.digest else Reason("changed", path)
            self.record = now
        return None

    def stat_keys(self) -> Sequence[PathKey] | None:
        record = self.record
        if self.check != "stat":
            return None
        if record.problem == FileNotFoundError.__name__:
            return ((self.path, 0),)
        if self.always_digest or self.commits is not None or not record.is_trusted():
            return None
        return ((self.path, record.stat_key or 0),)

    def last_stat_keys(self) -> Sequence[PathKey]:
        stat_key = self._stat_key if self.record.state == "unreadable" else self.record.stat_key
        return ((self.path, stat_key or 0),)

    def as_snapshot(self) -> Snapshot | None:
        record = self.record
        # A file whose size is a whole number of pages, or nearly, may be part of a database.
        if (
            self.check != "stat"
            or record.size % 512 <= 3
            or record.size > _SMALL // 4
            or record.may_thaw
        ):
            return None
        args = ((self.path, record.stat_key),), record, [record.state]
        return Snapshot.of([Lookup(is_plainly_unchanged, args, True)])

    def cost(self, since: int) -> int:
        record = self.record
        if record.size <= _SMALL:
            return record.cost(self.always_digest, since)
        return bytes_to_hash(self.path, self.always_digest, since, record.stat_key)

    def content(self) -> str | None:
        known = self.record.digest or self.record.problem
        return f"{known}{self.commits or ''}" if known else None

    def learn_content(self) -> None:
        if (
            not isinstance(st := try_stat(self.path), str)
            and stat_key_of(st) == self.record.stat_key
        ):
            compare_again(self.path, st, self.record, clock.moment())

    def differences(self, earlier: Self | None) -> list[Path]:
        is_there = self.record.state != "missing"
        if earlier is None or earlier.record.state == "missing":
            return [Path(self.path)] if is_there else []
        new, old = self.record, earlier.record
        # A frozen or a large, old file has no digest, and the first has no commits either.
        is_changed = (
            (new.stat_key, new.problem) != (old.stat_key, old.problem)
            or ("" not in (new.digest, old.digest) and new.digest != old.digest)
            or (None not in (self.commits, earlier.commits) and self.commits != earlier.commits)
        )
        return [Path(self.path)] if is_changed else []

    def describe(self) -> Description:
        state = "unreadable" if self.is_unreadable() else self.record.state
        return Description(
            "file", self.path, state, self.path, "content" if self.always_digest else self.check
        )

    def is_unreadable(self) -> bool:
        return self.record.state == "unreadable" or sqlite.is_failure(self.commits)


def _is_touch(path: str, st: os.stat_result, then: FileRecord, may_read: bool) -> bool | None:
    if st.st_size != then.size or then.is_database:
        return False
    now = examine_file(path, st, False, -1) if may_read else latest((st.st_dev, st.st_ino))
    is_known = then.digest and now and now.digest and now.stat_key == stat_key_of(st)
    return now.digest == then.digest if is_known else None
