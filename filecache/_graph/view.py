"""Some sources as one look found them, for a `Watcher` to compare with the next."""

from typing import Any

from .._files.content import DIRECTORY
from .._files.frozen import current_block
from .._files.walk import Tree
from .disk import add_file, list_tree
from .observer import Observer
from .recording import Recording
from .sources import Resolved


class View:
    def __init__(self, sources: Resolved, observer: Observer, since: int) -> None:
        recording = Recording(observer)
        for source in sources:
            if isinstance(source, str):
                add_file(recording, observer.files([source], since)[0])
            elif isinstance(source, Tree):
                list_tree(recording, source)  # It raises: files that cannot be listed are not gone.
            else:
                source.declare(recording, since)
        self.sources, self.warnings = sources, recording.warnings
        self.basis = basis = recording.so_far()
        basis.own_guard = observer.guard_for(basis)
        observer.prepare(basis)
        self.block = _block_token()
        self.edges = {edge.describe()[:2]: edge for edge in basis.edges}
        self.successor: dict[None, View] = {}  # Of the threads that bring one, the first tells.
        self.noticed: set[Any] = set()  # Changes that have been seen, and not yet told.

    def is_about(self, sources: Resolved) -> bool:
        return sources == self.sources and self.block is _block_token() and not self.noticed

    def is_directory(self, path: str) -> bool:
        return self.edges["file", path].content() == DIRECTORY

    def differences(self, earlier: "View") -> set[Any]:
        gone = (edge for name, edge in earlier.edges.items() if name not in self.edges)
        found = {each for edge in gone for each in edge.differences(None)}
        for name, edge in self.edges.items():
            then = earlier.edges.get(name)
            if then and then.marks() is None and edge.content() is None:
                edge.learn_content()  # It looks old now, but may have changed while it was racy.
            found.update(news := list(edge.differences(then)))
            if then and not news and edge.content() is None:
                self.edges[name] = then  # As for a frozen file, to be compared after the thaw.
        return found


def _block_token() -> object:
    block = current_block.get()
    return None if block is None else block.token
