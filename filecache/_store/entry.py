"""The bytes of a stored entry, in formats 1 to 3. We serve only the last, and can read all.

    "filecache", the format, the header's size and its CRC-32     (little-endian: 9s H I I)
    the header, as JSON, with the size of each part and a CRC-32 for each 2 MiB of it
    the parts: the record of the program (from format 3 on), a pickle of the questions, a pickle
         of the value, and the value's buffers

Nothing is unpickled before its checksum has held.
"""

import json
import mmap
import os
import pickle
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from io import BufferedIOBase, BytesIO
from typing import Any
from zlib import crc32

from .._base.interrupts import try_io
from .encoding import upath_in
from .errors import Damaged, Unstorable, or_unstorable

FORMAT = 3

MAGIC = b"filecache"
_PREFIX = struct.Struct("<9sHII")
_PIECE_SIZE = 2 * 1024 * 1024
_HUGE_SIZE = 4 * 1024 * 1024

Header = dict[str, Any]
Chunk = bytes | memoryview


class _Pickler(pickle.Pickler):
    def reducer_override(self, thing: object) -> Any:
        if (path := upath_in(thing)) and path.saved():
            raise Unstorable(
                "it holds a UPath whose options may be credentials, or whose name has '::'"
            )
        if issubclass(type(thing), getattr(sys.modules.get("fsspec"), "AbstractFileSystem", ())):
            raise Unstorable("it holds a file system, whose options may be credentials")
        return NotImplemented


def pickle_value(value: object) -> list[Chunk]:
    """Arrays stay where they are, and are written from there."""
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(pickled := BytesIO(), protocol=5, buffer_callback=buffers.append).dump(value)
    return [pickled.getvalue(), *(buffer.raw() for buffer in buffers)]


def checksums(parts: list[Chunk]) -> list[list[Any]]:
    return [[len(part), list(map(crc32, _pieces(memoryview(part))))] for part in parts]


def pack(header: Header, parts: list[Chunk]) -> list[Chunk]:
    text = json.dumps({**header, "parts": checksums(parts)}).encode()
    return [_PREFIX.pack(MAGIC, FORMAT, len(text), crc32(text)), text, *parts]


class Reader:
    """Reads the header at once, and the parts only if they turn out to be wanted."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        left = file.seek(0, os.SEEK_END) - _PREFIX.size
        file.seek(0)
        if left < 0:
            raise Damaged
        magic, self.format, size, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
        is_known = magic == MAGIC and 1 <= self.format <= FORMAT and 0 < size <= left
        if not is_known or crc32(text := file.read(size)) != checksum:
            raise Damaged
        self.header: Header = json.loads(text)
        if self.header.get("format", 1 + ("program" in self.header)) != self.format:
            raise Damaged
        if sum(length for length, _ in self.header["parts"]) != left - size:
            raise Damaged

        self._leading = 2 if self.format == FORMAT else 1
        self.value_checksums = self.header["parts"][self._leading :]

    def leading_parts(self) -> list[memoryview]:
        """Those before the value. Read them first."""
        return self._read(self.header["parts"][: self._leading])

    def value(self) -> Any:
        pickled, *buffers = self._read(self.value_checksums)
        return or_unstorable("unpickled", lambda: pickle.loads(pickled, buffers=buffers))

    def _read(self, table: list[tuple[int, list[int]]]) -> list[memoryview]:
        parts = [_allocate(size) for size, _ in table]
        pieces = [piece for part in parts for piece in _pieces(part)]
        filled = (piece for piece in pieces if self._file.readinto(piece))
        if sum(map(len, parts)) < _HUGE_SIZE:
            found = list(map(crc32, filled))
        else:  # Summing takes as long as reading, and needs no GIL, so a thread follows behind.
            with ThreadPoolExecutor(1, "filecache") as pool:
                found = list(pool.map(crc32, filled))
        if found != [checksum for _, checksums in table for checksum in checksums]:
            raise Damaged
        return parts


def _pieces(part: memoryview) -> list[memoryview]:
    return [part[start : start + _PIECE_SIZE] for start in range(0, len(part), _PIECE_SIZE)]


def _allocate(size: int) -> memoryview:
    if size < _HUGE_SIZE or sys.platform != "linux":
        return memoryview(bytearray(size))
    # As numpy does for an array: the faults of small pages would cost more than all the rest.
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    try_io(memory.madvise, mmap.MADV_HUGEPAGE)  # This kernel may have none.
    return memoryview(memory)
