"""How the cost grows with the graph of loaders."""

import gc
import statistics
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from filecache import cached_by_file, read_text

from .timing import Row, settle


def measure(folder: Path) -> Iterator[Row]:
    for count in (100, 1000):
        size = _memory(_files(folder / f"shared-{count}", count))
        yield Row(f"{count:,} keys over one loader of {count:,} files", size / 1e6, "MB")
    sys.setrecursionlimit(10_000)
    for shape, owns_a_file in (("one file", False), ("a file at each level", True)):
        shallow, deep = (_edit(_files(folder / shape, n), owns_a_file) for n in (20, 200))
        yield Row(f"An edit under a chain of 200, with {shape}", deep / shallow, "a chain of 20")


def _files(folder: Path, count: int) -> list[Path]:
    folder.mkdir(exist_ok=True)
    paths = [folder / str(number) for number in range(count)]
    for path in paths:
        path.write_text("x")
    return paths


def _memory(paths: list[Path]) -> int:
    inner = cached_by_file(*paths)(lambda: None)
    outer = cached_by_file(maxsize=None)(lambda key: inner())
    settle(inner), inner()
    gc.collect()
    tracemalloc.start()
    for key in [*range(len(paths))] * 2:
        outer(key)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size


def _edit(paths: list[Path], owns_a_file: bool) -> float:
    @cached_by_file(maxsize=None)
    def level(number: int) -> str:
        text = read_text(paths[number]) if owns_a_file or not number else ""
        return level(number - 1) if number else text

    top, samples = len(paths) - 1, []
    settle(lambda: level(top))
    for number in range(15):
        level(top)
        paths[0].write_text(str(number))
        began = time.perf_counter()
        level(top)
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)
