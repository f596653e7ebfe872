"""Where entries are kept: a private folder, or the user's mapping. Each site has a *group*."""

import contextlib
import io
import os
import re
import stat
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from .._base.interrupts import raise_if_interruption, try_io
from .._files.paths import ABSENT, AnyPath, expand, working_directory
from .._files.private import Unsafe, check_private, is_private, with_file
from .entry import Chunk, Reader
from .errors import Damaged, Unstorable

T = TypeVar("T")
Consume = Callable[[io.BufferedIOBase], T]

GROUP = re.compile(r"([A-Za-z0-9_.]*)-[0-9a-f]{12}")
SUFFIX = ".v3"  # Entries of older formats have none.
ENTRY = re.compile(r"[0-9a-f]{40}(\.v3)?")
SCRATCH = re.compile(r"[0-9a-f]{16}\.tmp")
# How Windows refuses an entry that another process is reading or replacing. That costs one load.
_IN_USE = (PermissionError,) if os.name == "nt" else ()


def backend_for(store: Any) -> "FolderBackend | MappingBackend":
    if isinstance(store, str | bytes | os.PathLike):
        return FolderBackend(os.path.join(working_directory(), expand(store)))
    kind = type(store)
    can_list = hasattr(kind, "scan_iter") or (
        hasattr(kind, "__iter__") and not hasattr(kind, "append")
    )
    if can_list and all(hasattr(kind, f"__{verb}item__") for verb in ("get", "set", "del")):
        return MappingBackend(store)
    raise TypeError(
        f"store takes a folder, or a mapping of str to bytes that can be changed, not "
        f"{kind.__name__}: store='~/.cache/myapp'"
    )


class MappingBackend:
    def __init__(self, mapping: Any) -> None:
        self.given, self.key = mapping, id(mapping)

    def read(self, group: str, name: str, consume: Consume[T]) -> T | None:
        try:
            content = self.given[f"filecache-{group}-{name}"]
        except KeyError as error:
            raise_if_interruption(error)
            return None
        is_bytes = isinstance(content, bytes | bytearray | memoryview)
        return consume(io.BytesIO(content)) if is_bytes else None

    def note_use(self, group: str, name: str, time_ns: int) -> None: ...

    def write(self, group: str, name: str, parts: Iterable[Chunk]) -> None:
        self.given[f"filecache-{group}-{name}"] = b"".join(parts)

    def delete(self, group: str, name: str) -> bool:
        key = f"filecache-{group}-{name}"
        try:
            was_there = key in self.given  # Redis deletes a missing key without a word.
            del self.given[key]
        except (KeyError, FileNotFoundError) as error:  # The second is fsspec's.
            raise_if_interruption(error)
            return False
        return was_there

    def names(self, group: str) -> list[str]:
        return self._keys_after(f"filecache-{group}-")

    def groups(self) -> set[str]:
        return {key.rpartition("-")[0] for key in self._keys_after("filecache-")}

    def _keys_after(self, prefix: str) -> list[str]:
        mapping = self.given
        keys = mapping.scan_iter(f"{prefix}*") if hasattr(type(mapping), "scan_iter") else mapping
        texts = (os.fsdecode(key) for key in list(keys) if isinstance(key, str | bytes))
        return [text.removeprefix(prefix) for text in texts if text.startswith(prefix)]


class FolderBackend:
    """One file for each entry, in a subfolder for each site. A file's mtime is its last use."""

    def __init__(self, root: str) -> None:
        self.given = self.key = root
        if os.path.exists(root) and not os.path.isdir(root):
            raise ValueError(f"store {root!r} is a file: name a folder")
        _check_folder(root)

    def read(self, group: str, name: str, consume: Consume[T]) -> T | None:
        path = f"{self.given}{os.sep}{group}{os.sep}{name}"
        if not os.access(path, os.F_OK):  # Far quicker than an exception.
            return None
        self._folder(group)

        def if_private(file: io.BufferedReader) -> T | None:
            # Its folders were private a moment ago. Only its own stat says whose this file is.
            return consume(file) if is_private(os.fstat(file.fileno())) else None

        with contextlib.suppress(*ABSENT, *_IN_USE):
            if stat.S_ISREG(os.lstat(path).st_mode):
                return with_file(path, os.O_RDONLY, if_private)
        return None

    def note_use(self, group: str, name: str, time_ns: int) -> None:
        # A store that we can only read is still of use.
        try_io(partial(os.utime, f"{self.given}{os.sep}{group}{os.sep}{name}", ns=(time_ns,) * 2))

    def make_folder(self, group: str) -> str:
        if not os.access(folder := os.path.join(self.given, group), os.F_OK):
            for each in (self.given, folder):
                os.makedirs(each, 0o700, exist_ok=True)
                _check_folder(each)
        return self._folder(group)

    def write(self, group: str, name: str, parts: Iterable[Chunk]) -> None:
        scratch = os.path.join(folder := self.make_folder(group), f"{os.urandom(8).hex()}.tmp")
        try:
            # No fsync: what a crash leaves behind fails its checksum.
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with_file(scratch, flags, lambda file: file.writelines(parts))
            try:
                os.replace(scratch, os.path.join(folder, name))
            except (FileNotFoundError, *_IN_USE) as error:  # A clear may have taken it.
                raise_if_interruption(error)
                _remove(scratch)
        except BaseException:
            _remove(scratch)
            raise

    def delete(self, group: str, name: str) -> bool:
        return _remove(os.path.join(self._folder(group), name))

    def names(self, group: str) -> list[str]:
        """Those of entries, and of what writers have not finished."""
        names = _names_in(self._folder(group))
        return [name for name in names if ENTRY.fullmatch(name) or SCRATCH.fullmatch(name)]

    def groups(self) -> list[str]:
        return list(filter(GROUP.fullmatch, _names_in(self.given)))

    def _folder(self, group: str) -> str:
        _check_folder(self.given)
        _check_folder(folder := os.path.join(self.given, group))
        return folder


def read_entry(file: AnyPath) -> Any:
    folder = os.path.dirname(path := os.path.abspath(expand(file)))
    _check_folder(folder)
    if GROUP.fullmatch(os.path.basename(folder)):
        _check_folder(os.path.dirname(folder))
    with open(path, "rb") as opened:
        if not is_private(os.fstat(opened.fileno())):
            raise Unsafe(f"other users can write to {path!r}, which is a pickle: chmod 600 it")
        try:
            (reader := Reader(opened)).leading_parts()
            return reader.value()
        except Damaged:
            raise ValueError(
                f"{path!r} is damaged, in a newer format, or no stored entry"
            ) from None
        except Unstorable as why:
            raise ValueError(f"{path!r} cannot be read here: {why}") from None


def _check_folder(folder: str) -> None:
    check_private(folder, "the store, whose entries are pickles, at")


def _names_in(folder: str) -> list[str]:
    with contextlib.suppress(*ABSENT):
        return os.listdir(folder)
    return []


def _remove(path: str) -> bool:
    with contextlib.suppress(*ABSENT):
        os.unlink(path)
        return True
    return False
