"""The bytes of a stored entry, in format 1.

    "filecache", the format, the header's size and its CRC-32     (little-endian: 9s H I I)
    the header, as JSON, with the size and the CRC-32 of each part
    the parts: a pickle of the questions, a pickle of the value, and the value's buffers

Nothing is unpickled before its checksum has held.
"""

import contextlib
import json
import mmap
import os
import pickle
import struct
import sys
from io import BufferedIOBase
from typing import Any
from zlib import crc32

FORMAT = 1

_MAGIC = b"filecache"
_PREFIX = struct.Struct("<9sHII")
_CHUNK_SIZE = 256 * 1024  # Small enough to be summed while it is in the processor's cache.
_HUGE_SIZE = 4 * 1024 * 1024

Header = dict[str, Any]
Part = bytes | memoryview


class Damaged(Exception):
    """Or cut, or foreign, or newer."""


def pickle_value(value: object) -> list[Part]:
    """Arrays stay where they are, and are written from there."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return [pickled, *(buffer.raw() for buffer in buffers)]


def pack(header: Header, parts: list[Part]) -> list[Part]:
    text = json.dumps({**header, "parts": [(len(part), crc32(part)) for part in parts]}).encode()
    return [_PREFIX.pack(_MAGIC, FORMAT, len(text), crc32(text)), text, *parts]


class Reader:
    """Reads the header at once, and the parts only if they turn out to be wanted."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self._left = file.seek(0, os.SEEK_END) - _PREFIX.size
        file.seek(0)
        if self._left < 0:
            raise Damaged
        magic, number, size, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
        if (magic, number) != (_MAGIC, FORMAT):
            raise Damaged
        self.header: Header = json.loads(bytes(self._read(size, checksum)) or "null")
        if not self.header or sum(size for size, _ in self.header["parts"]) != self._left:
            raise Damaged

    def questions(self) -> memoryview:
        return self._read(*self.header["parts"][0])

    def value_parts(self) -> list[memoryview]:
        """After `questions`."""
        return [self._read(*part) for part in self.header["parts"][1:]]

    def _read(self, size: int, checksum: int) -> memoryview:
        if size > self._left:
            raise Damaged
        self._left -= size
        part, found = _allocate(size), 0
        for start in range(0, size, _CHUNK_SIZE):
            self._file.readinto(chunk := part[start : start + _CHUNK_SIZE])
            found = crc32(chunk, found)
        if found != checksum:
            raise Damaged
        return part


def _allocate(size: int) -> memoryview:
    if size < _HUGE_SIZE or sys.platform != "linux":
        return memoryview(bytearray(size))
    # As numpy does for an array: page faults cost more than the copy and the checksum together.
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)
