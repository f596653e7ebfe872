"""Which flags stand for a path or a listing: those of every folder, name and link on the way.

We watch first and look second. So what we find is true for as long as none of them is cleared.

A file or folder reports its own move or unlink. So a folder is asked for the names that come and go
in it only where nothing else would tell, and a busy ``/tmp`` on the way fills no queue.
"""

import errno
import os
import weakref
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, NamedTuple

from .._base import clock
from .._base.interrupts import raise_if_interruption, raise_unless_io_error
from .._base.weak import reference_in
from .._cache.plug_in import PlugIn, installed
from .._files.freshness import FileRecord, examine_file, has_digest
from .._files.frozen import current_block
from .._files.mounts import Mount, not_local
from .._files.paths import ABSENT, working_directory
from .._files.trees import TreeRecord, walk_anew
from .._files.version import try_stat
from .._files.walk import Folder, NameTests, Tree
from . import inotify
from .listener import MEMBERSHIP, Directory, Inode, Listener, ListingFlag, ValidFlag

_SELF = inotify.ATTRIB | inotify.DELETE_SELF | inotify.MOVE_SELF
_WRITES = inotify.MODIFY | inotify.CLOSE_WRITE
_MAX_STEPS = 100  # Folders and links.

_BUSY = "the queue or a watch was being changed just then"
_IRREGULAR = "it is not a readable, regular file"
_CAUSES = {
    errno.ENOSPC: "the user's inotify watches are used up (fs.inotify.max_user_watches)",
    errno.EMFILE: "descriptors or inotify instances are used up (fs.inotify.max_user_instances)",
    errno.EACCES: "it, or a folder above it, may not be read",
    errno.EBADF: _BUSY,
    errno.EINVAL: _BUSY,
    errno.ENOENT: _BUSY,
    errno.ENOTDIR: _BUSY,
}
_MOVED = partial(OSError, errno.ENOENT, "it moved as we watched it")
PASSING = {_BUSY, _CAUSES[errno.EMFILE]}  # Worth trying again without waiting for a reload.
_INVALID = ValidFlag()
_INVALID.invalidate()


class WatchedFolder(NamedTuple):
    """A folder that a path leads to."""

    real: str  # With no link in it, and no slash at the end. So the root is "".
    inode: Directory
    mount: Mount


class Watch:
    """One path or listing. It is *quiet* while ``all(watch.flags)``, and never again after."""

    __slots__ = ("__weakref__", "_keeps", "began", "dep", "flags", "record", "refusal", "watched")

    def __init__(
        self,
        flags: tuple[ValidFlag, ...],
        keeps: object,
        watched: WatchedFolder | None = None,
        refusal: str = "",
    ) -> None:
        self.flags = (_INVALID,) if refusal else flags
        self._keeps = keeps  # So that the next path in the same folder finds it watched.
        self.watched = watched
        self.refusal = refusal  # Why events cannot speak for it.
        self.began = clock.moment()
        self.record: Any = None  # What is there, once someone has looked.
        self.dep: Any = None  # Kept for whoever makes one of that.


