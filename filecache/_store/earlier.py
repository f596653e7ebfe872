"""The files that the process reads outside its stored loads. They may set up a library."""

import os
import sys
from itertools import islice
from traceback import walk_stack
from typing import Any

from .._base import clock
from .._base.origin import library_folders
from .._base.speedups import compiled
from .._cache.backing import INHERITED
from .._files.freshness import LARGE_FILE_SIZE, examine_file
from .._files.version import last_change_ns, try_stat
from .._graph.answer import unrecorded
from .._graph.recording import current_recording
from .spelling import digest

_MAX_FILES = 10_000
_NOT_DATA = ("/proc/", "/sys/", "/dev/")

files: dict[str, str] = {}  # For each path, a digest of the versions that have been read.
changes: list[None] = []  # One item for each time that this has changed.
_latest: dict[str, str] = {}
_is_listening: list[bool] = []


def listen() -> None:
    if not _is_listening:
        _is_listening.append(True)
        compiled.hear(None, {"open": 1}, _on_event) if compiled else sys.addaudithook(_on_event)


def is_full() -> bool:
    return len(changes) >= _MAX_FILES


def version_of(path: str) -> str:
    """Empty if it is no data. A large file is seldom a setting, and goes by its time and size."""
    if path.endswith((".py", ".pyc")) or path.startswith((*library_folders(), *_NOT_DATA)):
        return ""
    if isinstance(st := try_stat(path), str):
        return st
    if st.st_size > LARGE_FILE_SIZE:
        return f"{st.st_mtime_ns} {st.st_size}"
    return examine_file(path, st, True, clock.moment()).digest[:16]


def suppose(path: str) -> None:
    """It may have been read before we began to listen. One that is newer is an output."""
    st = try_stat(path)
    if path not in files and not isinstance(st, str) and last_change_ns(st) < clock.STARTED_NS:
        _note(path)


def _note(path: str) -> None:
    if not is_full() and (version := version_of(path)) and version != _latest.get(path):
        files[path] = digest((files[path], version))[:16] if path in files else version
        _latest[path] = version
        changes.append(None)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    if event != "open" or args[2] & (os.O_WRONLY | os.O_CREAT) or type(args[0]) is not str:
        return
    recording = current_recording.get()
    if (recording and INHERITED in recording.shared) or args[0].endswith(".pyc"):
        return
    # Of our own reads, only those count that the program asks for, as with `read_text`.
    frames = islice(walk_stack(sys._getframe()), 1, None)
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in frames)
    ours = next(
        (each for each in modules if each.startswith("filecache._") and "._files" not in each), ""
    )
    if ours in ("", "filecache._graph.reads", "filecache._cache.call"):
        unrecorded(_note, args[0])
