"""Files that this process, thread or task must not open."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._base.interrupts import try_io
from .paths import AnyPath, expand, real_path, working_directory


class Block:
    """One ``with frozen(...)`` block. Its cache entries last only as long as it does."""

    def __init__(self, paths: frozenset[str]) -> None:
        self.paths = paths
        # Stands for the block in cache keys, which must not keep the block alive.
        self.token = object()
        # If there is one, it is given the site and the key in place of each load.
        self.stand_in: Callable[[Any, Any], Any] | None = None


current_block: ContextVar[Block | None] = ContextVar("filecache.frozen", default=None)
_process_paths: set[str] = set()


@contextlib.contextmanager
def frozen(*paths: AnyPath) -> Iterator[None]:
    """Keep filecache from opening *paths* in this thread or task.

    Inside the ``with`` block, `read_text` and the like raise `RuntimeError` for those files.
    Values cached inside the block and outside it are kept apart.
    """
    outer = current_block.get()
    names = _names_of(paths)
    block = Block(names | outer.paths if outer else names)
    block.stand_in = outer.stand_in if outer else None
    reset = current_block.set(block)
    try:
        yield
    finally:
        current_block.reset(reset)


def freeze_for_good(paths: tuple[AnyPath, ...]) -> None:
    _process_paths.update(_names_of(paths))


def is_frozen(path: AnyPath) -> bool:
    block = current_block.get()
    if block is None and not _process_paths:
        return False
    names = _process_paths.union(block.paths if block else ())
    # Names are resolved now, not when frozen: the file may have been replaced since.
    real = real_path(os.fsdecode(path))
    return any(real == real_path(name) or _same_inode(real, name) for name in names)


def _names_of(paths: tuple[AnyPath, ...]) -> frozenset[str]:
    if any(hasattr(path, "storage_options") and not hasattr(path, "__fspath__") for path in paths):
        raise TypeError("only a file on a local disk can be frozen, and not a remote UPath")
    # Not os.path.abspath: it folds "link/..", which then names another file.
    names = [os.path.join(working_directory(), expand(path)) for path in paths]
    for name in names:
        if os.path.isdir(name):
            raise ValueError(f"{name!r} is a directory: freeze the files in it, one by one")
    return frozenset([*names, *map(real_path, names)])


def _same_inode(path: str, other: str) -> bool:
    return try_io(os.path.samefile, path, other) is True
