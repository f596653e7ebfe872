"""Large files: what a hit costs on a later version, and how long the event loop is held up."""

import asyncio
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from filecache import cached_by_file

from .timing import Row, ratios, stat

SIZE = 100_000_000


def measure(folder: Path) -> Iterator[Row]:
    file = folder / "model.bin"
    path = str(file)
    load = cached_by_file(path)(lambda: None)
    for version in ("first", "second"):
        file.write_bytes(os.urandom(1000) * (SIZE // 1000))
        time.sleep(3)
        load()
        # The measurement ends well within the 2.5 s for which a fresh file would be hashed.
        cost = ratios(lambda: stat(path), {"": lambda: load()})[""]
        yield Row(f"Hit on the {version} version of a 100 MB file, 3 s old", cost, "os.stat")

    file.write_bytes(os.urandom(1000) * (SIZE // 1000))
    start = time.perf_counter()
    with file.open("rb") as opened:
        hashlib.file_digest(opened, "sha256")
    one_hash = time.perf_counter() - start
    total, stall = asyncio.run(_crowd(path))
    case = "100 async callers on a fresh 100 MB file"
    yield Row(f"{case}: longest stall of the loop", stall / one_hash, "one hash of it")
    yield Row(f"{case}: until all are served", total / one_hash, "one hash of it")


async def _crowd(path: str) -> tuple[float, float]:
    @cached_by_file(path)
    async def load() -> None: ...

    start = last = time.perf_counter()
    callers, stall = asyncio.gather(*(load() for _ in range(100))), 0.0
    while not callers.done():
        await asyncio.sleep(0.001)
        stall, last = max(stall, time.perf_counter() - last), time.perf_counter()
    return last - start, stall
