"""Making any disk show coarse timestamps."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Self
from unittest import mock

_Retime = Callable[[int], int]


@contextlib.contextmanager
def coarse_clock(tick: float = 1.0, *, offset: float = 0.0) -> Iterator[None]:
    """Round the file times that `os` reports down to *tick* seconds, in every thread.

    *offset* moves them by that many seconds, as a file server with a wrong clock would.
    Code that ran ``from os import stat`` beforehand is not affected.
    """
    tick_ns, offset_ns = round(tick * 1e9), round(offset * 1e9)
    if tick_ns < 1:
        raise ValueError("tick is a positive number of seconds, such as 1.0 or 0.004")
    with retimed(lambda ns: (ns + offset_ns) // tick_ns * tick_ns):
        yield


@contextlib.contextmanager
def retimed(retime: _Retime) -> Iterator[None]:
    patched: dict[str, Any] = {
        name: _Patched(getattr(os, name), _Entries if name == "scandir" else _retime_stat, retime)
        for name in ("stat", "lstat", "fstat", "scandir")
    }
    with mock.patch.multiple(os, **patched):
        yield


class _Patched:
    """Equals the real function, so that tests like ``os.stat in os.supports_fd`` still pass.

    Not a wrapt wrapper: on a free-threaded build that locks itself for each call, and a
    child forked while many threads call `os.stat` can inherit the lock held.
    """

    def __init__(self, real: Any, convert: Callable[[Any, _Retime], Any], retime: _Retime) -> None:
        functools.update_wrapper(self, real, updated=())
        self._real = real
        self._convert = convert
        self._retime = retime

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._convert(self._real(*args, **kwargs), self._retime)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(other == self._real)

    def __hash__(self) -> int:
        return hash(self._real)


def _retime_stat(st: os.stat_result, retime: _Retime) -> os.stat_result:
    reduced: Any = st.__reduce__()
    visible, named = reduced[1]
    seconds = []
    for field in ("st_atime", "st_mtime", "st_ctime"):
        ns = named[f"{field}_ns"] = retime(named[f"{field}_ns"])
        named[field] = ns / 1e9
        seconds.append(ns // 1_000_000_000)
    return os.stat_result((*visible[:7], *seconds), named)


class _Entry:
    # Not a wrapt proxy: that has __index__, so `os` would take it for a file descriptor.
    def __init__(self, entry: os.DirEntry[Any], retime: _Retime) -> None:
        self._entry = entry
        self._retime = retime

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return _retime_stat(self._entry.stat(follow_symlinks=follow_symlinks), self._retime)

    def __getattribute__(self, name: str) -> Any:
        # Even __class__, so that isinstance() takes this for a DirEntry.
        if name in ("stat", "_entry", "_retime"):
            return super().__getattribute__(name)
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self._entry.path


class _Entries:
    def __init__(self, entries: Any, retime: _Retime) -> None:
        self._entries = entries
        self._retime = retime

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Entry:
        return _Entry(next(self._entries), self._retime)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()
