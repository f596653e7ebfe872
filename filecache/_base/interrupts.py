"""Telling an exception that was thrown at some code from one that the code raised.

A signal handler can raise anything, anywhere. Its exception belongs to the caller, and says
nothing about a file: it must be neither swallowed, nor shared, nor cached.
"""

from collections.abc import Callable
from itertools import pairwise
from traceback import walk_tb
from types import FrameType
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_CO_VARARGS = 4  # As in `inspect`, which would be a seventh of our import time.
_INVALID_NAME = 123  # How Windows says that there is no file with a "*" or ":" in its name.


def is_interruption(error: BaseException) -> bool:
    if not isinstance(error, Exception):
        return True
    if error.__traceback__ is None or error.__traceback__.tb_next is None:
        return False  # A handler would have a frame of its own.
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return any(_was_handed(caller, frame) for caller, frame in pairwise(frames))


def raise_if_interruption(error: BaseException) -> None:
    if is_interruption(error):
        raise error


def raise_unless_io_error(error: Exception) -> None:
    """For an error that was caught around a system call, and may not be the call's."""
    if isinstance(error, TimeoutError) and error.errno is None:  # The kernel always gives one.
        raise error
    raise_if_interruption(error)


def try_io(call: Callable[[*Ts], T], *args: *Ts) -> T | OSError | ValueError:
    """Return the result, or the error that the system gave. A bad name gives a `ValueError`."""
    try:
        return call(*args)
    except (OSError, ValueError) as error:
        raise_unless_io_error(error)
        return error.with_traceback(None)


def try_foreign(call: Callable[[*Ts], T], *args: *Ts) -> T | None:
    """Run code that is not ours. Return None if it raises."""
    try:
        return call(*args)
    except Exception as error:
        raise_if_interruption(error)
        return None


def io_error_name(error: Exception) -> str:
    raise_unless_io_error(error)
    if getattr(error, "winerror", None) == _INVALID_NAME:
        return FileNotFoundError.__name__
    return type(error).__name__


def _was_handed(caller: FrameType, frame: FrameType) -> bool:
    """What marks a handler, however it is wrapped: it gets the interrupted frame as an argument."""
    code = frame.f_code
    has_varargs = bool(code.co_flags & _CO_VARARGS)
    if code.co_argcount < 2 and not has_varargs:
        return False
    values = frame.f_locals
    arguments = [values.get(name) for name in code.co_varnames[: code.co_argcount]]
    if has_varargs:
        rest = values.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        arguments += rest if type(rest) is tuple else ()
    return any(argument is caller for argument in arguments)
