"""A source that stands for a set of files."""

from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from .._files.paths import AnyPath, expand
from .._files.trees import TreeRecord
from .._files.walk import Tree, compile_tree, walk
from .disk import list_tree
from .recording import active_recording, records_files


class Glob:
    """The regular files below *root* that match *pattern*.

    Dotfiles match like any other, and symlinked folders are followed, each folder once.
    *exclude* takes patterns for files and folders: one without a slash applies at any depth.
    """

    __slots__ = ("_tree",)

    def __init__(self, root: AnyPath, pattern: str, *, exclude: str | Iterable[str] = ()) -> None:
        excluded = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        if not all(isinstance(text, str) for text in (pattern, *excluded)):
            raise TypeError("pattern and exclude take strings, such as '**/*.md'")
        self._tree = Tree(str(PurePath(expand(root))), pattern, excluded)
        compile_tree(self._tree)

    @records_files
    def paths(self) -> list[Path]:
        """Return the matches, sorted. A loader that calls this comes to depend on them."""
        recording = active_recording()
        if recording is None:
            return TreeRecord(walk(self._tree)[0]).sorted_paths
        return list_tree(recording, self._tree).sorted_paths.copy()

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {"_tree": tuple(self._tree)}  # The shape that 0.1.0 wrote, in plain types.

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self._tree = Tree(*state[1]["_tree"])

    def __eq__(self, other: object) -> bool:
        return self._tree == other._tree if isinstance(other, Glob) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._tree)

    def __repr__(self) -> str:
        root, pattern, exclude = self._tree
        return f"Glob({root!r}, {pattern!r}{f', exclude={exclude!r}' if exclude else ''})"
