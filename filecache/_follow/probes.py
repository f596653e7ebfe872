"""Stand-ins for the functions of `os` that ask about a path and raise no audit event."""

import inspect
import os
import sys
from functools import partial
from stat import S_IFDIR, S_IFLNK, S_IFREG, S_ISDIR
from typing import Any

from .._base.interrupts import raise_unless_io_error
from .._files.version import stat_stand_in, try_stat
from .callers import mentions, name_of, path_helpers
from .events import BY_DESCRIPTOR
from .follower import Follower
from .hooks import Function, StandIn, before, hook, in_loads, replace_everywhere
from .probe import ALL, FIXED, KIND, SIZE, Probe
from .selectors import WORKING_DIRECTORY

# What counts of a stat, by the function of `os.path` or `Path` that asked for it.
_DETAILS = {
    **dict.fromkeys(("isdir", "is_dir"), S_IFDIR),
    **dict.fromkeys(("isfile", "is_file"), S_IFREG),
    **dict.fromkeys(("islink", "is_symlink"), S_IFLNK),
    **dict.fromkeys(("exists", "lexists", "_lexists", "is_fifo", "is_socket"), KIND),
    "getsize": SIZE,
}
# These ask on the way to something else, and we see that.
_UNCOUNTED = {"realpath", "resolve", "makedirs", "mkdir", "copyfile", "copy", "copy2", "move"}
_TIMES = {"st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns"}
_OWNER = {"st_mode", "st_ino", "st_uid", "st_gid", "samestat"}


def _ask(name: str, follower: Follower, real: Function, args: Any, kwargs: Any) -> Any:
    try:
        result = real(*args, **kwargs)
    except OSError as error:
        raise_unless_io_error(error)
        _note(name, follower, error, *args, **kwargs)
        raise
    _note(name, follower, result, *args, **kwargs)
    return result


def _note(
    name: str, follower: Follower, result: Any, path: object, mode: int = KIND, **options: Any
) -> None:
    if not (text := name_of(path)):
        return
    if type(getattr(os, name)) is not StandIn:  # A test's patch over us may change the answer.
        result = None
    if options.get("dir_fd") is not None and not os.path.isabs(text):
        follower.give_up(*BY_DESCRIPTOR)
    elif name in ("access", "readlink"):
        follower.probe(Probe(name, text, mode), None if options else result)
    elif (detail := _detail(result or try_stat(text))) is not None:
        function = name if options.get("follow_symlinks", True) else "lstat"
        follower.probe(Probe(function, text, detail), result)


def _detail(result: Any) -> int | None:
    helpers, caller = path_helpers()
    names = [frame.f_code.co_name for frame in helpers]
    if not _UNCOUNTED.isdisjoint(names):
        return KIND if any(frame.f_locals.get("strict") for frame in helpers) else None
    if asker := next(filter(_DETAILS.__contains__, names), None):
        return _DETAILS[asker]
    # A folder's times change with each file that comes or goes, and few callers look at them.
    is_folder = isinstance(result, os.stat_result) and S_ISDIR(result.st_mode)
    if is_folder and not any(mentions(frame, _TIMES) for frame in (*helpers, caller)):
        return FIXED if any(mentions(frame, _OWNER) for frame in (*helpers, caller)) else KIND
    return ALL


def _note_native_test(name: str, follower: Follower, args: Any, kwargs: Any) -> None:
    function = "lstat" if name in ("islink", "lexists") else "stat"
    for path in (*args, *kwargs.values()):
        follower.probe(Probe(function, name_of(path), _DETAILS[name]))


_WRAPS = {name: in_loads(partial(_ask, name)) for name in ("stat", "lstat", "access", "readlink")}
_WRAPS["getcwd"] = before(lambda follower, *_: follower.use_setting(WORKING_DIRECTORY))
_waiting = {
    name: StandIn(getattr(sys.modules[os.name], name), wrap, f"os:{name}")
    for name, wrap in _WRAPS.items()
}
stat_stand_in[0] = _waiting["stat"]
_wrapping_for: set[object] = set()  # The loads for whose sake another's patch is wrapped.


def install() -> None:
    hook("glob:_StringGlobber.lstat", _WRAPS["lstat"])  # Python 3.13 binds it at import.
    hook("ntpath:_getfullpathname", _WRAPS["getcwd"])  # On Windows, `abspath` calls no `getcwd`.
    for name in ("exists", "lexists", "isdir", "isfile", "islink"):
        if inspect.isbuiltin(getattr(os.path, name)):  # As on Windows, from Python 3.12.
            hook(f"{os.path.__name__}:{name}", before(partial(_note_native_test, name)))


def wrap_os(recording: object) -> None:
    """Put each stand-in in for good. Where a test has patched the function, wrap that for now.

    The patch will put the bare builtin back as it ends, and so would undo us.
    """
    for name, stand_in in _waiting.copy().items():
        if (found := getattr(os, name)) is stand_in.__wrapped__:
            setattr(os, name, stand_in)
            replace_everywhere(found, stand_in)
            _waiting.pop(name, None)
        elif found is not stand_in:
            _wrapping_for.add(recording)
            if type(found) is not StandIn:
                setattr(os, name, StandIn(found, _WRAPS[name], f"os:{name}"))


def unwrap_patches(recording: object) -> None:
    _wrapping_for.discard(recording)
    for name, stand_in in _waiting.copy().items() if _waiting and not _wrapping_for else ():
        if type(found := getattr(os, name)) is StandIn and found is not stand_in:
            setattr(os, name, found.__wrapped__)
