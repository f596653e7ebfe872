"""What the process has read before a call. It may have set up a library."""

import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pathlib import PurePath
from stat import S_ISCHR
from string import ascii_uppercase
from traceback import walk_stack
from typing import Any
from unicodedata import normalize

from .._base import clock
from .._base.interrupts import try_io
from .._base.origin import library_folders
from .._base.speedups import compiled
from .._cache.guarded import guarded_paths
from .._files.freshness import LARGE_FILE_SIZE, examine_file
from .._files.version import is_folder, last_change_ns, try_stat
from .._graph.answer import unrecorded
from .._graph.recording import current_recording
from .encoding import digest, token

MAX_FILES = 10_000
_NOT_DATA = ("/proc/", "/sys/", "/dev/")
_READ_SOURCE = ("importlib._", "_frozen", "tokenize", "_pytest.", "coverage.")
# Our modules that decide to read. The others do it on someone's behalf.
_DECIDES_TO_READ = re.compile(r"filecache\._(?!files|follow\.(hooks|workers))")
_FOR_THE_PROGRAM = ("", "filecache._graph.reads", "filecache._cache.load")
_OURS = "that it made"  # Stands for the path of a scratch file, which differs in each process.
_SECRET = "of a secret loader"  # Stands for a path that may have a token in it.

files: dict[str, str] = {}  # For each path, a digest of the versions that have been read.
of_loaders: dict[str, dict[str, str]] = {}  # The same, for each stored loader's first call.
changes: list[None] = []  # One item for each time that those have changed.
_latest: dict[str, str] = {}
_created: set[str] = set()


@functools.cache
def listen() -> None:
    compiled.hear(None, {"open": 1}, _on_event) if compiled else sys.addaudithook(_on_event)


def version_of(path: str) -> str:
    """Empty if it is no data. A large file is seldom a setting, and goes by its time and size."""
    if path.startswith((*library_folders(), *_NOT_DATA)):
        return ""
    if isinstance(st := try_stat(path), str):
        return st
    if st.st_size > LARGE_FILE_SIZE:
        return f"{st.st_mtime_ns} {st.st_size}"
    return examine_file(path, st, True, clock.moment()).digest[:16]


def standard_input() -> str:
    """A pipe cannot be read twice, so it differs in each process. A device holds no data."""
    is_data = not isinstance(st := try_io(os.fstat, 0), Exception) and not S_ISCHR(st.st_mode)
    return f"{os.getpid()} {clock.STARTED_NS}" if is_data else ""


def masking() -> Callable[[str, str], str]:
    """Return what gives the version of a path as an entry may hold it."""
    secrets = {each for path in guarded_paths() for each in _identities(path)}
    return lambda path, found: (
        _salted(path, found) if secrets and secrets & _identities(path) else found
    )


def _identities(path: str) -> set[object]:
    """A link, or a name in another case, leads to the same inode. A rotation keeps the path."""
    st, path = try_stat(path), os.path.abspath(path)
    return {path} if isinstance(st, str) else {path, (st.st_dev, st.st_ino)}


def _salted(path: str, version: str) -> str:
    """A short secret can be guessed from its digest. So mix in what the entry does not hold."""
    st = try_stat(path)
    return version if isinstance(st, str) else digest((version, st.st_ino, st.st_ctime_ns))[:16]


def tokens_in(path: str) -> list[str]:
    return [_token_of(part) for part in PurePath(path).parts]


def _token_of(name: str) -> str:
    """Many file systems open a name in any case, and with its accents joined or apart."""
    return token(normalize("NFC", name).casefold())


def named(tokens: Collection[str], folders: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and path of each file that the program may have read before we listened.

    Those lie in the *folders*, above them or on another drive, and each part of their name is
    among the *tokens*.
    """
    drives = [root for each in ascii_uppercase if _token_of(root := f"{each}:\\") in tokens]
    pending, seen = [("", os.path.abspath(each)) for each in (*folders, *drives) if tokens], set()
    for above, folder in pending:
        if (real := os.path.realpath(folder)) in seen or f"{real}/".startswith(_NOT_DATA):
            continue
        seen.add(real)
        pending += [("", os.path.dirname(folder))] * (not above)
        names = try_io(os.listdir, folder)
        for name in sorted(names) if isinstance(names, list) else ():
            if _token_of(name) not in tokens:
                continue
            if is_folder(path := os.path.join(folder, name)):
                pending.append((f"{above}{name}/", path))
            elif (
                not isinstance(st := try_stat(path), str) and last_change_ns(st) < clock.STARTED_NS
            ):
                yield above + name, path  # One that is newer is an output.


def note_call(loader: str, paths: list[str]) -> None:
    """Its first result may be the settings. To count them all would tie each part to the last."""
    if loader not in of_loaders:
        of_loaders[loader] = {path: version_of(path) for path in paths}
        changes.append(None)


def _note(path: str, is_secret: bool) -> None:
    name = _OURS if path in _created else path
    if (version := version_of(path)) and version != _latest.get(name):
        _latest[name] = version
        if is_secret:
            name, version = _SECRET, _salted(path, version)
        files[name] = digest((files[name], version))[:16] if name in files else version
        changes.append(None)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if (
        event != "open"
        or isinstance(args[0], int)
        or (path := os.fsdecode(args[0])).endswith(".pyc")
    ):
        return
    recording = current_recording.get()
    if len(changes) >= MAX_FILES or (recording and recording.inherited):
        return  # What a stored load reads is among its own dependencies.
    if args[2] & (os.O_WRONLY | os.O_CREAT):
        _created.update([path] if args[2] & (os.O_TRUNC | os.O_EXCL) else ())
        if len(_created) > MAX_FILES:
            _created.clear()
        return
    callers = (
        str(each.f_globals.get("__name__")) for each, _ in walk_stack(sys._getframe().f_back)
    )
    first = next(callers, "")
    # Of our own reads, only those count that the program asks for, as with `read_text`.
    ours = (each for each in chain([first], callers) if _DECIDES_TO_READ.match(each))
    if next(ours, "") in _FOR_THE_PROGRAM and not first.startswith(_READ_SOURCE):
        unrecorded(_note, path, bool(recording and recording.secrets))
