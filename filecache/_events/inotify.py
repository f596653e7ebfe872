"""The kernel's side of ``kernel_events``: one inotify instance, and one cheap look at it.

The look is a ``poll`` of the instance, and of the mount table, since a mount makes no inotify
event. It must not be an ``epoll_wait``: the kernel wakes an epoll only after it has queued an event
and let go of the queue, and meanwhile a second writer's equal event can merge with it and return.

Nothing here is a call that gevent or eventlet could have made to yield or wait.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import resource
import struct
import sys
import termios
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat, starmap
from typing import Any, NamedTuple

from .._base.interrupts import raise_if_interruption

if sys.platform != "linux":
    raise ImportError("inotify is Linux's")

MODIFY, ATTRIB, CLOSE_WRITE = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, IS_DIR = 0x400, 0x800, 0x4000_0000
ONLY_DIR = 0x0100_0000
_OVERFLOW, _DONT_FOLLOW, _MASK_ADD = 0x4000, 0x0200_0000, 0x2000_0000
_EPOLL_CTL_ADD = 1
_READABLE, _EDGE = 1, 1 << 31
_MADV_WIPEONFORK = 18
_EVENT = struct.Struct("iI4xI")
_POLLED = struct.Struct("ihh" * 3)
# A program may close our descriptors and use the numbers again. We know ours by this setting of
# F_SETSIG, which does nothing without O_ASYNC.
_TAG = 61
BLANK_PAGE = bytes(mmap.PAGESIZE)

# These keep the GIL, which is faster. None of them waits.
_libc = ctypes.PyDLL(None)
_checked = ctypes.PyDLL(None, use_errno=True)


class Event(NamedTuple):
    wd: int
    mask: int
    name: str  # Empty if it is about the watched inode itself.


class WatchHandle(weakref.ref[Any]):
    """A weak reference that ctypes takes for a watch descriptor, so that its callback is all C."""

    __slots__ = ("_as_parameter_",)
    _as_parameter_: int


class Inotify:
    """It opens once and ends once. Only one thread at a time may `open`, `read` or `end` it."""

    def __init__(self) -> None:
        # A forked child finds this page zeroed, even where no fork hook runs, as under uWSGI.
        # So it neither trusts its parent's queue nor removes its parent's watches.
        self.page = page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        page.madvise(_MADV_WIPEONFORK)
        self.news = memoryview(page).cast("q")  # Item 0 is for `Listener`.
        self._is_live = ctypes.c_bool.from_buffer(page, 8)
        self._inotify = ctypes.c_int.from_buffer(page, 12)
        self._is_live.value = True
        self._held: list[int] = []
        self._tagged: set[int] = set()
        self._polled = ctypes.create_string_buffer(_POLLED.size)
        self.remove_watch = partial(_libc.inotify_rm_watch, self._inotify)

    @property
    def has_ended(self) -> bool:
        return self._is_live.value is False

    @property
    def is_open(self) -> bool:
        return self._inotify.value != 0

    def is_quiet(self) -> bool:
        """A closed descriptor counts as ready, so it is not taken for a quiet one."""
        inotify = self._inotify.value
        return inotify != 0 and _libc.poll(self._polled, 3, 0) == 0 and _is_ours(inotify)

    def for_the_accelerator(self) -> tuple[bytes, int, memoryview]:
        """What compiled code needs to do as `is_quiet` does."""
        return self._polled.raw, _TAG, self.news

    def open(self) -> None:
        mounts = self._hold(_checked.epoll_create1, os.O_CLOEXEC)
        table = self._hold(_checked.open, b"/proc/self/mountinfo", os.O_CLOEXEC)
        inotify = self._hold(_checked.inotify_init1, os.O_CLOEXEC | os.O_NONBLOCK)
        # Polling the table uses up its news. An edge in an epoll of its own stays, for all to see.
        edge = struct.pack("I12x", _READABLE | _EDGE)
        _check(_checked.epoll_ctl(mounts, _EPOLL_CTL_ADD, table, edge))
        _libc.epoll_wait(mounts, ctypes.create_string_buffer(16), 1, 0)
        self._polled.raw = _POLLED.pack(mounts, _READABLE, 0, table, 0, 0, inotify, _READABLE, 0)
        self._inotify.value = inotify

    def add_watch(self, path: str, mask: int) -> int:
        flags = mask | _DONT_FOLLOW | _MASK_ADD
        return _check(_checked.inotify_add_watch(self._inotify, os.fsencode(path), flags))

    def handle(self, wd: int, holder: object) -> WatchHandle:
        """If this outlives *holder*, the watch is removed."""
        handle = WatchHandle(holder, self.remove_watch)
        handle._as_parameter_ = wd
        return handle

    def read(self) -> set[Event] | None:
        """Return all that is queued, or None if events alone no longer tell what has changed."""
        inotify, held = self._inotify.value, self._held.copy()
        if not (inotify and all(map(_is_ours, held))) or _libc.poll(self._polled, 2, 0):
            return None
        (size,) = struct.unpack("i", fcntl.ioctl(inotify, termios.FIONREAD, bytes(4)))
        queued = ctypes.create_string_buffer(size)
        if size and _libc.read(inotify, queued, ctypes.c_size_t(size)) != size:
            return None
        events = set(_parse(queued.raw))
        return None if Event(-1, _OVERFLOW, "") in events else events

    def end(self) -> None:
        """It can be called again, as after an interruption."""
        self.page[:] = BLANK_PAGE
        for number in self._held.copy():
            if number in self._tagged and not _is_ours(number):
                with contextlib.suppress(ValueError):  # Another thread is ending it too.
                    self._held.remove(number)
        _close_all(self._held)

    def _hold(self, create: Callable[..., int], *args: object) -> int:
        """Move a new descriptor up, where a program that closes it will not soon open another."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        floor = min(limit, 1024) * 3 // 4
        low: list[int] = []
        try:
            # All in C, so that no signal handler can run between the call and our knowing of it.
            low.extend(starmap(create, [args]))
            self._held.extend(map(fcntl.fcntl, [_check(low[0])], [fcntl.F_DUPFD_CLOEXEC], [floor]))
            _close_all(low)
        except BaseException:
            _close_all(low)
            raise
        fcntl.fcntl(number := self._held[-1], fcntl.F_SETSIG, _TAG)
        self._tagged.add(number)
        return number


def _is_ours(descriptor: int) -> bool:
    return bool(_libc.fcntl(descriptor, fcntl.F_GETSIG) == _TAG)


def _check(result: int) -> int:
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def _close_all(held: list[int]) -> None:
    try:  # All in C, so that each is closed exactly once, whoever interrupts or races with us.
        list(map(_libc.close, map(list.pop, repeat(held))))
    except IndexError as error:
        raise_if_interruption(error)


def _parse(queued: bytes) -> Iterator[Event]:
    end = 0
    while end < len(queued):
        wd, mask, length = _EVENT.unpack_from(queued, end)
        start = end + _EVENT.size
        end = start + length
        yield Event(wd, mask, os.fsdecode(queued[start:end].rstrip(b"\0")))
