"""Where entries are kept: a private folder, or the user's mapping. Each site has a *group*."""

import contextlib
import io
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._files.held import close_held
from .._files.paths import ABSENT, expand, working_directory
from .entry import Part
from .errors import Unsafe

T = TypeVar("T")
Consume = Callable[[io.BufferedIOBase], T]

ENTRY = re.compile(r"[0-9a-f]{40}")
_SCRATCH = re.compile(r"[0-9a-f]{16}\.tmp")
_ABANDONED_NS = 600 * 10**9
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
# How Windows refuses an entry that another process is reading or replacing. That costs one load.
_IN_USE = (PermissionError,) if os.name == "nt" else ()


class Round:
    """What one outermost call does with one site's entries. To `maxsize` they count as one."""

    def __init__(self, is_inner: bool) -> None:
        self.is_inner = is_inner
        self.time_ns = clock.system_ns()
        self.names: set[str] = set()
        self.is_trim_due = False


def shelf_for(store: Any, maxsize: int | None) -> "FolderShelf | MappingShelf":
    if isinstance(store, str | bytes | os.PathLike):
        return FolderShelf(os.path.join(working_directory(), expand(store)), maxsize)
    kind = type(store)
    can_list = hasattr(kind, "scan_iter") or (
        hasattr(kind, "__iter__") and not hasattr(kind, "append")
    )
    if can_list and all(hasattr(kind, f"__{verb}item__") for verb in ("get", "set", "del")):
        return MappingShelf(store)
    raise TypeError(
        f"store takes a folder, or a mapping of str to bytes that can be changed, not "
        f"{kind.__name__}: store='~/.cache/myapp'"
    )


class MappingShelf:
    def __init__(self, mapping: Any) -> None:
        self.given = mapping

    def read(self, group: str, name: str, consume: Consume[T]) -> T | None:
        try:
            content = self.given[f"filecache-{group}-{name}"]
        except KeyError as error:
            raise_if_interruption(error)
            return None
        is_bytes = isinstance(content, bytes | bytearray | memoryview)
        return consume(io.BytesIO(content)) if is_bytes else None

    def note_use(self, group: str, name: str, call: Round) -> None: ...

    def trim(self, group: str, call: Round) -> None:
        """A mapping does its own evicting."""

    def write(self, group: str, name: str, parts: Iterable[Part], call: Round) -> None:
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
        prefix, mapping = f"filecache-{group}-", self.given
        keys = mapping.scan_iter(f"{prefix}*") if hasattr(type(mapping), "scan_iter") else mapping
        texts = (os.fsdecode(key) for key in list(keys) if isinstance(key, str | bytes))
        return [text.removeprefix(prefix) for text in texts if text.startswith(prefix)]


class FolderShelf:
    """One file for each entry, in a subfolder for each site. A file's mtime is its last use."""

    def __init__(self, root: str, maxsize: int | None) -> None:
        self.given = root
        self._maxsize = maxsize
        self._room = 0  # For new entries, until the folder is listed again.
        if os.path.exists(root) and not os.path.isdir(root):
            raise ValueError(f"store {root!r} is a file: name a folder")
        _check_folder(root)

    def read(self, group: str, name: str, consume: Consume[T]) -> T | None:
        path = os.path.join(self._folder(group), name)
        try:
            st = os.lstat(path)
        except ABSENT as error:
            raise_if_interruption(error)
            return None

        def if_private(file: io.BufferedReader) -> T | None:
            # Its folders were private a moment ago. Only its own stat says whose this file is.
            return consume(file) if _is_private(os.fstat(file.fileno())) else None

        if stat.S_ISREG(st.st_mode):
            with contextlib.suppress(*_IN_USE):
                return with_file(path, os.O_RDONLY, if_private)
        return None

    def note_use(self, group: str, name: str, call: Round) -> None:
        call.names.add(name)
        try:
            os.utime(os.path.join(self.given, group, name), ns=(call.time_ns,) * 2)
        except OSError as error:  # A store that we can only read is still of use.
            raise_if_interruption(error)

    def write(self, group: str, name: str, parts: Iterable[Part], call: Round) -> None:
        if self._maxsize == 0 and not call.is_inner:
            return
        for folder in (self.given, os.path.join(self.given, group)):
            os.makedirs(folder, 0o700, exist_ok=True)
            _check_folder(folder)
        scratch = os.path.join(folder, f"{os.urandom(8).hex()}.tmp")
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
        self.note_use(group, name, call)

    def delete(self, group: str, name: str) -> bool:
        return _remove(os.path.join(self._folder(group), name))

    def names(self, group: str) -> list[str]:
        """Those of entries, and of what writers have not finished."""
        names = _names_in(self._folder(group))
        return [name for name in names if ENTRY.fullmatch(name) or _SCRATCH.fullmatch(name)]

    def _folder(self, group: str) -> str:
        _check_folder(self.given)
        _check_folder(folder := os.path.join(self.given, group))
        return folder

    def trim(self, group: str, call: Round) -> None:
        """Once a *call* has ended, drop the least recently used, and what killed writers left."""
        self._room -= 1
        if self._room >= 0:
            return
        names = _names_in(folder := self._folder(group))
        # A large folder is listed only now and then, and trimmed by enough to last until the next.
        room = self._room = 1000 if self._maxsize is None else self._maxsize // 200
        older = [name for name in names if ENTRY.fullmatch(name) and name not in call.names]
        if self._maxsize is not None and len(older) > (kept := max(self._maxsize - room - 1, 0)):
            uses = defaultdict(list)
            for path in (os.path.join(folder, name) for name in older):
                # A whole second is no sign of one call: the file system may know no better.
                used_ns = _used_ns(path)
                uses[used_ns, "" if used_ns % 10**9 else path].append(path)
            for use in sorted(uses, reverse=True)[kept:]:
                for path in uses[use]:
                    with contextlib.suppress(*_IN_USE):
                        _remove(path)
        for path in (os.path.join(folder, name) for name in filter(_SCRATCH.fullmatch, names)):
            if clock.system_ns() - _used_ns(path) > _ABANDONED_NS:
                _remove(path)


def with_file(path: str, flags: int, work: Callable[[Any], T]) -> T | None:
    """Return None if another process has just removed it."""
    held: list[int] = []
    try:
        try:
            held.extend(map(os.open, [path], [flags | _FLAGS], [0o600]))
        except FileNotFoundError as error:
            raise_if_interruption(error)
            return None
        with open(held[0], "wb" if flags & os.O_WRONLY else "rb", closefd=False) as file:
            result = work(file)
        close_held(held, was_written=bool(flags & os.O_WRONLY))
    except BaseException:
        close_held(held)
        raise
    return result


def _check_folder(folder: str) -> None:
    try:
        st = os.stat(folder)
    except OSError as error:  # Whatever uses it meets that too.
        raise_if_interruption(error)
        return
    if not _is_private(st):
        raise Unsafe(
            f"other users can write to the store {folder!r}, and its entries are pickles: "
            "chmod 700 it, or name a folder of your own"
        )


def _is_private(st: os.stat_result) -> bool:
    if os.name != "posix":  # There the mode says nothing.
        return True
    return st.st_uid in (os.geteuid(), 0) and not st.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _names_in(folder: str) -> list[str]:
    with contextlib.suppress(*ABSENT):
        return os.listdir(folder)
    return []


def _used_ns(path: str) -> int:
    with contextlib.suppress(*ABSENT):
        return os.stat(path).st_mtime_ns
    return 0


def _remove(path: str) -> bool:
    with contextlib.suppress(*ABSENT):
        os.unlink(path)
        return True
    return False
