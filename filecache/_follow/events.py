"""What Python's audit events tell. Each comes before its system call, so we look first."""

import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qs, unquote

from .._base.speedups import compiled
from .._files import descriptors
from .._files.version import is_folder, try_stat
from .._files.walk import Folder
from .._graph.recording import current_recording, interrupt_recording
from .callers import FILE_SCHEME, is_library, mentions, name_of, path_helpers, running_follower
from .follower import Follower
from .probe import ALL, Probe
from .selectors import ENVIRONMENT

_OUR_READER = vars(descriptors)  # Its opens are frequent, and are never the loader's.
BY_DESCRIPTOR = "it finds files by a folder's descriptor", "give whole paths"


def install() -> None:
    if compiled is None:
        sys.addaudithook(_on_event)
    else:
        compiled.hear(current_recording, _HANDLERS, _on_event)


def _on_event(event: str, args: tuple[Any, ...]) -> None:
    try:
        if event not in _HANDLERS or (recording := current_recording.get()) is None:
            return
        follower: Any = sys._getframe(1).f_globals is not _OUR_READER and recording.follower
        if follower and (event.startswith("tempfile") or running_follower()):
            _HANDLERS[event](follower, *args)
        elif follower and event == "open" and args[2] & os.O_WRONLY:  # Such as a log.
            follower.write(name_of(args[0]), replaces=False)
    except BaseException:
        interrupt_recording()
        raise


def _open(follower: Follower, given: object, mode: str | None, flags: int) -> None:
    if not (path := name_of(given)):
        return
    helpers, caller = path_helpers()
    if mode is None and not os.path.isabs(path) and mentions([*helpers, caller][0], {"dir_fd"}):
        follower.give_up(*BY_DESCRIPTOR)
    elif flags & os.O_EXCL:  # It fails if the file is there, which the loader can see.
        follower.probe(Probe("lstat", path))
        follower.write(path, replaces=isinstance(try_stat(path), str))
    elif flags & (os.O_TRUNC | os.O_WRONLY):
        follower.write(path, replaces=bool(flags & os.O_TRUNC) and not is_folder(path))
    elif flags & os.O_CREAT and isinstance(try_stat(path), str):  # Such as a lock file.
        follower.create(path)
    else:
        if path.endswith(".pyc") and f"__pycache__{os.sep}" in path:  # As for `exec_module`.
            folder, _, name = path.rpartition(f"__pycache__{os.sep}")
            path = f"{folder}{name.partition('.')[0]}.py"
        follower.read([path], is_library(caller))
        follower.expect_a_descriptor()


def _list(follower: Follower, given: object) -> tuple[str, ...]:
    if isinstance(given, int):
        follower.give_up(*BY_DESCRIPTOR)
        return ()
    follower.expect_a_descriptor()
    folder = os.curdir if given is None else name_of(given)
    return tuple(os.path.join(folder, name) for name in follower.list(Folder(folder)))


def _scan(follower: Follower, given: object) -> None:
    paths, (helpers, caller) = _list(follower, given), path_helpers()
    if not helpers and mentions(caller, {"stat"}):  # An entry's own `stat` is beyond any hook.
        for path in paths:
            follower.probe(Probe("stat", path, ALL))


def _connect(follower: Follower, database: object) -> None:
    if (name := name_of(database)).startswith("file:"):
        path, _, query = FILE_SCHEME.sub("", name).partition("#")[0].partition("?")
        name = "" if parse_qs(query).get("mode") == ["memory"] else unquote(path)
    if name != ":memory:":
        follower.read([name], is_library(path_helpers()[1]))


def _move_or_copy(follower: Follower, source: object, target: object, *_: int) -> None:
    follower.read([name_of(source)])
    follower.write(name_of(target), replaces=not isinstance(try_stat(name_of(source)), str))


def _link(follower: Follower, source: object, target: object, *_: object) -> None:
    """What is read through a link in a scratch folder would pass for the load's own."""
    for folder in ("", os.path.dirname(name_of(target))):
        follower.read([os.path.join(folder, name_of(source))])


def _start_child(follower: Follower, *_: object) -> None:
    follower.starts_a_child = True
    follower.use_setting(ENVIRONMENT)


_HANDLERS: dict[str, Callable[..., object]] = {
    "open": _open,
    "os.listdir": _list,
    "os.scandir": _scan,
    "sqlite3.connect": _connect,
    "os.rename": _move_or_copy,
    "_winapi.CopyFile2": _move_or_copy,
    "os.link": _link,
    "os.symlink": _link,
    "os.remove": lambda follower, path, _: follower.write(name_of(path), replaces=False),
    "os.mkdir": lambda follower, path, *_: follower.make_folder(name_of(path)),
    "os.chdir": lambda follower, _: follower.change_directory(),
    "tempfile.mkstemp": lambda follower, path: follower.write(name_of(path), replaces=True),
    "tempfile.mkdtemp": lambda follower, path: follower.write(name_of(path), replaces=True),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn"), _start_child),
    **dict.fromkeys(("os.fork", "os.forkpty", "_winapi.CreateProcess"), _start_child),
}
