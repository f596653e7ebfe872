"""The bytes of a file, and their digest."""

import errno
import os
from hashlib import blake2b
from stat import S_ISDIR, S_ISREG

from .descriptors import Read, read_file
from .frozen import is_frozen
from .interrupts import io_error_name
from .paths import ABSENT, AnyPath

# What stands in for a digest where there is no content to hash.
DIRECTORY = "directory"
SPECIAL = "special file"
MISSING = frozenset(error.__name__ for error in ABSENT)

_DIGEST_LENGTH = 2 * blake2b.MAX_DIGEST_SIZE
_CHUNK_SIZE = 64 * 1024


def is_hash(digest: str) -> bool:
    return len(digest) == _DIGEST_LENGTH


def digest_bytes(content: bytes) -> str:
    return blake2b(content).hexdigest()


def digest_file(path: AnyPath, st: os.stat_result) -> str:
    """Hash *path*, or say why not: ``""`` if it is frozen, else its kind or the error's name."""
    if not S_ISREG(st.st_mode):
        return DIRECTORY if S_ISDIR(st.st_mode) else SPECIAL
    try:
        return "" if is_frozen(path) else read_file(path, st, _hash)
    except (OSError, ValueError) as error:
        return io_error_name(error)


def read_head(path: AnyPath, st: os.stat_result, size: int) -> bytes:
    return b"" if is_frozen(path) else read_file(path, st, lambda read, _: read(size, 0))


def read_whole(path: str, st: os.stat_result | None) -> bytes:
    def gather(read: Read, opened: os.stat_result) -> bytes:
        if S_ISDIR(opened.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        chunks, done = [], 0
        while chunk := read(max(opened.st_size + 1 - done, _CHUNK_SIZE), done):
            chunks.append(chunk)
            done += len(chunk)
        return b"".join(chunks)

    return read_file(path, st, gather, blocking=True)


def _hash(read: Read, st: os.stat_result) -> str:
    if not S_ISREG(st.st_mode):  # A FIFO may have taken the file's place since the stat.
        return SPECIAL
    hasher, done = blake2b(), 0
    while chunk := read(_CHUNK_SIZE, done):
        hasher.update(chunk)
        done += len(chunk)
        if done == st.st_size and len(chunk) < _CHUNK_SIZE:  # Saves asking for the end.
            break
    return hasher.hexdigest()
