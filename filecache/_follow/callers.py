"""Telling what a loader does from what is done on its thread for other reasons."""

import os
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from .._base.origin import library_folders
from .._graph.recording import current_recording
from .follower import Follower

RELAY_FILE = "<filecache hook>"

# What these open is not the loader's data. Each is a module, or one function of a module.
_MACHINERY = frozenset(
    """
    ctypes.util importlib._bootstrap:_find_and_load importlib._bootstrap:_find_spec
    importlib.metadata importlib_metadata linecache logging logging.handlers platform shutil:rmtree
    sysconfig tempfile uuid
    """.split()  # noqa: SIM905
)
# A loader, or a task of its own, starts below a frame of one of these.
_RUNNERS = frozenset(("filecache._cache.load", "asyncio.events", "trio._core._run"))
_HOOKS = tuple(
    f"filecache._follow.{name}"
    for name in ("callers", "environment", "events", "hooks", "probes", "readers", "workers")
)
_SEE_THROUGH = frozenset((*_HOOKS, "filecache._testing.coarse"))
# What comes before the path in a URI. On Windows, that includes the slash before a drive.
FILE_SCHEME = re.compile(r"^file:(//(localhost(?=/))?)?" + r"(/(?=\w:))?" * (os.name == "nt"))
_PATH_MODULES = ("genericpath", "posixpath", "ntpath", "pathlib", "os", "glob", "shutil", "codecs")


def running_follower() -> Follower | None:
    """Return the follower of the running load, if it is the loader that called the hook."""
    recording = current_recording.get()
    if not (
        recording and recording.is_open and isinstance(follower := recording.follower, Follower)
    ):
        return None
    for module, frame in stack():
        if module in _RUNNERS:
            break
        is_ours = module.startswith("filecache._")
        if is_ours or module in _MACHINERY or f"{module}:{frame.f_code.co_name}" in _MACHINERY:
            return None
    return follower


def stack() -> Iterator[tuple[str, FrameType]]:
    """Yield each calling frame and its module's name, the innermost first, but for our hooks."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module not in _SEE_THROUGH and frame.f_code.co_filename != RELAY_FILE:
            yield module, frame
        frame = frame.f_back


def path_helpers() -> tuple[list[FrameType], FrameType | None]:
    """Return the frames of `os.path` and its like that led to the hook, and their caller's."""
    helpers: list[FrameType] = []
    for module, frame in stack():
        if module.partition(".")[0] not in _PATH_MODULES:
            return helpers, frame
        helpers.append(frame)
    return helpers, None


def is_library(frame: FrameType | None) -> bool:
    return frame is None or frame.f_code.co_filename.startswith((*library_folders(), "<frozen"))


def mentions(frame: FrameType | None, words: set[str]) -> bool:
    """Tell whether the frame's code, or a function that it names, has one of these names."""
    helpers = {} if frame is None or is_library(frame) else frame.f_globals
    pending: list[Any] = [frame.f_code] if frame else []
    for each in pending:  # It grows.
        if type(each) is CodeType:
            named = (f.__code__ for f in map(helpers.get, each.co_names) if type(f) is FunctionType)
            pending += (each.co_names, *each.co_consts, *(c for c in named if c not in pending))
        elif type(each) is tuple and not words.isdisjoint(each):
            return True
    return False


def name_of(path: object) -> str:
    """Return *path* as text, or nothing if it is no path."""
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
