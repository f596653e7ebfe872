"""Hits with ``kernel_events=True``."""

import os
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from filecache import Glob, Watcher, audit, cached_by_file, clear_all, read_text

from .timing import Call, Row, ratios, stat

UNIT = "os.stat"


def measure(folder: Path, sizes: Iterable[int]) -> Iterator[Row]:
    file = folder / "events.json"
    file.write_text("{}")
    path = str(file)

    def cost(case: str, load: Call) -> Row:
        load()
        assert not [each for each in audit() if each.code == "events-fallback"]
        return Row(case, ratios(lambda: stat(path), {"": lambda: load()})[""], UNIT)

    def listening(*sources: object) -> Call:
        return cached_by_file(*sources, kernel_events=True)(lambda: None)

    yield cost("Hit, 1 file", listening(path))
    for count in sizes:
        root = folder / f"events-{count}"
        for number in range(count):
            (group := root / str(number // 100)).mkdir(parents=True, exist_ok=True)
            (group / f"{number}.json").write_text("{}")
        yield cost(f"Hit, {count:,} files", tree := listening(Glob(root, "**/*.json")))
        if count == 10_000:
            yield Row("The same, just after another file came or went", _noisy(tree, group), UNIT)
        clear_all()

    (large := folder / "events.bin").write_bytes(bytes(500_000_000))
    yield cost("Hit, a 500 MB file just written", listening(large))
    large.unlink()
    keyed = cached_by_file(kernel_events=True)(lambda path: read_text(path))
    yield cost("Hit, a path as the argument", lambda: keyed(path))
    yield cost("Hit, a relative path", listening(os.path.relpath(path)))
    yield cost("`Watcher.changed()`", Watcher(path, kernel_events=True).changed)
    clear_all()


def _noisy(load: Call, folder: Path) -> float:
    """Each call has an event to read."""
    other, name, samples = folder / "other.tmp", str(folder), []
    for number in range(2001):
        other.unlink() if number % 2 else other.touch()
        began = time.perf_counter()
        load()
        middle = time.perf_counter()
        stat(name)
        samples.append((middle - began) / (time.perf_counter() - middle))
    return statistics.median(samples)
