"""The commits to a SQLite database that its own file does not show yet.

In WAL mode a commit is appended to ``NAME-wal``, and becomes visible when the header of the
index, ``NAME-shm``, says so. A checkpoint later moves it into ``NAME``. So look here first and at
the database second, or a checkpoint in between hides the commit from both looks.
"""

import os
from stat import S_ISLNK

from .content import digest_file, read_head
from .descriptors import SQLITE_HEADER, is_known_unlocked
from .interrupts import io_error_name, raise_unless_io_error
from .paths import ABSENT, AnyPath, real_path

HEAD_SIZE = 20
_WAL_VERSIONS = slice(18, HEAD_SIZE)
# The index's header is stored twice. Of each copy we take the count of frames, the count of pages,
# a checksum of the log, and its salt. The rest changes when the index is merely rebuilt.
_INDEX_HEADER_SIZE = 96
_COPIES = (slice(16, 40), slice(64, 88))
_FRAME_COUNT = slice(16, 20)


def is_in_wal_mode(head: bytes) -> bool:
    return head[_WAL_VERSIONS] == b"\2\2" and head.startswith(SQLITE_HEADER)


def is_failure(commits: str | None) -> bool:
    return commits is not None and commits.endswith("Error")


def pending_commits(database: AnyPath) -> str:
    """Return text that each commit changes: ``""`` if none is pending, or an error's name."""
    try:
        name = os.fsdecode(database)
        if S_ISLNK(os.lstat(name).st_mode):  # SQLite keeps the log beside the target.
            name = real_path(name)
        log = os.stat(f"{name}-wal")
        if not log.st_size:
            return ""
        position, is_live = _position(f"{name}-shm")
        # Under locking_mode=EXCLUSIVE there is no index, or only one that a crash left behind.
        digest = "" if position and is_live else digest_file(f"{name}-wal", log)
        if is_failure(digest):
            return digest
        # Not ctime: a connection that root opens sets the log's owner anew.
        return f"{log.st_mtime_ns} {log.st_size} {position} {digest}."
    except OSError as error:
        name = io_error_name(error)
        return "" if isinstance(error, ABSENT) else name


def _position(index: str) -> tuple[str, bool]:
    """Return where the index says the log ends, and whether any connection is using it."""
    try:
        head = read_head(index, st := os.stat(index), _INDEX_HEADER_SIZE)
    except ABSENT as error:
        raise_unless_io_error(error)
        return "", False
    position = "".join(head[copy].hex() for copy in _COPIES) if any(head[_FRAME_COUNT]) else ""
    return position, not is_known_unlocked(st)
