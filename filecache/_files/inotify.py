"""The kernel's side of ``kernel_events``: one inotify instance, and one cheap look at it.

The look is an ``epoll_wait`` on three things: the instance; the mount table, since a mount makes no
inotify event; and a descriptor that is always ready. So "only the last is ready" means no news, and
is not what we would hear if the program had closed our descriptors.

Nothing here is a call that gevent or eventlet could have made to yield or wait.
"""

import ctypes
import fcntl
import importlib.util
import mmap
import os
import resource
import struct
import sys
import termios
import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import repeat, starmap
from typing import Any, NamedTuple

from .interrupts import raise_if_interruption, raise_unless_io_error

if sys.platform != "linux":
    raise ImportError("inotify is Linux's")

MODIFY, ATTRIB, CLOSE_WRITE = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, IS_DIR = 0x400, 0x800, 0x4000_0000
_OVERFLOW, _DONT_FOLLOW, _MASK_ADD = 0x4000, 0x0200_0000, 0x2000_0000
_EPOLL_CTL_ADD, _EPOLL_CTL_MOD = 1, 3
_READABLE, _EDGE = 1, 1 << 31
_MADV_WIPEONFORK = 18
_EVENT = struct.Struct("iI4xI")

# These keep the GIL, which is faster. None of them waits.
_libc = ctypes.PyDLL(None)
_checked = ctypes.PyDLL(None, use_errno=True)
# A copy of our own, since gevent deletes `select.epoll`. It looks faster than ctypes can.
_spec: Any = importlib.util.find_spec("select")
_spec.loader.exec_module(_select := importlib.util.module_from_spec(_spec))

Ready = list[tuple[int, int]]


class Event(NamedTuple):
    wd: int
    mask: int
    name: str  # Empty if it is about the watched inode itself.


class Lease(weakref.ref[Any]):
    """A weak reference that ctypes takes for a watch descriptor, so that its callback is all C."""

    __slots__ = ("_as_parameter_",)
    _as_parameter_: int


class Inotify:
    """It opens once and ends once. Only one thread at a time may `open`, `read` or `end` it."""

    def __init__(self) -> None:
        # A forked child finds this page zeroed, even where no fork hook runs, as under uWSGI.
        # So it neither trusts its parent's queue nor removes its parent's watches.
        page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        page.madvise(_MADV_WIPEONFORK)
        self._wipe = partial(page.__setitem__, slice(None), bytes(len(page)))
        self.news = memoryview(page).cast("q")  # Item 0 is for `Listener`.
        self._is_live = ctypes.c_bool.from_buffer(page, 8)
        self._inotify = ctypes.c_int.from_buffer(page, 12)
        self._is_live.value = True
        self._held: list[int] = []
        self.poll: Callable[[int, int], Ready] = lambda timeout, most: []
        self.no_news: Ready | None = None  # What ``poll(0, 2)`` returns if there is none.
        self.remove_watch = partial(_libc.inotify_rm_watch, self._inotify)

    @property
    def has_ended(self) -> bool:
        return self._is_live.value is False

    @property
    def is_open(self) -> bool:
        return self._inotify.value != 0

    def is_quiet(self) -> bool:
        try:
            return self.poll(0, 2) == self.no_news
        except OSError as error:  # The program has closed our descriptors.
            raise_unless_io_error(error)
            return False

    def open(self) -> None:
        # A look notices the loss of `everything` or `table`. They get the lowest and the highest
        # number, so that a program that closes all below or above some number closes one of them.
        everything = self._hold(_checked.epoll_create1, os.O_CLOEXEC)
        mounts = self._hold(_checked.epoll_create1, os.O_CLOEXEC)
        inotify = self._hold(_checked.inotify_init1, os.O_CLOEXEC | os.O_NONBLOCK)
        table = self._hold(_checked.open, b"/proc/self/mountinfo", os.O_CLOEXEC)
        # Polling the table uses up its news. An edge in an epoll of its own stays, for all to see.
        _check(_control(mounts, _EPOLL_CTL_ADD, table, _READABLE | _EDGE))
        _libc.epoll_wait(mounts, ctypes.create_string_buffer(16), 1, 0)
        for descriptor in (mounts, inotify, table):
            _check(_control(everything, _EPOLL_CTL_ADD, descriptor))
        self.poll, self.no_news = _epoll_at(everything).poll, [(table, _READABLE)]
        self._inotify.value = inotify

    def add_watch(self, path: str, mask: int) -> int:
        flags = mask | _DONT_FOLLOW | _MASK_ADD
        return _check(_checked.inotify_add_watch(self._inotify, os.fsencode(path), flags))

    def lease(self, wd: int, holder: object) -> Lease:
        """If this outlives *holder*, the watch is removed."""
        lease = Lease(holder, self.remove_watch)
        lease._as_parameter_ = wd
        return lease

    def read(self) -> set[Event] | None:
        """Return all that is queued, or None if events alone no longer tell what has changed."""
        if not self._is_intact():
            return None
        _, mounts, inotify, _ = self._held
        if _libc.poll(ctypes.create_string_buffer(struct.pack("ihh", mounts, _READABLE, 0)), 1, 0):
            return None
        (size,) = struct.unpack("i", fcntl.ioctl(inotify, termios.FIONREAD, bytes(4)))
        queued = ctypes.create_string_buffer(size)
        if size and _libc.read(inotify, queued, ctypes.c_size_t(size)) != size:
            return None
        events = set(_parse(queued.raw))
        return None if Event(-1, _OVERFLOW, "") in events else events

    def end(self) -> None:
        """It can be called again, as after an interruption."""
        self._wipe()
        # Until the last is registered they are all new, and surely ours.
        if self.no_news and not self._is_intact():
            self._held.clear()
        _close_all(self._held)

    def _is_intact(self) -> bool:
        """An epoll knows each member by number and by file, so it can tell a reused number."""
        held = self._held.copy()
        return bool(held) and not any(_control(held[0], _EPOLL_CTL_MOD, n) for n in held[1:])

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
        return self._held[-1]


@cache
def _epoll_at(number: int) -> Any:
    epoll = _select.epoll.fromfd(number)
    # Never freed: it would close the number, which by then may be the program's.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(epoll))
    return epoll


def _control(epoll: int, operation: int, descriptor: int, events: int = _READABLE) -> int:
    event = struct.pack("Iii4x", events, descriptor, descriptor)  # Some processors pad, some not.
    return int(_checked.epoll_ctl(epoll, operation, descriptor, event))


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
