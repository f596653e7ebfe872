"""Collecting the dependencies of a loader while it runs."""

import functools
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from .._files.content import DIRECTORY
from .._files.freshness import FileWatch, Mark, TreeWatch, rerun_time, watch_file
from .._files.interrupts import io_error_name, is_interruption
from .._files.paths import ABSENT, working_directory
from .._files.version import try_stat
from .._files.walk import Tree
from .dependencies import Choice, Dependencies
from .flaws import mistaken_for

P = ParamSpec("P")
R = TypeVar("R")

# What the same files and arguments would raise again.
_REPEATABLE = (*ABSENT, UnicodeError, UnicodeDecodeError, RuntimeError, TypeError, ValueError)

current_recording: ContextVar["Recording | None"] = ContextVar("filecache.load", default=None)


def active_recording() -> "Recording | None":
    # A task or thread that a loader started keeps its context after the load has ended.
    recording = current_recording.get()
    return recording if recording is not None and recording.is_open else None


def spoil_current_load(error: BaseException | None = None) -> None:
    """A call of ours was cut short, and the loader may carry on without all that it would add.

    An *error* that the recording expects has come from files that it knows.
    """
    recording = active_recording()
    if recording and (error is None or id(error) != recording.expected or is_interruption(error)):
        recording.spoiled = True


class Recording:
    """The dependencies of a load in progress. Threads that share its context may all add."""

    def __init__(self, always_digest: bool, parent: "Recording | None") -> None:
        self.is_open = True
        self.spoiled = False
        self.expected: int | None = None  # The id of an inner loader's error.
        self.mistakes: list[str] = []
        self.waits_for: dict[int, Recording] = {}
        self.tolerant_sites: set[str] = set()
        self.deferred: deque[Callable[[], None]] = deque()
        self._always_digest = always_digest
        self._parent = parent
        self._known_files: dict[str, FileWatch] = {}
        self._known_trees: dict[Tree, TreeWatch] = {}
        self._files: dict[str, FileWatch] = {}
        self._trees: dict[Tree, TreeWatch] = {}
        self._choices: dict[Hashable, Choice] = {}
        # When a rerun is due: for each file that the loader opens itself, and for inner loaders.
        self._reruns: dict[Mark | None, int] = {}
        self._inner_reruns: set[int] = set()

    def remember(self, past: Dependencies) -> None:
        """Build on the last load, so that a file need not settle twice."""
        self._known_files = {file.path: file for file in past.files}
        self._known_trees = {tree.tree: tree for tree in past.trees}

    def declare(self, sources: Iterable[str | Tree]) -> None:
        """Depend on sources that the loader is about to open itself."""
        for source in sources:
            if isinstance(source, Tree):
                try:
                    self.list_tree(source)
                except OSError as error:  # The loader meets it too, and decides what it means.
                    io_error_name(error)
            elif (watch := self._declare_file(source)).digest == DIRECTORY:
                raise directory_error(source)
            elif watch.mark is None and (cause := mistaken_for(source)):
                self.mistakes.append(cause)

    def list_tree(self, tree: Tree) -> tuple[str, ...]:
        """Depend on *tree* and the files in it, and return their paths."""
        try:
            watch = TreeWatch(tree, self._known_trees.get(tree), self._always_digest)
        except BaseException:
            self.spoiled = True
            raise
        self._add_tree(watch)
        for path in watch.paths:
            if path not in self._files:
                self._declare_file(path)
        return watch.paths

    def add_read(self, path: str, st: os.stat_result | str, digest: str) -> None:
        """Depend on exactly what was read, given the stat from just before."""
        watch = watch_file(path, st, self._known_file(path), self._always_digest, digest)
        self._add_file(watch)
        self._reruns.pop(watch.mark, None)

    def add_choice(self, choice: Choice) -> None:
        choice = choice.held_by(None)
        if self._choices.setdefault(choice.question(), choice).result != choice.result:
            self.spoiled = True

    def inherit(self, inner: Dependencies) -> None:
        if inner.spoiled:
            self.spoiled = True
        self.tolerant_sites.update(inner.tolerant_sites)
        for file in inner.files:
            self._add_file(file)
        for tree in inner.trees:
            self._add_tree(tree)
        for choice in inner.choices:
            self.add_choice(choice)
        if inner.rerun_at is not None:
            self._inner_reruns.add(inner.rerun_at)

    def so_far(self, owner: object = None) -> Dependencies:
        """Return the dependencies up to now, for an entry of the instance *owner*."""
        files, trees = self._files.copy(), self._trees.copy()
        relative = not all(map(os.path.isabs, [*files, *(tree.root for tree in trees)]))
        return Dependencies(
            tuple(files.values()),
            tuple(trees.values()),
            tuple(choice.held_by(owner) for choice in self._choices.copy().values()),
            working_directory() if relative else None,
            max(self._inner_reruns.union(self._reruns.copy().values()), default=None),
            tuple(sorted(self.tolerant_sites)),
            self.spoiled,
        )

    def close(self) -> None:
        """Stop recording, and let go of all that a lingering context would keep alive."""
        self.is_open = False
        self._parent = None
        self._known_files, self._known_trees = {}, {}
        self._files, self._trees, self._choices, self._reruns = {}, {}, {}, {}
        self._inner_reruns = set()

    def run_deferred(self) -> None:
        """Run the callbacks that are due, once no load of this caller can hold anyone up."""
        while self.deferred:
            try:
                callback = self.deferred.popleft()
            except IndexError:  # Another thread took it.
                return
            if outer := active_recording():
                outer.deferred.append(callback)
                if not outer.is_open:  # It ended just now, in another thread.
                    outer.run_deferred()
            else:
                callback()

    def _declare_file(self, path: str) -> FileWatch:
        st = try_stat(path)
        watch = watch_file(path, st, self._known_file(path), self._always_digest)
        self._add_file(watch)
        if (rerun_at := rerun_time(watch, st)) is not None:
            self._reruns[watch.mark] = rerun_at
        return watch

    def _known_file(self, path: str) -> FileWatch | None:
        # An inner site may have evicted an entry that the outer one still remembers.
        parent = self._parent
        return self._known_files.get(path) or (parent._known_file(path) if parent else None)

    def _add_file(self, watch: FileWatch) -> None:
        first = self._files.setdefault(watch.path, watch)
        if watch.state == "unreadable" or not first.agrees_with(watch):
            self.spoiled = True
        if _strictness(watch) > _strictness(first):
            self._files[watch.path] = watch

    def _add_tree(self, watch: TreeWatch) -> None:
        first = self._trees.setdefault(watch.tree, watch)
        if first.paths != watch.paths:
            self.spoiled = True
        if watch.always_digest:
            self._trees[watch.tree] = watch


def _strictness(watch: FileWatch) -> tuple[bool, bool]:
    return watch.always_digest, bool(watch.digest)


def records(function: Callable[P, R]) -> Callable[P, R]:
    """For what adds to the current load: no exception may leave the load with half of it."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            if type(error) not in _REPEATABLE or is_interruption(error):
                spoil_current_load()
            raise

    return guarded


def directory_error(path: str) -> ValueError:
    return ValueError(f"{path!r} is a directory: write Glob({path!r}, '**/*') to watch its files")