class Watches:
    """All those of one listener."""

    def __init__(self) -> None:
        self.listener = Listener()
        # So entries must not hold on to this, or they would keep every later one alive.
        self.successor: dict[None, Watches] = {}
        self._known: dict[Hashable, weakref.ref[Watch]] = {}

    def quiet(self, subject: Hashable) -> Watch | None:
        watch = reference() if (reference := self._known.get(subject)) else None
        return watch if watch is not None and all(watch.flags) else None

    def remember(self, subject: Hashable, watch: Watch) -> Watch:
        self._known[subject] = reference_in(self._known, subject, watch)
        return watch

    def of(self, path: str, steps: int = 0) -> Watch:
        """*path* is absolute, and need not exist."""
        return self.quiet(path) or self.remember(path, self._follow(path, steps + 1))

    def hear_names(self, watched: WatchedFolder) -> None:
        """Have the names that come and go in a folder clear their flags. Errors are raised."""
        if not watched.inode.hears_names:
            self._confirm(watched, MEMBERSHIP)
            watched.inode.hears_names = True

    def hear_removal(self, watched: WatchedFolder) -> None:
        """An empty folder can be removed, and says nothing of it while a process is in it."""
        if watched.real:
            if (above := self.of(watched.real.rpartition("/")[0]).watched) is None:
                raise _MOVED()
            self.hear_names(above)
            self._confirm(watched, _SELF)

    def _confirm(self, watched: WatchedFolder, mask: int) -> None:
        if self.listener.watch(watched.real or "/", mask, Directory) is not watched.inode:
            raise _MOVED()

    def _follow(self, path: str, steps: int) -> Watch:
        if steps > _MAX_STEPS:
            return Watch((), None, refusal="its path is too deep, or its links form a loop")
        if not path:
            return self._enter("", None, self.listener.mounts.find("/"), (), None, steps)
        folder, _, text = path.rpartition("/")
        above = self.of(folder, steps)
        if (watched := above.watched) is None or text in ("", "."):
            return _by_way_of(above, (), None)
        if text == ".." and (refusal := _refusal_of(self.hear_removal, watched)):
            return Watch((), above, refusal=refusal)
        if text == ".." or folder != watched.real:
            real = watched.real.rpartition("/")[0] if text == ".." else f"{watched.real}/{text}"
            return _by_way_of(self.of(real, steps), above.flags, above)
        if (name := watched.inode.name(text)) is None:
            return Watch((), above, refusal=_BUSY)
        mounts = self.listener.mounts
        mount = mounts.find(path) if path in mounts.points else watched.mount
        watch = self._enter(path, watched, mount, (*above.flags, name.flag), (above, name), steps)
        return watch if watch.refusal or _stands(watched) else self._follow(path, steps + 1)

    def _enter(
        self,
        real: str,
        folder: WatchedFolder | None,
        mount: Mount | None,
        flags: tuple[ValidFlag, ...],
        keeps: object,
        steps: int,
    ) -> Watch:
        """Watch what a name in *folder* means. *flags* are cleared if that changes."""
        if mount is None or not mount.is_local:
            return Watch((), keeps, refusal=not_local(mount))
        try:
            was_heard = folder is None or folder.inode.hears_names
            st = _lstat(path := real or "/")
            if folder and not (st and (S_ISDIR(st.st_mode) or S_ISREG(st.st_mode))):
                self.hear_names(folder)
                self.hear_removal(folder)
                st = _lstat(path)
            if st is None:
                return Watch(flags, keeps)
            # A rename above a mount point moves it, with no news of mounts.
            if not (mount := self.listener.mounts.by_device.get(st.st_dev, mount)).is_local:
                return Watch((), keeps, refusal=not_local(mount))
            # An overlay may have several inodes for one file, so there folders report everything.
            is_overlay = mount.kind == "overlay"
            if S_ISLNK(st.st_mode):
                target = os.path.join(real.rpartition("/")[0] + "/", os.readlink(path))
                return _by_way_of(self.of(target, steps), flags, keeps)
            if S_ISDIR(st.st_mode):
                mask = _SELF | inotify.ONLY_DIR | (MEMBERSHIP | _WRITES) * is_overlay
                inode = self.listener.watch(path, mask, Directory)
                if not isinstance(inode, Directory):
                    raise _MOVED()
                inode.path, inode.identity = path, (st.st_dev, st.st_ino)
                return Watch((*flags, inode), keeps, WatchedFolder(real, inode, mount))
            if not S_ISREG(st.st_mode):
                return Watch(flags, keeps)
            inode = self.listener.watch(path, _SELF | _WRITES, Inode)
            if is_overlay or not was_heard:  # A link may have taken its place unheard.
                st = os.lstat(path)
            if not S_ISREG(st.st_mode):
                raise _MOVED()
            if is_overlay and st.st_nlink > 1:
                return Watch((), keeps, refusal="it has several hard links, on an overlay mount")
            inode.identity = (st.st_dev, st.st_ino)
            return Watch((*flags, inode), keeps)
        except (OSError, ValueError) as error:
            raise_unless_io_error(error)
            return Watch(flags, keeps, refusal=_cause(error))


