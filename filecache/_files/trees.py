"""What a tree or folder has: the rule of `freshness`, with a walk in place of the hash."""

import os
from functools import cached_property
from pathlib import Path

from .._base import clock
from .._base.interrupts import io_error_name
from .file_systems import check_at
from .freshness import SETTLE_NS, PathKey, State, latest, moved, remember, stat_key_of
from .paths import ABSENT
from .walk import Folder, FolderStats, Tree, Visitor, stat_if_present, walk


class TreeRecord:
    """One set of matches. Other changes to the folders cost a walk, and leave it standing."""

    def __init__(self, paths: tuple[str, ...], problem: str = "") -> None:
        self.paths = paths  # For a `Folder`, bare names.
        self.problem = problem  # The error's name, if a `Folder` is absent.
        self.compared = -1
        # The folders' stat keys, since when they have stood still, and whether they have settled.
        # One tuple, so that another thread never sees half an update.
        self.folders: tuple[tuple[PathKey, ...], int, bool] = ((), 0, False)

    def matches(self, paths: tuple[str, ...], problem: str) -> bool:
        return (self.paths, self.problem) == (paths, problem)

    @property
    def state(self) -> State:
        return "missing" if self.problem else "settled" if self.folders[2] else "racy"

    @cached_property
    def sorted_paths(self) -> list[Path]:
        # As Paths sort, but several times faster.
        in_order = sorted(self.paths, key=lambda path: os.path.normcase(path).split(os.sep))
        return list(map(Path, in_order))


def examine_tree(
    tree: Tree | Folder, always_digest: bool, since: int, known: TreeRecord | None = None
) -> TreeRecord:
    """Return the record of what matches now, walking only if that is needed. Errors are raised."""
    record: TreeRecord | None = latest(tree) or known
    if record is not None:
        stat_keys, _, is_settled = record.folders
        is_trusted = is_settled and not always_digest
        if record.compared > since or (is_trusted and not moved(stat_keys)):
            return record
    return walk_anew(tree, None, record)


def walk_anew(
    tree: Tree | Folder, visit: Visitor | None, record: TreeRecord | None = None
) -> TreeRecord:
    record = record or latest(tree)
    stat_keys, seen_ns, _ = record.folders if record else ((), 0, False)
    moment, began_ns = clock.moment(), clock.steady_ns()
    paths, folder_stats, problem = (
        (*walk(tree, visit), "") if isinstance(tree, Tree) else _list(tree.root, visit)
    )
    if record is None or not record.matches(paths, problem):
        remember(tree, record := TreeRecord(paths, problem))
    found = tuple((path, stat_key_of(st) if st else 0) for path, st in folder_stats)
    if found != stat_keys:
        seen_ns = clock.steady_ns()
    has_stood_still = not problem and began_ns - seen_ns >= SETTLE_NS
    one_for_each_device = {st.st_dev if st else path: path for path, st in folder_stats}.values()
    is_settled = has_stood_still and all(check_at(path) == "stat" for path in one_for_each_device)
    record.folders = (found, seen_ns, is_settled)
    record.compared = moment
    return record


def _list(folder: str, visit: Visitor | None) -> tuple[tuple[str, ...], FolderStats, str]:
    if visit:
        visit(folder, lambda name: (True, False))
    folder_stats = [(folder, stat_if_present(folder))]
    try:
        return tuple(sorted(os.listdir(folder))), folder_stats, ""
    except ABSENT as error:
        return (), folder_stats, io_error_name(error)
