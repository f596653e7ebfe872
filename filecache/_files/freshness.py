"""When ``stat`` alone may be trusted.

Two writes in one tick of the file system's clock can leave the same signature. So a watch
compares content until it has itself seen the signature stand still for longer than any tick,
and then once more. From there on, a write must change the signature.
"""

import os
from operator import attrgetter
from stat import S_ISREG
from typing import Literal

from . import clock, sqlite
from .content import MISSING, digest_file, is_hash
from .interrupts import io_error_name
from .version import RACY_MTIME_WINDOW_NS, is_old, try_stat
from .walk import Landmarks, Tree, stat_if_present, walk

# FAT's tick is as long as the window itself, hence the margin.
SETTLE_NS = RACY_MTIME_WINDOW_NS + 500_000_000
LARGE_FILE_SIZE = 1024 * 1024

State = Literal["racy", "settled", "missing", "unreadable"]

# The signature, and the device: a link or a chdir may lead to the same inode number elsewhere.
Mark = tuple[int, ...]
mark_of = attrgetter("st_mtime_ns", "st_size", "st_ino", "st_ctime_ns", "st_dev")


class FileWatch:
    """One version of one file. Entries share it, and what it learns is true for them all."""

    __slots__ = (
        "always_digest",
        "commits",
        "digest",
        "mark",
        "path",
        "settled",
        "since",
        "trusted",
    )

    def __init__(
        self, path: str, mark: Mark | None, digest: str, since: int, always_digest: bool
    ) -> None:
        self.path = path
        self.mark = mark
        self.digest = digest  # "" if the file is frozen, or too large and old to need one.
        self.since = since  # When this mark was first seen.
        self.always_digest = always_digest
        self.commits: str | None = None  # Only for a SQLite database in WAL mode.
        self.settled = False
        self.trusted = False

    def holds(self) -> bool:
        """Tell whether the file is still this version."""
        # The clock comes first: only a comparison that begins after the window can be the last.
        now = None if self.trusted else clock.steady_ns()
        if self.commits is not None and sqlite.pending_commits(self.path) != self.commits:
            return False
        try:
            st = os.stat(self.path)
        except OSError as error:
            return io_error_name(error) == self.digest and self.mark is None
        if mark_of(st) != self.mark:
            return False
        if now is None:
            return True
        if digest_file(self.path, st) != self.digest:
            return False
        if now - self.since >= SETTLE_NS:
            self.settled = True
            # Files in /proc have size 0 and change without a trace in stat.
            self.trusted = st.st_size > 0 and not self.always_digest
        return True

    def agrees_with(self, other: "FileWatch") -> bool:
        return (self.mark, self.commits) == (other.mark, other.commits) and (
            self.digest == other.digest or "" in (self.digest, other.digest)
        )

    def learn_digest(self) -> None:
        """Hash a large file after all, for a site that must tell an edit from a touch."""
        if self.trusted and not self.digest and not isinstance(st := try_stat(self.path), str):
            digest = digest_file(self.path, st)
            if is_hash(digest) and self.holds():
                self.digest = digest

    @property
    def state(self) -> State:
        if self.digest in MISSING:
            return "missing"
        if (self.digest and not is_hash(self.digest)) or (self.commits or "").endswith("Error"):
            return "unreadable"
        return "settled" if self.settled else "racy"


def watch_file(
    path: str,
    st: os.stat_result | str,
    known: FileWatch | None,
    always_digest: bool,
    digest: str | None = None,
) -> FileWatch:
    """Watch the version that `try_stat` just found, keeping what is *known* from a past load.

    *digest* is given when the loader has read the bytes through us.
    """
    now = clock.steady_ns()
    if isinstance(st, str):
        return FileWatch(path, None, digest or st, now, always_digest)
    watch = FileWatch(path, mark_of(st), digest or "", now, always_digest)
    is_known = known is not None and known.mark == watch.mark
    is_trusted = known is not None and known.trusted and known.commits is None
    if known and is_known and is_trusted and not always_digest and digest in (None, known.digest):
        return known
    try:
        if S_ISREG(st.st_mode) and sqlite.is_in_wal_mode(path, st):
            watch.commits = sqlite.pending_commits(path)
    except OSError as error:
        return FileWatch(path, None, io_error_name(error), now, always_digest)
    if known is not None and is_known:
        watch.since = known.since
    elif known is None and not always_digest and _is_large_and_old(st):
        watch.since -= SETTLE_NS
        if digest is None and os.access(path, os.R_OK):
            watch.settled = watch.trusted = True
            return watch
    watch.digest = digest or digest_file(path, st)
    return watch


def rerun_time(watch: FileWatch, st: os.stat_result | str) -> int | None:
    """When a loader that is about to open this file itself must run once more, if ever.

    Within one tick the file can go A, B, A, so that the loader parses bytes that nobody hashed.
    """
    if isinstance(st, str) or watch.always_digest or not is_hash(watch.digest):
        return None
    settles = watch.since + SETTLE_NS
    return None if clock.steady_ns() >= settles or is_old(st, clock.system_ns()) else settles


def _is_large_and_old(st: os.stat_result) -> bool:
    return S_ISREG(st.st_mode) and st.st_size > LARGE_FILE_SIZE and is_old(st, clock.system_ns())


class TreeWatch:
    """Which files a tree has: the same rule, with folders for files and a walk for a digest."""

    __slots__ = ("_state", "always_digest", "paths", "tree")

    def __init__(self, tree: Tree, known: "TreeWatch | None", always_digest: bool) -> None:
        self.tree = tree
        self.paths, landmarks = walk(tree)
        self.always_digest = always_digest
        # Landmarks, since when they have stood still, and whether they are trusted.
        # One tuple, so that another thread never sees half an update.
        self._state: tuple[list[tuple[str, Mark | None]], int, bool]
        self._state = (_marks(landmarks), clock.steady_ns(), False)
        if known is not None and (past := known._state)[0] == self._state[0]:
            self._state = (past[0], past[1], False)

    def holds(self) -> bool:
        """Tell whether the same files match. Other changes to a folder cost only a walk."""
        landmarks, since, trusted = self._state
        now = clock.steady_ns()
        try:
            if trusted and all(_mark(stat_if_present(path)) == mark for path, mark in landmarks):
                return True
            paths, found = walk(self.tree)
        except (OSError, ValueError) as error:
            io_error_name(error)
            return False
        if paths != self.paths:
            return False
        if (marks := _marks(found)) != landmarks:
            self._state = (marks, clock.steady_ns(), False)
        elif now - since >= SETTLE_NS and not self.always_digest:
            self._state = (marks, since, True)
        return True


def _mark(st: os.stat_result | None) -> Mark | None:
    return None if st is None else mark_of(st)


def _marks(landmarks: Landmarks) -> list[tuple[str, Mark | None]]:
    return [(path, _mark(st)) for path, st in landmarks]
