"""The bytes of a file, and their digest."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import blake2b, sha256
from stat import S_ISDIR, S_ISREG
from typing import Any

from .._base.interrupts import io_error_name, try_io
from .descriptors import Prepare, Read, read_file
from .frozen import is_frozen
from .paths import ABSENT, AnyPath

# What stands in for a digest where there is no content to hash.
DIRECTORY = "directory"
SPECIAL = "special file"
MISSING = frozenset(error.__name__ for error in ABSENT)

# The digest, the first bytes, and the stat of the file that was really opened.
Hashed = tuple[str, bytes, os.stat_result]

_DIGEST_LENGTH = 2 * blake2b.MAX_DIGEST_SIZE
CHUNK_SIZE = 64 * 1024


def is_hash(digest: str) -> bool:
    return len(digest) == _DIGEST_LENGTH


def digest_bytes(content: bytes) -> str:
    return blake2b(content).hexdigest()


def kind_of(st: os.stat_result) -> str:
    return DIRECTORY if S_ISDIR(st.st_mode) else SPECIAL


def digest_file(path: AnyPath, st: os.stat_result) -> str:
    """Hash *path*, or say why not: ``""`` if it is frozen, else its kind or the error's name."""
    if not S_ISREG(st.st_mode):
        return kind_of(st)
    try:
        return "" if is_frozen(path) else read_file(path, st, partial(_hash, start=blake2b))[0]
    except (OSError, ValueError) as error:
        return io_error_name(error)


def hash_file(path: AnyPath, st: os.stat_result, prepare: Prepare = None) -> Hashed:
    """For our own records: SHA-256, which most processors do in hardware. Users see blake2b."""
    return read_file(path, st, _hash, prepare=prepare)


def hash_bytes(content: bytes, opened: os.stat_result) -> Hashed:
    return sha256(content).hexdigest(), content, opened


def read_part(path: AnyPath, st: os.stat_result, size: int, start: int = 0) -> bytes:
    if is_frozen(path):
        return b""
    return read_file(path, st, lambda read, _: read(size, start), start=start)


def open_briefly(path: AnyPath, st: os.stat_result | None, prepare: Prepare = None) -> object:
    """Open it and read nothing. An error is returned."""
    return is_frozen(path) or try_io(partial(read_file, path, st, lambda *_: None, prepare=prepare))


def read_whole(
    path: str, st: os.stat_result | None, prepare: Prepare = None
) -> tuple[bytes, os.stat_result]:
    """Return the bytes, and the stat of the file that was really opened."""
    try:
        return read_file(path, st, _gather, blocking=True, prepare=prepare)
    except IsADirectoryError as error:
        error.filename = path  # It comes from the read, which knows no name.
        raise


def _gather(read: Read, opened: os.stat_result) -> tuple[bytes, os.stat_result]:
    content = read(opened.st_size + 1 if opened.st_size else CHUNK_SIZE, 0)
    if content and not (len(content) == opened.st_size and S_ISREG(opened.st_mode)):
        content = b"".join([content, *_rest(read, len(content))])
    return content, opened


def _hash(read: Read, opened: os.stat_result, start: Callable[[bytes], Any] = sha256) -> Hashed:
    if not S_ISREG(opened.st_mode):  # A FIFO may have taken the file's place since the stat.
        return SPECIAL, b"", opened
    size = opened.st_size
    head = read(size + 1 if 0 < size < CHUNK_SIZE else CHUNK_SIZE, 0)
    hasher = start(head)
    if head and not size == len(head) < CHUNK_SIZE:  # Else we have it all.
        for chunk in _rest(read, len(head)):
            hasher.update(chunk)
    return hasher.hexdigest(), head, opened


def _rest(read: Read, done: int) -> Iterator[bytes]:
    while chunk := read(4 * CHUNK_SIZE, done):
        yield chunk
        done += len(chunk)
