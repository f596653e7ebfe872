"""A tree of JSON files: one loader for each file, under one for the whole `Glob`."""

import functools
import gc
import json
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from filecache import Glob, cached_by_file, clear_all, read_text

from .timing import Call, settle, stat

SIZES = (1_000, 10_000, 100_000)


class TreeRow(NamedTuple):
    """Times are in bare `os.stat` calls for each file."""

    files: int
    cache: str
    first_load: float
    hit: float
    one_edit: float
    parses_per_edit: int
    kilobytes: float  # For each file, the parsed values included.


def document(number: int) -> str:
    """1 KB of JSON."""
    fields = {f"field-{n:02}": f"value-{n:02}-{number:08}" for n in range(30)}
    return json.dumps(fields).ljust(1000)


def uncached(root: Path, parse: Callable[[str], object]) -> Call:
    return lambda: [parse(path.read_text()) for path in sorted(root.glob("**/*.json"))]


def by_mtime(root: Path, parse: Callable[[str], object]) -> Call:
    one = functools.lru_cache(None)(lambda path, mtime: parse(path.read_text()))
    return lambda: [one(path, os.path.getmtime(path)) for path in sorted(root.glob("**/*.json"))]


def ours(root: Path, parse: Callable[[str], object], kernel_events: bool = False) -> Call:
    tree = Glob(root, "**/*.json")
    one = cached_by_file()(lambda path: parse(read_text(path)))
    return cached_by_file(tree, kernel_events=kernel_events)(
        lambda: [one(path) for path in tree.paths()]
    )


CONTENDERS = {
    "no cache": uncached,
    "lru_cache on getmtime": by_mtime,
    "filecache": ours,
    "filecache, kernel_events": functools.partial(ours, kernel_events=True),
}


def measure(folder: Path, sizes: Iterable[int]) -> Iterator[TreeRow]:
    for count in sizes:
        root = folder / f"json-{count}"
        files = [root / f"group-{n // 100}" / f"{n}.json" for n in range(count)]
        for number, file in enumerate(files):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(document(number))
        for name, make in CONTENDERS.items():
            yield TreeRow(count, name, *_costs(root, files, make))


def _costs(
    root: Path, files: list[Path], make: Callable[..., Call]
) -> tuple[float, float, float, int, float]:
    names, rounds, parses = list(map(str, files)), max(3, 70_000 // len(files)), 0

    def parse(text: str) -> object:
        nonlocal parses
        parses += 1
        return json.loads(text)

    def stat_each() -> None:
        for name in names:
            stat(name)

    def in_stats(call: Call, prepare: Call = tuple) -> float:
        samples = []
        for _ in range(rounds):
            prepare()
            before, cost, after = map(_seconds, (stat_each, call, stat_each))
            samples.append(2 * cost / (before + after))
        return statistics.median(samples)

    def start_afresh() -> None:
        nonlocal load
        clear_all()
        load = make(root, parse)
        gc.collect()

    def edit() -> None:
        nonlocal parses
        load()
        parses = 0
        files[len(files) // 2].write_text(document(time.monotonic_ns() % 10**8))

    load = make(root, parse)
    first_load = in_stats(lambda: load(), start_afresh)
    settle(load), load()
    hit, one_edit, parses_per_edit = in_stats(load), in_stats(load, edit), parses

    start_afresh()
    tracemalloc.start()
    value = load()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del value
    return first_load, hit, one_edit, parses_per_edit, size / len(files) / 1000


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
