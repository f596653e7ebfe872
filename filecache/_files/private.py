"""Files of our own, in a folder that nobody else may write to."""

import os
import stat
from collections.abc import Callable
from typing import Any, TypeVar

from .._base.interrupts import raise_if_interruption
from .held import close_held
from .version import try_stat

T = TypeVar("T")

_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


class Unsafe(ValueError):
    """Someone else could have put a file there."""


def check_private(folder: str, noun: str) -> None:
    # If the stat fails, whatever uses the folder meets that too.
    if not isinstance(st := try_stat(folder), str) and not is_private(st):
        advice = "chmod 700 it, or name a folder of your own"
        raise Unsafe(f"other users can write to {noun} {folder!r}: {advice}")


def is_private(st: os.stat_result) -> bool:
    if os.name != "posix":  # There the mode says nothing.
        return True
    return st.st_uid in (os.geteuid(), 0) and not st.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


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
