"""The version of one file, judged with no memory of earlier calls."""

import os
import sys
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from .._base import clock
from .._base.interrupts import io_error_name
from . import local_clock, sqlite
from .content import MISSING, digest_bytes, digest_file, is_hash, open_briefly
from .descriptors import fits_a_database, let_go
from .file_systems import Check, check_at, check_of, refresh
from .frozen import is_frozen
from .paths import AnyPath

RACY_MTIME_WINDOW_NS = 2_000_000_000

REAL_STAT = sys.modules[os.name].stat
# If `os.stat` is this, we may go past it. Anything else there is a test's patch, which we honour.
stat_stand_in = [REAL_STAT]


class Signature(NamedTuple):
    """The fields of ``os.stat`` that an edit usually changes."""

    mtime_ns: int
    size: int
    ino: int
    ctime_ns: int


class FileVersion(NamedTuple):
    """One state of a file. Compare versions with ``==``; their order means nothing."""

    signature: Signature | None
    digest: str

    def __repr__(self) -> str:
        # The digest of a short secret can be guessed.
        digest = "<hidden>" if is_hash(self.digest) else repr(self.digest)
        return f"FileVersion(signature={self.signature!r}, digest={digest})"


def file_signature(st: os.stat_result) -> Signature:
    """Return the signature held in a result of ``os.stat``."""
    return Signature(st.st_mtime_ns, st.st_size, st.st_ino, st.st_ctime_ns)


def file_cache_version(
    path: AnyPath, st: os.stat_result | None = None, *, always_digest: bool = False
) -> FileVersion:
    """Return ``(signature, digest)`` for *path*, without raising or blocking.

    The digest is the content's blake2b. For a local file that is older than
    `RACY_MTIME_WINDOW_NS` it is ``""``, and the file is not opened, unless *always_digest* is set.
    If the stat or the read fails, it is the error's class name. For a SQLite
    database, it also covers the commits that are still in the write-ahead log.
    """
    # Before the stat, so that a pause cannot age the file. A test may have moved the date.
    now_ns = local_clock.recent_ns() + clock.wall_ns() - clock.system_ns()
    found = try_stat(path) if st is None else st
    check = "stat" if is_frozen(path) else _check_of(path, found)
    if check != "stat":
        found = current_stat(os.fsdecode(path))
    commits = ""
    if not isinstance(found, str) and fits_a_database(found) and not is_frozen(path):
        commits = sqlite.pending_commits(path)
        found = st or try_stat(path)  # Again: a checkpoint may have moved them into the file.
    if isinstance(found, str):
        let_go()
        return FileVersion(None, found)
    is_old = check == "stat" and now_ns - last_change_ns(found) >= RACY_MTIME_WINDOW_NS
    is_trusted = S_ISREG(found.st_mode) and not always_digest and is_old
    digest = "" if is_trusted else digest_file(path, found)
    if commits and (is_trusted or is_hash(digest)):
        digest = digest_bytes(f"{digest} {commits}".encode())
    return FileVersion(file_signature(found), digest)


def try_stat(path: AnyPath) -> os.stat_result | str:
    """Return the stat of *path*, or the class name of the error."""
    try:
        return REAL_STAT(path) if os.stat is stat_stand_in[0] else os.stat(path)
    except (OSError, ValueError) as error:
        return io_error_name(error)


def current_stat(path: str) -> os.stat_result | str:
    """`try_stat` for a path that is not local, where the kernel may answer from its cache."""
    # Only an open looks again for a name that was absent, or notices that one has gone.
    if not refresh(path) and isinstance(open_briefly(path, None), FileNotFoundError):
        return FileNotFoundError.__name__
    return try_stat(path)


def _check_of(path: AnyPath, st: os.stat_result | str) -> Check:
    if isinstance(st, str):
        return check_at(os.fsdecode(path)) if st in MISSING else "stat"
    return check_of(os.fsdecode(path), st)


def is_folder(path: AnyPath) -> bool:
    """Unlike `os.path.isdir`, it swallows no interruption."""
    return not isinstance(st := try_stat(path), str) and S_ISDIR(st.st_mode)


def last_change_ns(st: os.stat_result) -> int:
    return max(st.st_mtime_ns, st.st_ctime_ns)
