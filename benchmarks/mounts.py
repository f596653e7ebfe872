"""What a hit costs on FUSE, and what settling and reading beside threads cost. It needs bindfs."""

import os
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from filecache import Glob, cached_by_file

from .timing import Row, ratios, settle, stat


def measure(folder: Path) -> Iterator[Row]:
    yield _settling(folder / "fresh")
    yield _beside_a_thread(folder / "racy")
    if shutil.which("bindfs") and os.geteuid() == 0:
        yield from _on_fuse(folder / "back", folder / "front")


def _settling(root: Path) -> Row:
    root.mkdir()
    for number in range(2000):
        (root / str(number)).write_bytes(b"x" * 1000)
    load = cached_by_file(Glob(root, "*"))(lambda: None)
    load()
    seconds = []
    for pause in (0, 2.6):
        time.sleep(pause)
        began = time.perf_counter()
        load()
        seconds.append(time.perf_counter() - began)
    return Row("The hit that settles 2,000 fresh files", seconds[1] / seconds[0], "a racy hit")


def _beside_a_thread(file: Path) -> Row:
    file.write_bytes(b"x" * 5000)
    load, path = cached_by_file(file, always_digest=True)(lambda: None), str(file)
    (thread := threading.Thread(target=(done := threading.Event()).wait)).start()
    cost = ratios(lambda: stat(path), {"": lambda: load()})[""]
    done.set()
    thread.join()
    return Row("A hit that compares 5 KB, in a process with threads", cost, "os.stat")


def _on_fuse(back: Path, front: Path) -> Iterator[Row]:
    back.mkdir()
    front.mkdir()
    sizes = {"5 KB": 5000, "50 MB": 50_000_000}
    for name, size in sizes.items():
        (back / name).write_bytes(b"x" * size)
    subprocess.run(["bindfs", back, front], check=True)
    try:
        calls = {name: cached_by_file(front / name)(lambda: None) for name in sizes}
        settle(*calls.values())
        local = str(back / "5 KB")
        for name, cost in ratios(lambda: stat(local), dict(calls)).items():
            yield Row(f"Settled hit on FUSE, {name}", cost, "os.stat on the local disk")
    finally:
        subprocess.run(["umount", "--lazy", front], check=True)
