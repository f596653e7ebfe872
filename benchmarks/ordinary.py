"""Ordinary loaders, with nothing declared: how many each cache gets right, and what a hit costs."""

import configparser
import contextlib
import functools
import json
import os
import sqlite3
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

from filecache import cached_by_file
from filecache.testing import coarse_clock

from .alternatives import TICK
from .timing import Call, apart, ratios, settle, stat

Loader = Callable[[str], object]


def plain(path: str) -> object:
    with open(path) as file:
        return json.load(file)["key"]


def included(path: str) -> object:
    name = json.loads(Path(path).read_text())["include"]
    return Path(path).with_name(name).read_text()


def optional(path: str) -> object:
    local = Path(path).with_name("local.txt")
    return local.read_text() if local.exists() else Path(path).read_text()


def layered(path: str) -> object:
    parser = configparser.ConfigParser()
    parser.read(Path(path).with_name(name) for name in ("base.ini", "local.ini"))
    return parser["server"]["port"]


def listed(path: str) -> object:
    return sorted(each.read_text() for each in Path(path).parent.glob("*.part"))


def by_variable(path: str) -> object:
    return Path(path).with_name(os.environ["BENCHMARK_PROFILE"]).read_text()


def pooled(path: str) -> object:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(Path(path).with_name("other.txt").read_text).result()


def queried(path: str) -> object:
    with contextlib.closing(sqlite3.connect(Path(path).with_name("app.db"))) as database:
        return database.execute("pragma user_version").fetchone()


def _commit(folder: Path, version: int) -> None:
    with contextlib.closing(sqlite3.connect(folder / "app.db")) as database:
        database.execute(f"pragma user_version = {version}")


def _write(name: str, text: str) -> Callable[[Path], object]:
    return lambda folder: (folder / name).write_text(text)


FILES = {
    "main.json": '{"key": "old", "include": "other.txt"}',
    "other.txt": "old",
    "base.ini": "[server]\nport = 80",
    "a.part": "old",
}
EDITS: dict[Loader, Callable[[Path], object]] = {
    plain: _write("main.json", FILES["main.json"].replace("old", "new")),
    included: _write("other.txt", "new"),
    optional: _write("local.txt", "new"),
    layered: _write("local.ini", "[server]\nport = 81"),
    listed: _write("b.part", "new"),
    by_variable: lambda folder: os.environ.update(BENCHMARK_PROFILE="base.ini"),
    pooled: _write("other.txt", "new"),
    queried: lambda folder: _commit(folder, 2),
}


def by_mtime(loader: Loader) -> Loader:
    cached = functools.lru_cache(lambda path, mtime: loader(path))
    return lambda path: cached(path, os.path.getmtime(path))


def measure(name: str, scratch: Path) -> tuple[int, float]:
    """Return a cache's right answers, and its median hit in bare `os.stat` calls."""
    warnings.simplefilter("ignore")  # cash warns of each loader that it takes to be impure.
    decorate = CACHES[name](scratch)
    right = sum(_is_right(decorate(loader), loader, scratch) for loader in EDITS)
    path = _fill(scratch)
    calls: dict[str, Call] = {
        loader.__name__: functools.partial(decorate(loader), path) for loader in EDITS
    }
    settle(*calls.values())
    return right, statistics.median(ratios(lambda: stat(path), calls).values())


CACHES = {
    "filecache": lambda scratch: cached_by_file(),
    "cash": lambda scratch: import_module("cash").Cash(cache_dir=str(scratch / "cash")).cache,
    "joblib.Memory": lambda scratch: import_module("joblib").Memory(scratch, verbose=0).cache,
    "lru_cache on getmtime": lambda scratch: by_mtime,
}


def rows(scratch: Path) -> Iterator[tuple[str, int, float]]:
    for name in CACHES:
        yield name, *apart(measure, name, scratch)


def _fill(scratch: Path) -> str:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for name, text in FILES.items():
        (folder / name).write_text(text)
    _commit(folder, 1)
    os.environ["BENCHMARK_PROFILE"] = "other.txt"
    return str(folder / "main.json")


def _is_right(cached: Loader, loader: Loader, scratch: Path) -> bool:
    with coarse_clock(TICK):
        cached(path := _fill(scratch)), cached(path)
        EDITS[loader](Path(path).parent)
        return cached(path) == loader(path)
