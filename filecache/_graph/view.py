"""Some sources as one look found them, for a `Watcher` to compare with the next."""

from pathlib import Path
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
        self.deps = deps = recording.so_far()
        deps.own_checker = observer.checker_for(deps)
        observer.prepare(deps)
        self.block = _block_token()
        self.dependencies = {dep.describe()[:2]: dep for dep in deps.dependencies}
        self.successor: dict[None, View] = {}  # Of the threads that bring one, the first tells.
        self.noticed: set[Any] = set()  # Changes that have been seen, and not yet told.

    def is_about(self, sources: Resolved) -> bool:
        return sources == self.sources and self.block is _block_token() and not self.noticed

    def is_directory(self, path: str) -> bool:
        return self.dependencies["file", path].content() == DIRECTORY

    def versions(self) -> dict[str, tuple[object, object]]:
        """Each file's stat key and content, in types that any later release can unpickle."""
        deps = (dep for dep in self.dependencies.values() if [*dep.differences(None)])
        return {dep.describe().name: (tuple(dep.last_stat_keys()), dep.content()) for dep in deps}

    def notice_changes_since(self, versions: dict[str, tuple[object, object]]) -> None:
        by_name = {name: dep for (_, name), dep in self.dependencies.items()}
        for name, dep in by_name.items():
            if versions.get(name, (None, None))[1] is not None and dep.content() is None:
                dep.learn_content()
        for name, (stat_keys, content) in (now := self.versions()).items():
            old_keys, old_content = versions.get(name, (None, None))
            if stat_keys != old_keys or (
                None not in (content, old_content) and content != old_content
            ):
                self.noticed.update(by_name[name].differences(None))
        self.noticed.update(map(Path, versions.keys() - now.keys()))

    def differences(self, earlier: "View") -> set[Any]:
        gone = (dep for name, dep in earlier.dependencies.items() if name not in self.dependencies)
        found = {each for dep in gone for each in dep.differences(None)}
        for name, dep in self.dependencies.items():
            then = earlier.dependencies.get(name)
            if then and then.stat_keys() is None and dep.content() is None:
                dep.learn_content()  # It is old now, but may have changed while racy.
            found.update(news := list(dep.differences(then)))
            if then and not news and dep.content() is None:
                self.dependencies[name] = then  # A frozen file is compared after the thaw.
        return found


def _block_token() -> object:
    block = current_block.get()
    return None if block is None else block.token
