"""What a hit costs, in each of its shapes."""

import gc
import hashlib
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from filecache import Glob, Watcher, cached_by_file
from filecache._files import freshness

from .alternatives import config
from .timing import Row, ratios, settle


def measure(folder: Path) -> Iterator[Row]:
    file = folder / "settings.json"
    file.write_bytes(config(0))
    yield from _settled(str(file))
    yield from _hashed(str(file))
    for count in (1_000, 10_000):
        yield _tree(folder / f"tree-{count}", count)
    yield _huge(folder / "huge.bin", str(file))
    yield _memory(folder / "tree-1000")
    yield from _import_time()


def _settled(path: str) -> Iterator[Row]:
    class Store:
        def __init__(self) -> None:
            self.path = path

        @cached_by_file(path)
        def fixed(self) -> None: ...

        @cached_by_file(lambda self: self.path)
        def chosen(self) -> None: ...

    store, as_path = Store(), Path(path)
    fixed = cached_by_file(path)(lambda: None)
    chosen = cached_by_file(lambda path: path)(lambda path: None)
    calls = {
        "Settled hit, fixed path": lambda: fixed(),
        "Settled hit, method": lambda: store.fixed(),
        "Settled hit, callable source": lambda: chosen(path),
        "Settled hit, callable source giving a Path": lambda: chosen(as_path),
        "Settled hit, method with a callable source": lambda: store.chosen(),
    }
    watcher = Watcher(path)
    calls["Settled `Watcher.changed()`"] = lambda: watcher.changed()
    settle(*calls.values())
    for case, cost in ratios(lambda: os.stat(path), calls).items():
        yield Row(case, cost, "os.stat")


def _hashed(path: str) -> Iterator[Row]:
    def plain() -> str:
        with open(path, "rb") as file:
            return hashlib.blake2b(file.read()).hexdigest()

    racy = cached_by_file(path)(lambda: None)
    always = cached_by_file(path, always_digest=True)(lambda: None)
    calls = {"Racy hit, 5 KB": lambda: racy(), "always_digest hit, 5 KB": lambda: always()}
    # The measurement outlasts the window, so hold it open.
    with mock.patch.object(freshness, "SETTLE_NS", 3600 * 10**9):
        costs = ratios(plain, calls)
    for case, cost in costs.items():
        yield Row(case, cost, "open, read, blake2b")


def _tree(root: Path, count: int) -> Row:
    files = [root / f"group-{n // 10}" / f"{n}.md" for n in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("skill")
    paths = [str(path) for path in (root, *root.iterdir(), *files)]

    def stat_each() -> None:
        for path in paths:
            os.stat(path)

    load = cached_by_file(Glob(root, "**/*.md"))(lambda: None)
    settle(load)
    cost = ratios(stat_each, {"": load})[""]
    return Row(f"Settled Glob, {count:,} files", cost, "os.stat of each file and folder")


def _huge(file: Path, small_path: str) -> Row:
    with file.open("wb") as sparse:
        sparse.truncate(1 << 30)
    time.sleep(2.1)
    huge, small = (cached_by_file(path)(lambda: None) for path in (file, small_path))
    settle(huge, small)
    return Row("Settled hit, 1 GB file", ratios(small, {"": huge})[""], "a 5 KB file's hit")


def _memory(root: Path) -> Row:
    paths = [str(path) for path in root.rglob("*.md")]
    load = cached_by_file(lambda path: path, maxsize=None)(lambda path: None)
    gc.collect()
    tracemalloc.start()
    settle(lambda: [load(path) for path in paths])
    gc.collect()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return Row("Memory per single-file entry", size / len(paths) / 1000, "KB")


def _import_time() -> Iterator[Row]:
    script = (
        "from time import perf_counter as now; a = now(); import wrapt; b = now(); "
        "import filecache; print(b - a, now() - b)"
    )
    # With bytecode cached, as it is for an installed package.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    runs = [subprocess.check_output([sys.executable, "-c", script], env=env) for _ in range(21)]
    theirs, ours = zip(*(map(float, run.split()) for run in runs), strict=True)
    yield Row("`import wrapt`, with the asyncio it loads", statistics.median(theirs) * 1000, "ms")
    yield Row("`import filecache`, on top of that", statistics.median(ours) * 1000, "ms")
