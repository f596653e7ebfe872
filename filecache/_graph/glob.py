"""A source that stands for a set of files."""

from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any, cast

from .._files.paths import AnyPath, AnyUPath, expand
from .._files.trees import TreeRecord
from .._files.walk import Tree, compile_tree, walk
from .disk import list_tree
from .external import External, external, shown_name
from .recording import active_recording, records_files


class Glob:
    """The regular files below *root* that match *pattern*.

    Dotfiles match like any other, and symlinked folders are followed, each folder once.
    *exclude* takes patterns for files and folders: one without a slash applies at any depth.
    """

    __slots__ = ("_given", "_tree")

    def __init__(
        self, root: AnyPath | AnyUPath, pattern: str, *, exclude: str | Iterable[str] = ()
    ) -> None:
        excluded = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        if not all(isinstance(text, str) for text in (pattern, *excluded)):
            raise TypeError("pattern and exclude take strings, such as '**/*.md'")
        compile_tree(tree := Tree("", pattern, excluded))
        self._tree: Tree | External = (
            folder.glob(tree)
            if (folder := external(root))
            else tree._replace(root=str(PurePath(expand(root))))  # type: ignore[arg-type]
        )
        self._given = (self._tree.root if isinstance(self._tree, Tree) else root, pattern, excluded)

    @records_files
    def paths(self) -> list[Path]:
        """Return the matches, sorted. A loader that calls this comes to depend on them.

        They are ``UPath`` objects if the root is one.
        """
        recording, tree = active_recording(), self._tree
        if not isinstance(tree, Tree):
            return cast(list[Path], cast(Any, tree).paths(recording))
        if recording is None:
            return TreeRecord(walk(tree)[0]).sorted_paths
        return list_tree(recording, tree).sorted_paths.copy()

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {"_tree": self._given}  # The shape that 0.1.0 wrote, in plain types.

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        root, pattern, exclude = self._given = tuple(state[1]["_tree"])
        self._tree = Tree(root, pattern, exclude)
        if external(root):
            Glob.__init__(self, root, pattern, exclude=exclude)

    def __eq__(self, other: object) -> bool:
        return self._given == other._given if isinstance(other, Glob) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._given)

    def __repr__(self) -> str:
        root, pattern, exclude = self._given
        name = shown_name(root)
        return f"Glob({name!r}, {pattern!r}{f', exclude={exclude!r}' if exclude else ''})"