class WatchFinder:
    """The watches, just after every edit so far has cleared its flag. Use it for one call."""

    def __init__(self) -> None:
        global _latest
        self.watches, self.news, self.refusal = _latest, 0, _BUSY
        self.cwd = working_directory()
        self._refused: dict[str, Watch] = {}  # By folder, so that its files cost no walk each.
        try:
            if current_block.get() is not None:  # What we would find is for this block alone.
                self.refusal = "it was used in a frozen block"
                return
            for _ in range(3):  # Mounts may come faster than we can start over.
                while self.watches.listener.kernel.has_ended:
                    self.watches = _latest = _successor_of(self.watches)
                self.news = self.watches.listener.catch_up()
                if self.news or not self.watches.listener.kernel.has_ended:
                    break
        except OSError as error:
            raise_unless_io_error(error)
            self.refusal = _cause(error)

    def path(self, path: str) -> Watch:
        if not self.news:
            return Watch((), None, refusal=self.refusal)
        if path[0] != "/" and not self._is_cwd_in_reach:
            return Watch((), None, refusal="the working directory is deleted or mounted over")
        folder = (path := self._absolute(path)).rpartition("/")[0]
        watch = self._refused.get(folder) or self.watches.of(path)
        if watch.refusal and folder not in self._refused and self.watches.of(folder).refusal:
            self._refused[folder] = watch
        return watch

    def file(self, path: str) -> Watch:
        """Return a watch that has either a record or a refusal."""
        watch = self.watches.quiet(path) if self.news else None
        if (watch := watch or self.path(path)).record is None and not watch.refusal:
            if watch.watched is not None:  # If that folder has gone, the next look finds out.
                return Watch((), watch, refusal=_IRREGULAR if _stands(watch.watched) else _BUSY)
            path = self._absolute(path)
            # Even a settled file may have been written through mmap, while nobody was watching.
            st = try_stat(path)
            record: FileRecord = examine_file(path, st, has_digest(st), watch.began)
            if record.is_database:  # Its commits may be in other files, and in shared memory.
                return Watch((), (watch, record), refusal="it is a SQLite database")
            if record.state == "unreadable":
                return Watch((), watch, refusal=_IRREGULAR)
            watch.record = record
        return watch

    def listing(self, tree: Tree | Folder) -> Watch:
        """Return a watch that has either a record or a refusal. The walk's errors are raised."""
        if (root := self.path(tree.root)).refusal:
            return root
        subject = tree if os.path.isabs(tree.root) else (self.cwd, tree)
        if watch := self.watches.quiet(subject):
            return watch
        if root.watched:
            _stands(root.watched)
        return self.watches.remember(subject, self._walk(tree))

    def _walk(self, tree: Tree | Folder) -> Watch:
        parts: list[Watch] = []
        listings: list[ListingFlag] = []
        matches: set[str] = set()
        is_walking = ValidFlag()

        def hear(step: Callable[[WatchedFolder], None], watched: WatchedFolder) -> None:
            if refusal := _refusal_of(step, watched):
                parts.append(Watch((), None, refusal=refusal))

        def visit(path: str, tests: NameTests | None) -> None:
            parts.append(watch := self.path(path))
            if tests is not None and (watched := watch.watched) is not None:
                listings.append(listing := ListingFlag())
                listing.matters = partial(_matters, path, watched, tests, matches, is_walking)
                watched.inode.listings.add(listing)
                hear(self.watches.hear_names, watched)
                if path != tree.root:
                    hear(self.watches.hear_removal, watched)

        record: TreeRecord = walk_anew(tree, visit)
        if root := parts[0].watched:
            if not record.paths:  # Otherwise those would go first.
                hear(self.watches.hear_removal, root)
            if not _stands(root):
                parts.append(Watch((), None, refusal=_BUSY))
        matches.update(record.paths)
        if isinstance(tree, Tree):  # In a `Folder`, every name matters.
            is_walking.invalidate()
        refusal = next((part.refusal for part in parts if part.refusal), "")
        if not os.path.isabs(tree.root) and working_directory() != self.cwd:
            refusal = "the working directory changed meanwhile"
        flags = {id(flag): flag for part in parts for flag in part.flags}
        watch = Watch((*flags.values(), *listings), (parts, record), refusal=refusal)
        watch.record = None if refusal else record
        return watch

    def _absolute(self, path: str) -> str:
        return path if path[0] == "/" else f"{self.cwd}/{path}"

    @cached_property
    def _is_cwd_in_reach(self) -> bool:
        here, there = try_stat(os.curdir), try_stat(self.cwd)
        return not (isinstance(here, str) or isinstance(there, str)) and os.path.samestat(
            here, there
        )


def _matters(
    folder: str,
    watched: WatchedFolder,
    tests: NameTests,
    matches: set[str],
    is_walking: ValidFlag,
    name: str,
) -> bool:
    """Tell whether the listing may be wrong about *name*. After an atomic save, it is not."""
    if is_walking:  # Asked only once, since another thread may end the walk at any moment.
        return True
    is_match, may_lead_on = tests(name)
    if not (is_match or may_lead_on):
        return False
    mode = st.st_mode if (st := _lstat(f"{watched.real}/{name}")) else 0
    if S_ISLNK(mode) or S_ISDIR(mode) or not _stands(watched):
        return True
    path = name if folder == os.curdir else os.path.join(folder, name)
    return is_match and S_ISREG(mode) != (path in matches)


def _stands(watched: WatchedFolder) -> bool:
    """Tell whether a folder is still there, and clear its flag if it has gone unheard."""
    try:
        st = os.lstat(watched.real or "/")
        is_there = (st.st_dev, st.st_ino) == watched.inode.identity
    except OSError as error:
        raise_unless_io_error(error)
        is_there = False
    if not is_there:
        watched.inode.invalidate()
    return bool(watched.inode)


def _refusal_of(step: Callable[[WatchedFolder], None], watched: WatchedFolder) -> str:
    try:
        step(watched)
    except OSError as error:
        raise_unless_io_error(error)
        _stands(watched)
        return _cause(error)
    return ""


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except ABSENT as error:
        raise_if_interruption(error)
        return None


def _by_way_of(target: Watch, flags: tuple[ValidFlag, ...], keeps: object) -> Watch:
    distinct = {id(flag): flag for flag in (*flags, *target.flags)}
    return Watch(tuple(distinct.values()), (keeps, target), target.watched, target.refusal)


def _cause(error: Exception) -> str:
    code = getattr(error, "errno", None) or 0
    return _CAUSES.get(code) or f"the kernel refused ({errno.errorcode.get(code, 'bad name')})"


def _successor_of(ended: Watches) -> Watches:
    ended.listener.kernel.end()  # A forked child still has its parent's descriptors.
    return ended.successor.setdefault(None, Watches())


class _Closer(PlugIn):
    def forget(self, site: object, key: object) -> bool:
        if site is None:
            _latest.listener.end()
        return False


_latest = Watches()
installed.switch(_Closer())
os.register_at_fork(after_in_child=lambda: _latest.listener.kernel.end())
