"""The dependencies behind a stored entry: writing them down, and finding them again."""

import functools
import os
import platform
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._base import clock
from .._base.interrupts import raise_if_interruption, try_foreign, try_io
from .._files import writers
from .._files.content import open_briefly
from .._files.file_systems import check_at, check_of
from .._files.freshness import LARGE_FILE_SIZE, SETTLE_NS, FileRecord, examine_file, stat_key_of
from .._files.frozen import is_frozen
from .._files.held import read_kernel_table
from .._files.trees import TreeRecord, examine_tree
from .._files.version import current_stat, try_stat
from .._files.walk import Folder, Tree
from .._graph.dependency import Dependency
from .._graph.file import FileDependency
from .._graph.listing import ListingDependency
from .encoding import digest
from .entry import Header
from .errors import Outdated, Unstorable


class SavedFile(NamedTuple):
    path: str
    content: str  # Its SHA-256, or the error that its absence gives.
    stat_key: list[int] | None
    is_settled: bool
    always_digest: bool
    is_database: bool
    commits: str | None
    is_exact: bool


def write_down(dependencies: Iterable[Dependency]) -> Header:
    files, listings, others = {}, {}, {}
    for dep in dependencies:
        if isinstance(dep, FileDependency):
            files[dep.identity()] = _saved_file(dep)
        elif isinstance(dep, ListingDependency):
            listings[dep.identity()] = (dep.tree, _content_of(dep.record), dep.always_digest)
        elif dep.saved_as:
            others[dep.identity()] = (dep.saved_as, dep.save())
        else:
            raise Unstorable(f"it rests on a {type(dep).__name__}, which the store cannot check")
    return {
        "files": list(files.values()),
        "listings": list(listings.values()),
        "others": list(others.values()),
        "host": _host(),
        "boot": _boot(),
        "saved_ns": clock.system_ns(),
        "steady_ns": clock.steady_ns(),
    }


def paths_in(header: Header) -> list[str]:
    return [file[0] for file in header["files"]] + [each[0][0] for each in header["listings"]]


def versions_in(header: Header) -> object:
    """Without the devices, which another host numbers differently."""
    stat_keys = sorted((file[0], (file[2] or [])[:4]) for file in header["files"])
    return stat_keys, sorted(listing[1] for listing in header["listings"])


class DependencyCheck:
    """For the files of one entry. It keeps what it has hashed, which a load would hash again."""

    def __init__(self, header: Header, always_digest: bool, since: int) -> None:
        self.dependencies: list[Dependency] = []
        self.has_learnt = False  # Saving the entry again would spare the next process a hash.
        self._header, self._always_digest, self._since = header, always_digest, since
        self._is_our_host = header["host"] == _host()
        self._is_our_boot = self._is_our_host and header["boot"] == _boot()
        ages = clock.system_ns() - header["saved_ns"], clock.steady_ns() - header["steady_ns"]
        self._has_waited = min(ages) >= SETTLE_NS
        self._hashed: list[FileRecord] = []

    def run(self, import_remote: Callable[[], object]) -> None:
        self.dependencies += (self._listing(*each) for each in self._header["listings"])
        self.dependencies += (self._file(SavedFile(*each)) for each in self._header["files"])
        for name, saved in self._header["others"]:
            if name.startswith("remote "):
                try_foreign(import_remote)
            self.dependencies.append(self._other(name, saved))

    def _other(self, name: str, saved: object) -> Dependency:
        kinds = [Dependency]
        for each in kinds:  # It grows.
            kinds += each.__subclasses__()
        if (kind := next((each for each in kinds if each.saved_as == name), None)) is None:
            raise Outdated(f"a dependency of a kind that is unknown here ({name})")
        try:
            dep = kind.restore(saved)
        except LookupError as lack:
            raise_if_interruption(lack)
            raise Outdated(str(lack)) from None
        if reason := dep.change(self._since):
            raise Outdated(reason.subject)
        return dep

    def _listing(self, fields: list[Any], content: str, always_digest: bool) -> ListingDependency:
        root, *rest = fields
        tree = Tree(root, rest[0], tuple(rest[1])) if rest else Folder(root)
        always_digest |= self._always_digest
        record = try_io(examine_tree, tree, always_digest, self._since)
        if isinstance(record, Exception) or _content_of(record) != content:
            raise Outdated(f"the listing of {tree}")
        return ListingDependency(tree, record, always_digest, is_exact=True)

    def _file(self, saved: SavedFile) -> FileDependency:
        path, always_digest = saved.path, saved.always_digest or self._always_digest
        st = try_stat(path)
        is_local = (check_at(path) if isinstance(st, str) else check_of(path, st)) == "stat"
        st = st if is_local else current_stat(path)
        stat_key = None if isinstance(st, str) else stat_key_of(st)
        if is_frozen(path) or (stat_key and saved.stat_key and stat_key[1] != saved.stat_key[1]):
            raise Outdated(f"file {path}")
        has_stood = (
            is_local
            and self._is_our_boot
            and stat_key is not None
            and list(stat_key) == saved.stat_key
        )
        if has_stood and saved.is_settled and not always_digest:
            record = _settled(saved)
        else:
            if (
                has_stood
                and self._has_waited
                and not isinstance(st, str)
                and writers.may_be_dirty(st)
            ):
                open_briefly(path, st, writers.write_back)
            self._hashed.append(record := examine_file(path, st, True, self._since))
            if (record.digest or record.problem) != saved.content:
                raise Outdated(f"file {path}")
            if record.size and is_local and self._is_our_host and not always_digest:
                self.has_learnt |= record.size > LARGE_FILE_SIZE and (
                    self._has_waited or not has_stood
                )
                if has_stood and self._has_waited:  # That was the one last comparison.
                    record = _settled(saved)
        dep = FileDependency(path, record, always_digest, saved.is_exact)
        # A database again: a checkpoint may have hidden a commit from both of those looks.
        if dep.commits != saved.commits or (record.is_wal and dep.change(clock.moment())):
            raise Outdated(f"file {path}")
        return dep


def _saved_file(dep: FileDependency) -> SavedFile:
    record = dep.record
    if record.stat_key is not None and is_frozen(dep.path):
        raise Unstorable("it rests on a frozen file")
    if dep.content() is None:
        dep.learn_content()
    if not (content := record.digest or record.problem) or record.is_superseded:
        raise Outdated
    return SavedFile(
        dep.path,
        content,
        list(record.stat_key) if record.stat_key else None,
        record.is_trusted() and record.check == "stat",
        dep.always_digest,
        record.is_database,
        dep.commits,
        dep.is_exact,
    )


def _settled(saved: SavedFile) -> FileRecord:
    """It is not shared, so that a site with no store never depends on the word of one."""
    record = FileRecord(tuple(saved.stat_key or ()), "settled")
    record.digest, record.is_database = saved.content, saved.is_database
    record.is_wal = saved.commits is not None
    return record


def _content_of(record: TreeRecord) -> str:
    return digest((record.paths, record.problem))


def _host() -> str:
    return digest(os.uname().nodename if hasattr(os, "uname") else platform.node())


@functools.cache
def _boot() -> str:
    """Two machines from one image can have the same name, and files with the same stat keys."""
    found = try_io(read_kernel_table, "/proc/sys/kernel/random/boot_id")
    return "" if isinstance(found, Exception) else digest(found)
