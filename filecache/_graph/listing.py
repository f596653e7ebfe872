"""The dependency on a listing."""

import os
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Self

from .._base.interrupts import try_io
from .._files.freshness import PathKey
from .._files.trees import TreeRecord, examine_tree
from .._files.walk import Folder, Tree
from .dependency import Dependency, Description, Reason


class ListingDependency(Dependency):
    """Which files match a `Glob`, or which names a folder has."""

    def __init__(
        self, tree: Tree | Folder, record: TreeRecord, always_digest: bool, is_exact: bool
    ) -> None:
        self.tree, self.record = tree, record
        self.always_digest, self.is_exact = always_digest, is_exact

    def identity(self) -> Hashable:
        return self.tree, self.record, self.always_digest

    def change(self, since: int) -> Reason | None:
        then = self.record
        now = try_io(examine_tree, self.tree, self.always_digest, since, then)
        if isinstance(now, Exception):
            return Reason("changed", str(self.tree))
        if now is not then and not now.matches(then.paths, then.problem):
            self._keep_alive = now  # So that the reload need not walk again.
            folder = self.tree.root if isinstance(self.tree, Folder) else ""
            reason = first_difference(then.paths, now.paths, partial(os.path.join, folder))
            return reason or Reason("removed" if now.problem else "added", str(self.tree))
        self.record = now
        return None

    def stat_keys(self) -> Sequence[PathKey] | None:
        folder_stats, _, is_settled = self.record.folders
        return folder_stats if is_settled and not self.always_digest else None

    def last_stat_keys(self) -> Sequence[PathKey]:
        return self.record.folders[0]

    def content(self) -> object:
        return self.record.paths, self.record.problem

    def differences(self, earlier: Self | None) -> tuple[()]:
        return ()  # The dependencies of its files tell.

    def describe(self) -> Description:
        root, check = self.tree.root, "content" if self.always_digest else "stat"
        if isinstance(self.tree, Folder):
            return Description("folder", root, self.record.state, root, check)
        return Description("glob", str(self.tree), None, root, check)


def first_difference(
    then: Collection[str], now: Collection[str], name_of: Callable[[str], str]
) -> Reason | None:
    if added := set(now).difference(then):
        return Reason("added", name_of(min(added)))
    if removed := set(then).difference(now):
        return Reason("removed", name_of(min(removed)))
    return None
