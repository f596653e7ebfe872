"""A writer process against threads, tasks and forked children: ``python stress.py DIR [TICK]``.

Prints, for each kind of reader, how many reads were made and how many were stale.
"""

import asyncio
import contextlib
import functools
import json
import multiprocessing
import os
import sys
import sysconfig
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filecache import cached_by_file, file_signature, read_bytes
from filecache.testing import coarse_clock

cached_by_file = functools.partial(cached_by_file, kernel_events="KERNEL_EVENTS" in os.environ)

WRITES = 1500
forks = multiprocessing.get_context("fork")
file = Path(sys.argv[1], "number")
finished = forks.RawValue("q", 0)  # The last write that has returned.
readers_started = forks.Event()


def encode(number):
    # A read may overlap a write, so the number is there twice and a torn read can be told.
    return b"%08d" % number * 2


def parse(read):
    while (content := read())[:8] != content[8:]:
        pass
    return int(content[:8])


def publish():
    readers_started.wait()
    with file.open("r+b", buffering=0) as writer:
        for number in range(1, WRITES + 1):
            os.pwrite(writer.fileno(), encode(number), 0)
            finished.value = number
            time.sleep(0.002)


opens_itself = cached_by_file(file)(lambda: parse(file.read_bytes))
reads_through_us = cached_by_file()(lambda: parse(lambda: read_bytes(file)))
nested = cached_by_file()(lambda: opens_itself())
by_signature = functools.lru_cache(lambda signature: parse(file.read_bytes))


@cached_by_file(file)
async def awaited():
    number = parse(file.read_bytes)
    await asyncio.sleep(0)
    return number


def keep_reading(kind, load):
    counts = Counter()
    floor = 0
    while floor < WRITES:
        floor = finished.value
        counts.update({f"{kind} stale": int(load() < floor), f"{kind} reads": 1})
        time.sleep(0.0005)
    return counts


async def keep_awaiting():
    counts = Counter()
    floor = 0
    while floor < WRITES:
        floor = finished.value
        counts.update({"tasks stale": int(await awaited() < floor), "tasks reads": 1})
        await asyncio.sleep(0.0005)
    return counts


async def tasks():
    readers_started.set()  # This thread is the last to start.
    return await asyncio.gather(*(keep_awaiting() for _ in range(16)))


def main():
    file.write_bytes(encode(0))
    writer = forks.Process(target=publish)
    loaders = [opens_itself, reads_through_us, nested, opens_itself]
    results = forks.SimpleQueue()
    children = [
        forks.Process(target=lambda f=load: results.put(keep_reading("children", f)))
        for load in loaders
    ]
    writer.start()
    # Without the GIL, a child forked beside running threads can hang on the interpreter's own
    # locks, even in isinstance(). There, test_threads.py covers a fork during a load.
    while children and sysconfig.get_config_var("Py_GIL_DISABLED"):
        children.pop().start()
    with ThreadPoolExecutor(18) as pool:
        threads = [pool.submit(keep_reading, "threads", load) for load in loaders * 4]
        control = pool.submit(
            keep_reading, "control", lambda: by_signature(file_signature(os.stat(file)))
        )
        loop = pool.submit(asyncio.run, tasks())
        for child in children:  # Forked while the threads are in the middle of their loads.
            time.sleep(0.1)
            child.start()
        total = Counter()
        for counts in [*(f.result() for f in [*threads, control]), *loop.result()]:
            total.update(counts)
    for _ in loaders:
        total.update(results.get())
    print(json.dumps(total))


with coarse_clock(float(sys.argv[2])) if sys.argv[2:] else contextlib.nullcontext():
    main()
