"""Threads that edit, read and make noise at once: ``python races.py DIR [TICK]``.

Each reads its own edits at once, while the others race it to the kernel's queue. Prints how many
reads were checked and how many were stale.
"""

import contextlib
import functools
import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filecache import Glob, cached_by_file, clear_all, file_signature, read_bytes
from filecache.testing import coarse_clock

THREADS, ROUNDS = 4, 5300
root = Path(sys.argv[1])
files = [root / f"{number}.number" for number in range(THREADS)]
finished = [0] * THREADS  # Of each file, the last write that has returned.
cached = functools.partial(cached_by_file, kernel_events=True)


def parse(path):
    while (content := read_bytes(path))[:8] != content[8:]:  # It overlapped a write.
        pass
    return int(content[:8])


each = [cached(file)(lambda file=file: parse(file)) for file in files]
inner = cached_by_file()(parse)
whole = cached(Glob(root, "*.number"))(lambda: [inner(file) for file in files])


def work(own):
    counts, file, spare = Counter(), files[own], root / f"{own}.tmp"
    control = functools.lru_cache(1)(lambda signature: parse(file))
    for number in range(1, ROUNDS + 1):
        target = file if number % 5 else spare
        with open(os.open(target, os.O_WRONLY | os.O_CREAT), "wb", buffering=0) as writer:
            writer.write(b"%08d" % number * 2)
        target.replace(file)
        finished[own] = number
        for other in [own, *range(THREADS)] * 3:
            floor = finished[other]
            counts.update(reads=1, stale=int(each[other]() < floor))
        floors = finished.copy()
        counts.update(reads=1, stale=int(any(map(int.__lt__, whole(), floors))))
        counts["control stale"] += control(file_signature(os.stat(file))) < number
        spare.touch(), spare.unlink()
        if number % 500 == 100 * own:
            clear_all()  # Which ends the queue under the others' feet.
    return counts


sys.setswitchinterval(1e-5)
with coarse_clock(float(sys.argv[2])) if sys.argv[2:] else contextlib.nullcontext():
    for path in files:
        path.write_bytes(b"0" * 16)
    with ThreadPoolExecutor(THREADS) as pool:
        total = Counter()
        for result in pool.map(work, range(THREADS)):
            total.update(result)
print(json.dumps(total))
