"""Descriptors that an interruption can neither leak nor close twice. Each is held in a list."""

import functools
import os

from .._base.interrupts import raise_if_interruption, raise_unless_io_error


def close_held(held: list[int], was_written: bool = False) -> None:
    # All in C, so that it is closed exactly once, whoever interrupts or races with us.
    try:
        next(map(os.close, map(list.pop, (held,))))
    except IndexError as error:
        raise_if_interruption(error)
    except OSError as error:  # FUSE can fail a close. It is closed anyway, and no read is lost.
        if was_written:
            raise
        raise_unless_io_error(error)


def read_kernel_table(path: str) -> bytes:
    """Read a file in ``/proc``. Nobody locks one, so its descriptor is never parked."""
    held: list[int] = []
    try:
        held.extend(map(os.open, (path,), (os.O_RDONLY,)))
        content = b"".join(iter(functools.partial(os.read, held[0], 65536), b""))
        close_held(held)
    except BaseException:
        close_held(held)
        raise
    return content
