"""Which bells stand for a path or a listing: those of every folder, name and link on the way.

We watch first and look second. So what we find is true for as long as none of them rings.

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
from .listener import MEMBERSHIP, Bell, Directory, Inode, Listener, Listing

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
_RUNG = Bell()
_RUNG.ring()


class Waypoint(NamedTuple):
    """A folder that a path leads to."""

    real: str  # With no link in it, and no slash at the end. So the root is "".
    inode: Directory
    mount: Mount


class Watch:
    """One path or listing. It is *quiet* while ``all(watch.bells)``, and never again after."""

    __slots__ = ("__weakref__", "_keeps", "began", "bells", "edge", "record", "refusal", "waypoint")

    def __init__(
        self,
        bells: tuple[Bell, ...],
        keeps: object,
        waypoint: Waypoint | None = None,
        refusal: str = "",
    ) -> None:
        self.bells = (_RUNG,) if refusal else bells
        self._keeps = keeps  # So that the next path in the same folder finds it watched.
        self.waypoint = waypoint
        self.refusal = refusal  # Why events cannot speak for it.
        self.began = clock.moment()
        self.record: Any = None  # What is there, once someone has looked.
        self.edge: Any = None  # Kept for whoever makes one of that.


class Watches:
    """All those of one listener."""

    def __init__(self) -> None:
        self.listener = Listener()
        # So entries must not hold on to this, or they would keep every later one alive.
        self.successor: dict[None, Watches] = {}
        self._known: dict[Hashable, weakref.ref[Watch]] = {}

    def quiet(self, subject: Hashable) -> Watch | None:
        watch = reference() if (reference := self._known.get(subject)) else None
        return watch if watch is not None and all(watch.bells) else None

    def remember(self, subject: Hashable, watch: Watch) -> Watch:
        self._known[subject] = reference_in(self._known, subject, watch)
        return watch

    def of(self, path: str, steps: int = 0) -> Watch:
        """*path* is absolute, and need not exist."""
        return self.quiet(path) or self.remember(path, self._follow(path, steps + 1))

    def hear_names(self, waypoint: Waypoint) -> None:
        """Have the names that come and go in a folder ring their bells. Errors are raised."""
        if not waypoint.inode.hears_names:
            self._confirm(waypoint, MEMBERSHIP)
            waypoint.inode.hears_names = True

    def hear_removal(self, waypoint: Waypoint) -> None:
        """An empty folder can be removed, and says nothing of it while a process is in it."""
        if waypoint.real:
            if (above := self.of(waypoint.real.rpartition("/")[0]).waypoint) is None:
                raise _MOVED()
            self.hear_names(above)
            self._confirm(waypoint, _SELF)

    def _confirm(self, waypoint: Waypoint, mask: int) -> None:
        if self.listener.watch(waypoint.real or "/", mask, Directory) is not waypoint.inode:
            raise _MOVED()

    def _follow(self, path: str, steps: int) -> Watch:
        if steps > _MAX_STEPS:
            return Watch((), None, refusal="its path is too deep, or its links form a loop")
        if not path:
            return self._enter("", None, self.listener.mounts.find("/"), (), None, steps)
        folder, _, text = path.rpartition("/")
        above = self.of(folder, steps)
        if (waypoint := above.waypoint) is None or text in ("", "."):
            return _by_way_of(above, (), None)
        if text == ".." and (refusal := _refusal_of(self.hear_removal, waypoint)):
            return Watch((), above, refusal=refusal)
        if text == ".." or folder != waypoint.real:
            real = waypoint.real.rpartition("/")[0] if text == ".." else f"{waypoint.real}/{text}"
            return _by_way_of(self.of(real, steps), above.bells, above)
        if (name := waypoint.inode.name(text)) is None:
            return Watch((), above, refusal=_BUSY)
        mounts = self.listener.mounts
        mount = mounts.find(path) if path in mounts.points else waypoint.mount
        watch = self._enter(path, waypoint, mount, (*above.bells, name.bell), (above, name), steps)
        return watch if watch.refusal or _stands(waypoint) else self._follow(path, steps + 1)

    def _enter(
        self,
        real: str,
        folder: Waypoint | None,
        mount: Mount | None,
        bells: tuple[Bell, ...],
        keeps: object,
        steps: int,
    ) -> Watch:
        """Watch what a name in *folder* means. *bells* ring if it comes to mean something else."""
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
                return Watch(bells, keeps)
            # A rename above a mount point moves it, with no news of mounts.
            if not (mount := self.listener.mounts.by_device.get(st.st_dev, mount)).is_local:
                return Watch((), keeps, refusal=not_local(mount))
            # An overlay may have several inodes for one file, so there folders report everything.
            is_overlay = mount.kind == "overlay"
            if S_ISLNK(st.st_mode):
                target = os.path.join(real.rpartition("/")[0] + "/", os.readlink(path))
                return _by_way_of(self.of(target, steps), bells, keeps)
            if S_ISDIR(st.st_mode):
                mask = _SELF | inotify.ONLY_DIR | (MEMBERSHIP | _WRITES) * is_overlay
                inode = self.listener.watch(path, mask, Directory)
                if not isinstance(inode, Directory):
                    raise _MOVED()
                inode.path, inode.identity = path, (st.st_dev, st.st_ino)
                return Watch((*bells, inode), keeps, Waypoint(real, inode, mount))
            if not S_ISREG(st.st_mode):
                return Watch(bells, keeps)
            inode = self.listener.watch(path, _SELF | _WRITES, Inode)
            if is_overlay or not was_heard:  # A link may have taken its place unheard.
                st = os.lstat(path)
            if not S_ISREG(st.st_mode):
                raise _MOVED()
            if is_overlay and st.st_nlink > 1:
                return Watch((), keeps, refusal="it has several hard links, on an overlay mount")
            inode.identity = (st.st_dev, st.st_ino)
            return Watch((*bells, inode), keeps)
        except (OSError, ValueError) as error:
            raise_unless_io_error(error)
            return Watch(bells, keeps, refusal=_cause(error))


class Look:
    """The watches, just after every edit so far has rung its bell. Use it for one call."""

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
            if watch.waypoint is not None:  # If that folder has gone, the next look finds out.
                return Watch((), watch, refusal=_IRREGULAR if _stands(watch.waypoint) else _BUSY)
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
        if root.waypoint:
            _stands(root.waypoint)
        return self.watches.remember(subject, self._walk(tree))

    def _walk(self, tree: Tree | Folder) -> Watch:
        parts: list[Watch] = []
        listings: list[Listing] = []
        matches: set[str] = set()
        is_walking = Bell()

        def hear(step: Callable[[Waypoint], None], waypoint: Waypoint) -> None:
            if refusal := _refusal_of(step, waypoint):
                parts.append(Watch((), None, refusal=refusal))

        def visit(path: str, tests: NameTests | None) -> None:
            parts.append(watch := self.path(path))
            if tests is not None and (waypoint := watch.waypoint) is not None:
                listings.append(listing := Listing())
                listing.matters = partial(_matters, path, waypoint, tests, matches, is_walking)
                waypoint.inode.listings.add(listing)
                hear(self.watches.hear_names, waypoint)
                if path != tree.root:
                    hear(self.watches.hear_removal, waypoint)

        record: TreeRecord = walk_anew(tree, visit)
        if root := parts[0].waypoint:
            if not record.paths:  # Otherwise those would go first.
                hear(self.watches.hear_removal, root)
            if not _stands(root):
                parts.append(Watch((), None, refusal=_BUSY))
        matches.update(record.paths)
        if isinstance(tree, Tree):  # In a `Folder`, every name matters.
            is_walking.ring()
        refusal = next((part.refusal for part in parts if part.refusal), "")
        if not os.path.isabs(tree.root) and working_directory() != self.cwd:
            refusal = "the working directory changed meanwhile"
        bells = {id(bell): bell for part in parts for bell in part.bells}
        watch = Watch((*bells.values(), *listings), (parts, record), refusal=refusal)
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
    waypoint: Waypoint,
    tests: NameTests,
    matches: set[str],
    is_walking: Bell,
    name: str,
) -> bool:
    """Tell whether the listing may be wrong about *name*. After an atomic save, it is not."""
    if is_walking:  # Asked only once, since another thread may end the walk at any moment.
        return True
    is_match, may_lead_on = tests(name)
    if not (is_match or may_lead_on):
        return False
    mode = st.st_mode if (st := _lstat(f"{waypoint.real}/{name}")) else 0
    if S_ISLNK(mode) or S_ISDIR(mode) or not _stands(waypoint):
        return True
    path = name if folder == os.curdir else os.path.join(folder, name)
    return is_match and S_ISREG(mode) != (path in matches)


def _stands(waypoint: Waypoint) -> bool:
    """Tell whether a folder is still there, and ring its bell if it has gone unheard."""
    try:
        st = os.lstat(waypoint.real or "/")
        is_there = (st.st_dev, st.st_ino) == waypoint.inode.identity
    except OSError as error:
        raise_unless_io_error(error)
        is_there = False
    if not is_there:
        waypoint.inode.ring()
    return bool(waypoint.inode)


def _refusal_of(step: Callable[[Waypoint], None], waypoint: Waypoint) -> str:
    try:
        step(waypoint)
    except OSError as error:
        raise_unless_io_error(error)
        _stands(waypoint)
        return _cause(error)
    return ""


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except ABSENT as error:
        raise_if_interruption(error)
        return None


def _by_way_of(target: Watch, bells: tuple[Bell, ...], keeps: object) -> Watch:
    distinct = {id(bell): bell for bell in (*bells, *target.bells)}
    return Watch(tuple(distinct.values()), (keeps, target), target.waypoint, target.refusal)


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
