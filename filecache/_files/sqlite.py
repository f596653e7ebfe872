"""The commits to a SQLite database that its own file does not show yet.

In WAL mode a commit is appended to ``NAME-wal``, and becomes visible when the header of the
index, ``NAME-shm``, says so. A checkpoint later moves it into ``NAME``. So look here first and at
the database second, or a checkpoint in between hides the commit from both looks.
"""

import os
import sys
from stat import S_ISLNK

from .._base.interrupts import io_error_name, raise_unless_io_error
from .content import digest_file, read_part
from .descriptors import SQLITE_HEADER, is_known_locked
from .paths import ABSENT, AnyPath, real_path

HEAD_SIZE = 20
_WAL_VERSIONS = slice(18, HEAD_SIZE)
# The index's header is stored twice. Of each copy we take the count of frames, the count of pages,
# a checksum of the log, and its salt. The rest changes when the index is merely rebuilt.
_INDEX_HEADER_SIZE = 96
_COPIES = (slice(16, 40), slice(64, 88))
_PAGE_SIZE, _FRAME_COUNT, _SALT = slice(14, 16), slice(16, 20), slice(32, 40)
# The log is a header, then frames: a header and a page each. Each header has the salt.
_LOG_HEADER_SIZE, _SALT_IN_LOG = 32, 16
_FRAME_HEADER_SIZE, _SALT_IN_FRAME = 24, 8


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
        head, is_in_use = _read_index(f"{name}-shm")
        position = "".join(head[copy].hex() for copy in _COPIES) if any(head[_FRAME_COUNT]) else ""
        # Under locking_mode=EXCLUSIVE there is no index, or only one that a crash left behind.
        is_current = position and (is_in_use or _ends_as_indexed(f"{name}-wal", log, head))
        digest = "" if is_current else digest_file(f"{name}-wal", log)
        if is_failure(digest):
            return digest
        # Not ctime: a connection that root opens sets the log's owner anew.
        return f"{log.st_mtime_ns} {log.st_size} {position} {digest}."
    except OSError as error:
        name = io_error_name(error)
        return "" if isinstance(error, ABSENT) else name


def _read_index(index: str) -> tuple[bytes, bool]:
    """Return its header, and whether some connection is known to keep that up to date."""
    try:
        return read_part(index, st := os.stat(index), _INDEX_HEADER_SIZE), is_known_locked(st)
    except ABSENT as error:
        raise_unless_io_error(error)
        return b"", False


def _ends_as_indexed(log: str, st: os.stat_result, head: bytes) -> bool:
    """A later commit adds a frame with the same salt, or starts the log over with another."""
    page_size = int.from_bytes(head[_PAGE_SIZE], sys.byteorder)
    frame_size = _FRAME_HEADER_SIZE + (65536 if page_size == 1 else page_size)
    end = _LOG_HEADER_SIZE + int.from_bytes(head[_FRAME_COUNT], sys.byteorder) * frame_size
    salt = head[_SALT]
    # In this order, since starting over changes the log's header before any frame.
    has_more = read_part(log, st, len(salt), end + _SALT_IN_FRAME) == salt
    return not has_more and read_part(log, st, len(salt), _SALT_IN_LOG) == salt
