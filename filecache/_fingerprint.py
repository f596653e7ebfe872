"""The version of one file, judged with no memory of earlier calls."""

import os
from hashlib import blake2b
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from . import _clock
from ._frozen import is_frozen
from ._paths import ABSENT, AnyPath

RACY_MTIME_WINDOW_NS = 2_000_000_000

# What stands in for a digest where there is no content to hash.
DIRECTORY = "directory"
SPECIAL = "special file"
MISSING = frozenset(error.__name__ for error in ABSENT)

_DIGEST_LENGTH = 2 * blake2b.MAX_DIGEST_SIZE
_CHUNK_SIZE = 64 * 1024
# O_NONBLOCK: a FIFO may have taken the file's place since the stat.
_OPEN_FLAGS = os.O_RDONLY | sum(
    getattr(os, flag, 0) for flag in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY")
)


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

    The digest is the content's blake2b while the file is younger than
    `RACY_MTIME_WINDOW_NS`, or with *always_digest*. After that it is ``""`` and the file
    is not opened. If the stat or the read fails, it is the error's class name.
    """
    now = _clock.wall_ns()  # Before the stat, so that a pause cannot age the file.
    found = try_stat(path) if st is None else st
    if isinstance(found, str):
        return FileVersion(None, found)
    if S_ISREG(found.st_mode) and not always_digest and is_old(found, now):
        return FileVersion(file_signature(found), "")
    return FileVersion(file_signature(found), digest_file(path, found))


def try_stat(path: AnyPath) -> os.stat_result | str:
    """Return the stat of *path*, or the class name of the error."""
    try:
        return os.stat(path)
    except (OSError, ValueError) as error:
        return type(error).__name__


def is_old(st: os.stat_result, now_ns: int) -> bool:
    return now_ns - max(st.st_mtime_ns, st.st_ctime_ns) >= RACY_MTIME_WINDOW_NS


def is_hash(digest: str) -> bool:
    return len(digest) == _DIGEST_LENGTH


def digest_bytes(content: bytes) -> str:
    return blake2b(content).hexdigest()


def digest_file(path: AnyPath, st: os.stat_result) -> str:
    """Hash *path*. Nothing else opens a file to do so, so nothing gets round a freeze."""
    if not S_ISREG(st.st_mode):
        return DIRECTORY if S_ISDIR(st.st_mode) else SPECIAL
    try:
        if is_frozen(path):
            return ""
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            if not S_ISREG(os.fstat(descriptor).st_mode):
                return SPECIAL
            hasher = blake2b()
            while chunk := os.read(descriptor, _CHUNK_SIZE):
                hasher.update(chunk)
            return hasher.hexdigest()
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        return type(error).__name__
