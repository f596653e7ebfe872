"""Turning the kernel's events into cleared flags, in whichever thread finds them.

An event is queued before the call that caused it returns. So once the queue is empty, and nobody
is halfway through it, every finished edit has cleared its flag.
"""

import contextlib
import os
import time
import unicodedata
import weakref
from _thread import get_ident
from collections.abc import Callable

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._base.weak import Living, on_death
from .._files.freshness import note_writer
from .._files.mounts import Mounts
from . import inotify

MEMBERSHIP = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO

# The other thread may be stuck in a finalizer that waits for us. After a second, we use stat.
_PAUSE, _PAUSES = 0.0002, 5000


class ValidFlag(list[bool]):
    """True until an event clears it for good. It is a list so that ``all`` can ask many, in C."""

    __slots__ = ("__weakref__",)

    def __init__(self) -> None:
        self.append(True)

    invalidate = list.clear


class Name:
    """One name in one folder. Its flag is cleared when it may lead to something else."""

    __slots__ = ("__weakref__", "flag")

    def __init__(self) -> None:
        self.flag = ValidFlag()


class ListingFlag(ValidFlag):
    """It is cleared when a name that *matters* comes or goes in one folder."""

    __slots__ = ("matters",)
    matters: Callable[[str], bool]


class Inode(ValidFlag):
    """It is cleared when the file or folder itself changes. The kernel's watch lasts as it does."""

    __slots__ = ("identity",)

    def __init__(self) -> None:
        super().__init__()
        self.identity = (0, 0)  # Its device and number.


class Directory(Inode):
    __slots__ = ("hears_names", "listings", "names", "path")

    def __init__(self) -> None:
        super().__init__()
        self.names: dict[str, weakref.ref[Name]] = {}
        self.listings = Living[ListingFlag]()
        self.path = ""
        self.hears_names = False  # See `Watches.hear_names`.

    def name(self, text: str) -> Name | None:
        """Return None if another thread is just letting go of it."""
        with contextlib.suppress(UnicodeError):  # No file can have such a name.
            text = os.fsdecode(os.fsencode(text))  # As an event will spell it.
        key, new = _fold(text), Name()
        return self.names.setdefault(key, on_death(new, self.names.pop, key))()


class Listener:
    """When events have been lost, or a mount may have moved any path, it ends. No flag says so."""

    mounts: Mounts

    def __init__(self) -> None:
        self.kernel = inotify.Inotify()
        # A handle stays until the kernel says that its watch is gone.
        self._inodes: dict[int, inotify.WatchHandle] = {}
        self._turn: dict[None, list[int]] = {}  # Unlike a lock, it can be given up twice.
        # It grows whenever flags have been cleared. A hit reads it from `kernel.news`.
        self._news = 1
        self._heard_until = -1

    def catch_up(self) -> int:
        """Hear all that has happened, and return the count of news. It is 0 if we could not."""
        kernel, arrived = self.kernel, clock.moment()
        for _ in range(_PAUSES):
            if kernel.has_ended:
                break
            if self._heard_until > arrived:
                return self._news
            # In this order: a thread that has emptied the queue has zeroed the count.
            if kernel.is_quiet() and (news := kernel.news[0]):
                return news
            if not self._in_turn(self._drain):
                break
        return 0

    def end(self) -> None:
        for _ in range(_PAUSES):
            if self.kernel.has_ended or not self._in_turn(self.kernel.end):
                break

    def watch(self, path: str, mask: int, kind: type[Inode]) -> Inode:
        """Return the flag of the inode at *path*. The kernel's refusal is raised."""
        inode, known = None, None
        # Twice, since the watch may have ended before we had a flag for it.
        while (wd := self.kernel.add_watch(path, mask)) != known or inode is None:
            new = kind()
            inode, known = self._inodes.setdefault(wd, self.kernel.handle(wd, new))(), wd
            if inode is None:  # Another thread is about to remove it.
                self.kernel.remove_watch(wd)
        return inode  # type: ignore[no-any-return]

    def _in_turn(self, work: Callable[[], None]) -> bool:
        """Do *work*, or pause for the thread whose turn it is. Return False if that is this one."""
        ours = [get_ident()]
        try:
            holder = self._turn.setdefault(None, ours)
            if holder is ours:
                work()
                self._turn.clear()
            elif holder == ours:  # We are a signal handler or a finalizer, and it waits for us.
                return False
            else:
                time.sleep(_PAUSE)
        except BaseException:
            if self._turn.get(None) is ours:
                # Events may have been read and not heard. With no stack left, a call might fail.
                self.kernel.page[:] = inotify.BLANK_PAGE
                del self._turn[None]
                self.kernel.end()
            raise
        return True

    def _drain(self) -> None:
        kernel, began = self.kernel, clock.moment()
        if kernel.has_ended:
            return
        if not kernel.is_open:
            kernel.open()
            self.mounts = Mounts()
        kernel.news[0] = 0
        if (events := kernel.read()) is None:
            kernel.end()
            return
        self._news += sum(self._hear(*event) for event in events)
        self._heard_until = began
        kernel.news[0] = self._news

    def _hear(self, wd: int, mask: int, text: str) -> bool:
        """Tell whether it cleared a flag."""
        inode = handle() if (handle := self._inodes.get(wd)) else None
        if mask == inotify.ATTRIB | inotify.IS_DIR and (text or _is_open_to_us(inode)):
            return False  # rsync and tar set the times of folders.
        if not text:  # Clear the flag that we take out, which another thread may have just put in.
            inode = handle() if (handle := self._inodes.pop(wd, None)) else None
        if inode is None:
            return False
        flags: list[ValidFlag] = []
        if not text:
            flags.append(inode)
            if mask & inotify.CLOSE_WRITE:
                note_writer(inode.identity)
            self.kernel.remove_watch(wd)
        elif isinstance(inode, Directory):
            if (reference := inode.names.get(_fold(text))) and (name := reference()):
                flags.append(name.flag)
                name.flag = ValidFlag()
            if mask & MEMBERSHIP:
                flags += (
                    each for each in inode.listings.members() if each and _matters(each, text)
                )
        for flag in flags:
            flag.invalidate()
        return bool(flags)


def _is_open_to_us(inode: Inode | None) -> bool:
    wanted = os.R_OK | os.X_OK
    return isinstance(inode, Directory) and os.access(inode.path, wanted, effective_ids=True)


def _matters(listing: ListingFlag, name: str) -> bool:
    try:
        return listing.matters(name)
    except OSError as error:
        raise_if_interruption(error)
        return True


def _fold(name: str) -> str:
    """Some folders ignore case, and report a name as the writer spelled it."""
    return unicodedata.normalize("NFD", name).casefold()
