"""Edits of files whose hits the accelerator is serving: ``python settled.py DIR``.

Prints how many hits ran no Python, and how many reads were stale through it and through stat alone.
"""

import functools
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

from filecache import Glob, cached_by_file, file_signature, read_text

cached = functools.partial(cached_by_file, kernel_events="KERNEL_EVENTS" in os.environ)
root = Path(sys.argv[1])
files = [root / f"{number:03}.key" for number in range(200)]
for file in files:
    file.write_text("v0")


def loader_of(file):
    return cached()(lambda: read_text(file))


each = [loader_of(file) for file in files]
whole = cached(Glob(root, "*.key"))(lambda: [file.read_text() for file in files])
control = functools.cache(lambda file, signature: file.read_text())
counts = Counter(files=len(files))


def runs_python(load):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    load()
    sys.setprofile(None)
    return "call" in events


for pause in (3, 0, 0, 0, 0):
    for load in (*each, whole):
        load()
    time.sleep(pause)
counts["compiled hits"] = sum(not runs_python(load) for load in each)
for number, (file, load) in enumerate(zip(files, each, strict=True)):
    for text in ("v1", "v2", "v3"):
        file.write_text(text)
        counts["stale"] += sum(load() != text for _ in range(3))
        counts["control stale"] += control(file, file_signature(os.stat(file))) != text
    if number % 20 == 0:
        counts["stale"] += sum(whole()[number] != "v3" for _ in range(3))
print(json.dumps(counts))
