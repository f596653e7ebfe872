"""The usual ways to cache a file: what a hit costs, and how often it is stale."""

import contextlib
import functools
import hashlib
import json
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cachebox
import cachetools
from fastcore.xtras import flexicache, mtime_policy

from filecache import cached_by_file
from filecache.testing import coarse_clock

from .timing import Call, apart, ratios, settle, stat
from .watchers import by_watchdog, by_watchfiles

REWRITES = 2000
TICK = 0.004  # A Linux kernel at 250 Hz. Many file systems are far coarser.
OURS = ("filecache", "kernel_events")
WATCHERS = {"cleared by watchdog": by_watchdog, "cleared by watchfiles": by_watchfiles}


class Result(NamedTuple):
    cost: float  # In bare os.stat calls.
    stale: float  # From 0 to 1.


def config(number: int) -> bytes:
    """About 5 KB of JSON, the same size for every number."""
    routes = {f"route-{n:03}": {"host": "localhost", "port": 8000 + n} for n in range(100)}
    return json.dumps({"key": f"sk-{number:08}", "routes": routes}).encode()


def contenders(path: str) -> dict[str, Call]:
    def parse(_version: object = None) -> object:
        with open(path, "rb") as file:
            return json.load(file)

    def signature() -> tuple[int, ...]:
        st = os.stat(path)  # Not the builtin: the coarse clock must reach it.
        return st.st_mtime_ns, st.st_size, st.st_ino, st.st_ctime_ns

    def digest() -> bytes:
        with open(path, "rb") as file:
            return hashlib.blake2b(file.read()).digest()

    by_mtime = functools.lru_cache(parse)
    by_digest = functools.lru_cache(parse)
    tools = cachetools.cached(cachetools.LRUCache(128), lock=threading.Lock())(parse)
    box = cachebox.cached(cachebox.LRUCache(128))(parse)
    flexi = flexicache(mtime_policy(path))(parse)
    ours = cached_by_file(path)(lambda: parse())
    listening = cached_by_file(path, kernel_events=True)(lambda: parse())
    # Each is one lambda deep, like the baseline.
    return {
        "no cache": lambda: parse(),
        "hash on every call": lambda: by_digest(digest()),
        "lru_cache on getmtime": lambda: by_mtime(os.path.getmtime(path)),
        "cachebox on stat": lambda: box(signature()),
        "cachetools on stat, locked": lambda: tools(signature()),
        "flexicache mtime_policy": lambda: flexi(),
        OURS[0]: lambda: ours(),
        OURS[1]: lambda: listening(),
    }


def compare(folder: Path) -> dict[str, Result]:
    file = folder / "config.json"
    file.write_bytes(config(0))
    path = str(file)
    calls = contenders(path)
    with contextlib.ExitStack() as stack:
        for name, watch in WATCHERS.items():
            cached = stack.enter_context(watch(path, calls["no cache"]))
            calls[name] = lambda cached=cached: cached()
        settle(*calls.values())
        costs = ratios(lambda: stat(path), calls)
    results = {
        name: Result(costs[name], _stale_share(file, partial(_start, name))) for name in calls
    }
    return results | {"cash": apart(_of_cash, file)}


@contextlib.contextmanager
def _start(name: str, path: str) -> Iterator[Call]:
    calls = contenders(path)
    watched = name in WATCHERS and WATCHERS[name](path, calls["no cache"])
    with watched or contextlib.nullcontext(calls[name]) as call:
        yield call


def _read(path: str) -> object:
    with open(path, "rb") as file:
        return json.load(file)


def _of_cash(file: Path) -> Result:
    import cash

    warnings.simplefilter("ignore")
    call = partial(cash.Cash(cache_dir=str(file.with_name("cash"))).cache(_read), str(file))
    settle(call)
    cost = ratios(partial(stat, str(file)), {"": call})[""]
    return Result(cost, _stale_share(file, lambda path: contextlib.nullcontext(call)))


def _stale_share(file: Path, start: Callable[[str], Any]) -> float:
    versions = [config(number) for number in range(REWRITES)]
    stale = 0
    with coarse_clock(TICK), file.open("r+b", buffering=0) as writer, start(str(file)) as call:
        for number, content in enumerate(versions):
            writer.seek(0)
            writer.write(content)
            stale += call()["key"] != f"sk-{number:08}"
    return stale / REWRITES
