"""What a hit costs, in each of its shapes."""

import asyncio
import gc
import os
import statistics
import subprocess
import sys
import threading
import time
import timeit
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from filecache import Glob, Watcher, cached_by_file
from filecache._files import freshness

from .alternatives import config
from .timing import Call, Row, ratios, settle, stat


def measure(folder: Path) -> Iterator[Row]:
    file = folder / "settings.json"
    file.write_bytes(config(0))
    yield from _settled(str(file))
    yield from _hashed(str(file))
    for count in (1_000, 10_000):
        yield from _tree(folder / f"tree-{count}", count)
    yield _huge(folder / "huge.bin", str(file))
    yield _memory(folder / "tree-1000")
    yield _decorating(str(file))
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
    in_home = cached_by_file(f"~/{os.path.basename(path)}")(lambda: None)
    calls["Settled hit, a path with `~`"] = lambda: in_home()

    @cached_by_file(path)
    async def awaited() -> None: ...

    async def await_many() -> None:
        for _ in range(1000):
            await awaited()

    watcher = Watcher(path)
    calls["Settled `Watcher.changed()`"] = lambda: watcher.changed()
    with mock.patch.dict(os.environ, HOME=os.path.dirname(path)), asyncio.Runner() as runner:
        calls["Settled hit, async"] = lambda: runner.run(await_many())
        settle(*calls.values())
        costs = ratios(lambda: stat(path), calls)
    costs["Settled hit, async"] /= 1000
    for case, cost in costs.items():
        yield Row(case, cost, "os.stat")


def _decorating(path: str) -> Row:
    def decorate(text: str) -> float:
        space: dict[str, object] = {"cached_by_file": cached_by_file, "path": path}
        return timeit.timeit(partial(exec, compile(text, "sites", "exec"), space), number=1)

    site = "@cached_by_file(path)\ndef load_{0}(name_{1}, strict=False): ...\n"
    texts = ("".join(site.format(n, f"{run}_{n % 20}") for n in range(200)) for run in range(11))
    return Row("Decorating 200 sites", statistics.median(map(decorate, texts)) * 1000, "ms")


def _hashed(path: str) -> Iterator[Row]:
    racy = cached_by_file(path)(lambda: None)
    always = cached_by_file(path, always_digest=True)(lambda: None)
    calls = {"Racy hit, 5 KB": lambda: racy(), "always_digest hit, 5 KB": lambda: always()}
    # The measurement outlasts the window, so hold it open.
    with mock.patch.object(freshness, "SETTLE_NS", 3600 * 10**9):
        costs = ratios(lambda: stat(path), calls)
    for case, cost in costs.items():
        yield Row(case, cost, "os.stat")


def _tree(root: Path, count: int) -> Iterator[Row]:
    files = [root / f"group-{n // 10}" / f"{n}.md" for n in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("skill")
    paths = [str(path) for path in (root, *root.iterdir(), *files)]

    def stat_each() -> None:
        for path in paths:
            stat(path)

    load = cached_by_file(Glob(root, "**/*.md"))(lambda: None)
    settle(load)
    cost = ratios(stat_each, {"": load})[""]
    yield Row(f"Settled Glob, {count:,} files", cost, "os.stat of each file and folder")
    if count == 10_000:
        yield Row("The same, beside one busy thread", _slowdown_beside_a_thread(load), "quiet hits")


def _slowdown_beside_a_thread(load: Call) -> float:
    def seconds() -> float:
        return statistics.median(timeit.repeat(load, number=1, repeat=9))

    def spin() -> None:
        while not is_done:
            pass

    quiet, is_done, busy = seconds(), False, threading.Thread(target=spin)
    busy.start()
    try:
        return seconds() / quiet
    finally:
        is_done = True
        busy.join()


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
    # With bytecode cached, as it is for an installed package.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def seconds(code: str) -> float:
        script = (
            f"from time import perf_counter as now; began = now(); {code}; print(now() - began)"
        )
        return float(subprocess.check_output([sys.executable, "-c", script], env=env))

    for case, code in (
        ("`import filecache` and a `Watcher`", "filecache.Watcher('absent').changed()"),
        ("`import filecache` and a decoration", "filecache.cached_by_file('absent')(lambda: 0)"),
    ):
        pairs = (
            seconds(f"import filecache; {code}") / seconds("import asyncio") for _ in range(21)
        )
        yield Row(case, statistics.median(pairs), "`import asyncio`")
