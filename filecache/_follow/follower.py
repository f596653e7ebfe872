"""What one load has touched, and which of that it depends on.

The first access to a path decides. If that replaces the file, the file is the load's output, and
reading it back counts for nothing. Otherwise it is an input, even if the load then writes it.
"""

import os
from collections.abc import Hashable, Iterable, Sequence
from itertools import filterfalse
from pathlib import PurePath
from stat import S_IFBLK, S_IFCHR, S_IFMT

from .._base import clock
from .._base.interrupts import try_io
from .._base.origin import library_folders
from .._files import local_clock
from .._files.content import DIRECTORY, SPECIAL
from .._files.freshness import FileRecord, rerun_time, stat_key_if_any
from .._files.paths import working_directory
from .._files.version import try_stat
from .._files.walk import Folder, Tree
from .._graph.dependency import Dependency
from .._graph.dependency_set import Uncacheable
from .._graph.disk import add_file
from .._graph.file import FileDependency
from .._graph.listing import ListingDependency
from .._graph.recording import Recording
from .probe import KIND, Probe, ProbeDependency
from .selectors import ENVIRONMENT, WORKING_DIRECTORY, SettingDependency


class Follower:
    """Threads that work for the load may all use it."""

    def __init__(self, recording: Recording, since: int) -> None:
        self.recording, self._observer, self._since = recording, recording.observer, since
        self.starts_a_child = False
        # By path and question.
        self._found: dict[tuple[str, Hashable], Dependency] = recording.tentative
        self._guessed: dict[str, os.stat_result] = {}  # It may read these, unless it writes them.
        self._reruns: dict[Dependency, int] = {}
        self._folder_stat_keys: dict[str, object] = {}
        self._outputs: set[str] = set()  # Absolute, as are the next two.
        self._made: set[str] = set()
        self._written_in: set[str] = set()
        self._created: set[str] = set()
        self._settings: dict[str, SettingDependency] = {}
        self._has_moved = False
        self._incidental = recording.incidental = set[str]()

    def read(self, paths: Iterable[str], is_incidental: bool = False) -> None:
        """The load is about to open these files. *is_incidental* says that a library chose them."""
        new = []
        for path in filter(None, map(self._input, paths)):
            if not is_incidental:
                self._incidental.discard(path)
            if self._observer.is_declared(path):
                self._observer.read.add(path)
            elif (path, "content") not in self._found:
                new.append(path)
        for dep in self._examine(new, self._since):
            if dep.record.problem == DIRECTORY:
                self.probe(Probe("stat", dep.path, KIND))
            else:
                self._found[dep.path, "content"] = dep
            if is_incidental and dep.path not in self._guessed:
                self._incidental.add(dep.path)

    def list(self, tree: Folder | Tree) -> Sequence[str]:
        """The load is about to list a folder, or to find a tree's files. Return what it will."""
        if not (root := self._input(tree.root)):
            return ()
        tree = tree._replace(root=root)
        if isinstance(known := self._found.get((root, tree)), ListingDependency):
            return known.record.paths
        stat_key = stat_key_if_any(try_stat(root))
        record = try_io(self._observer.listing, tree, self._since)
        if isinstance(record, Exception):
            self.give_up("it lists a folder that we cannot", "make it readable, or smaller")
            return ()
        dep = ListingDependency(tree, record, self._observer.always_digest, is_exact=False)
        self._found[root, tree], self._folder_stat_keys[root] = dep, stat_key
        if stat_key and record.state == "racy":
            self._note_if_young(dep, FileRecord(stat_key, "racy"))
        return record.paths

    def probe(self, probe: Probe, result: object = None) -> None:
        """The load has asked about a path, and got *result*. With none, it is about to ask."""
        if path := self._input(probe.path):
            self._observer.read.update([path] * self._observer.is_declared(path))
            dep = ProbeDependency(probe._replace(path=path), result)
            self._found.setdefault((path, dep.identity()), dep)

    def write(self, path: str, replaces: bool) -> None:
        """The load is about to write a file, or a whole folder."""
        full = os.path.abspath(os.path.join(working_directory(), path))
        self._written_in.add(folder := os.path.dirname(full))
        if os.access(full if os.path.exists(full) else folder, os.W_OK):  # Or else it will fail.
            for name in [name for name in self._guessed.copy() if os.path.abspath(name) == full]:
                self._guessed.pop(name, None)
            if replaces:
                self._outputs.add(full)

    def create(self, path: str) -> None:
        """The load is about to make a file that it may read. It would find an empty one alike."""
        self.write(path, replaces=False)
        self._created.update(filter(None, [self._input(path)]))

    def make_folder(self, path: str) -> None:
        if not os.path.lexists(full := os.path.abspath(os.path.join(working_directory(), path))):
            self._made.add(full)
            self._written_in.add(os.path.dirname(full))

    def use_setting(self, name: str) -> None:
        is_covered = ENVIRONMENT in self._settings and name != WORKING_DIRECTORY
        if not (is_covered or name in self._settings):
            self._settings[name] = SettingDependency(name)

    def change_setting(self, name: str) -> None:
        """The load has set a variable. If it only filled in a default, the new value counts."""
        for each in {name, ENVIRONMENT}.intersection(self._settings):
            if each == ENVIRONMENT or self._settings[each].content() == (None,):
                self._settings[each] = SettingDependency(each)

    def change_directory(self) -> None:
        self.use_setting(WORKING_DIRECTORY)
        self._has_moved = True

    def expect_a_descriptor(self) -> None:
        """If there is none to be had, a parser may take the error for an absent file."""
        if isinstance(try_io(local_clock.file_time_ns), OSError):
            self.recording.uncacheable_reasons.append(Uncacheable.TRANSIENT_ERROR)

    def give_up(self, cause: str, remedy: str) -> None:
        self.recording.uncacheable_reasons.append(Uncacheable.UNFOLLOWED)
        self.recording.warnings.append(("not-followed", f"{cause}, so it is not cached", remedy))

    def finish(self) -> None:
        """Add the inputs to the recording."""
        recording, found, created = self.recording, self._found.copy(), [*self._created.copy()]
        if self.starts_a_child and not recording.has_declared:
            self.give_up(
                "it starts a process whose reads we cannot see",
                "name the files that the process reads as sources, or with depends_on()",
            )
        for setting in self._settings.copy().values():
            recording.add(setting)
            if not setting.snapshot.holds():
                recording.uncacheable_reasons.append(Uncacheable.SWITCHED)
        for made in self._observer.files(created, clock.moment()) if created else ():
            found.setdefault((made.path, "content"), made)
            if made.record.size:
                recording.uncacheable_reasons.append(Uncacheable.CHANGED)
        scratch = set(filterfalse(os.path.lexists, self._made.copy()))
        for (path, _), dep in found.items():
            if scratch and _is_within(path, scratch):
                continue
            if isinstance(dep, FileDependency):
                add_file(recording, dep)
            elif not (isinstance(dep, ProbeDependency) and self._is_needless(dep, found)):
                self._observer.has_relative_path |= not os.path.isabs(path)
                recording.add(dep)
            if isinstance(dep, ListingDependency) and self._was_stirred(path):
                recording.uncacheable_reasons.append(Uncacheable.CHANGED)
            if due := self._reruns.get(dep):
                self._observer.young[dep] = due

    def _input(self, path: str) -> str:
        """Return the name by which to watch *path*, or nothing if it is no input."""
        if not path or path.startswith(library_folders()):
            return ""
        if self._outputs and _is_within(path, self._outputs):
            return ""
        return os.path.join(working_directory(), path) if self._has_moved else path

    def _examine(self, paths: Sequence[str], since: int) -> Sequence[FileDependency]:
        dependencies = self._observer.files(paths, since) if paths else ()
        for dep in dependencies:
            if dep.record.state == "racy":
                self._note_if_young(dep, dep.record)
        return [
            dep for dep in dependencies if dep.record.problem != SPECIAL or _may_be_data(dep.path)
        ]

    def _note_if_young(self, dep: Dependency, record: FileRecord) -> None:
        is_kernels = dep.describe().local_path.startswith(("/proc/", "/sys/"))  # Never settles.
        if not (self._observer.always_digest or is_kernels) and (due := rerun_time(record)):
            self._reruns[dep] = due

    def _is_needless(
        self, dep: ProbeDependency, found: dict[tuple[str, Hashable], Dependency]
    ) -> bool:
        """It asks for a folder that the load went on to make, or tells no more than the content."""
        path = dep.probe.path
        if self._made and os.path.abspath(path) in self._made:
            return not any(_is_within(output, {os.path.abspath(path)}) for output in self._outputs)
        file = found.get((path, "content"))
        return isinstance(file, FileDependency) and dep.follows_from(file.record)

    def _was_stirred(self, folder: str) -> bool:
        """A name may have come and gone between our two looks, in time for the loader's."""
        has_moved = stat_key_if_any(try_stat(folder)) != self._folder_stat_keys[folder]
        return has_moved and os.path.abspath(folder) not in self._written_in


def _is_within(path: str, places: set[str]) -> bool:
    full = PurePath(os.path.abspath(os.path.join(working_directory(), path)))
    return not places.isdisjoint(map(str, (full, *full.parents)))


def _may_be_data(special_file: str) -> bool:
    """A pipe gives new bytes on each read, so a load that reads one must not be cached."""
    st = try_stat(special_file)
    return not isinstance(st, str) and S_IFMT(st.st_mode) not in (S_IFCHR, S_IFBLK)
