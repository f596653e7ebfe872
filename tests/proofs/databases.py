"""Two processes write rows beside cached readers: ``python databases.py DIR JOURNAL_MODE [naive]``.

With ``naive``, the readers also open and close the file, as a hand-written cache would. That is
the control: it must cost the writers their locks.
"""

import fcntl
import json
import multiprocessing
import os
import sqlite3
import struct
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from filecache import Glob, Stamp, cached_by_file, file_cache_version, read_bytes
from filecache.testing import coarse_clock

ROWS = 1000  # For each of two threads in each of two processes.
folder, mode, naive = Path(sys.argv[1]), sys.argv[2], sys.argv[3:] == ["naive"]
database, alias = folder / "app.db", folder / "links/alias"


connections = {}


def connect():
    """One for each thread, closed only at the end. In SQLite 3.40, closing a connection can itself
    drop a lock that another thread is just taking."""
    if (thread := threading.get_ident()) not in connections:
        db = sqlite3.connect(database, timeout=120, isolation_level=None, check_same_thread=False)
        db.execute("pragma synchronous=off")
        connections[thread] = db
    return connections[thread]


def disconnect():
    while connections:
        connections.popitem()[1].close()


@cached_by_file(database)
def newest(writer):
    return (
        connect().execute("select max(n) from t where writer = ?", [writer]).fetchall()[0][0] or 0
    )


everything = cached_by_file(Glob(folder, "app.db*"))(lambda: None)
LOOKS = [
    everything,
    lambda: read_bytes(alias),
    lambda: Stamp.take(alias, Glob(folder, "*-shm")),
    lambda: file_cache_version(database),
    *[alias.read_bytes] * naive,
]


def holds_write_lock(probe):
    """Ask about the byte that SQLite locks for a write transaction."""
    question = struct.pack("hhqqi0q", fcntl.F_WRLCK, 0, 0x40000001 + (mode == "wal"), 1, 0)
    return struct.unpack("hhqqi0q", fcntl.fcntl(probe, 36, question))[0] != fcntl.F_UNLCK


def write_rows(writer, committed, probe):
    counts, db = Counter(), connect()
    for n in range(1, ROWS + 1):
        db.execute("begin immediate")
        db.execute("insert into t values (?, ?)", [writer, n])
        counts["lost locks"] += not holds_write_lock(probe)
        if naive and counts["lost locks"]:
            db.execute("rollback")
            break
        db.execute("commit")
        committed[writer] = n
        time.sleep(0.001)  # Leaves the readers a share of the machine.
    return counts


def keep_reading(committed, done):
    counts = Counter()
    while not done.wait(0.002):
        for writer, floor in committed.copy().items():
            counts.update({"stale": int(newest(writer) < floor), "reads": 1})
        for look in LOOKS:
            look()
    return counts


def process(name):
    committed, done = {}, threading.Event()
    probe = os.open(database, os.O_RDONLY)  # Never closed, which would drop the locks.
    with coarse_clock(), ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(keep_reading, committed, done) for _ in range(2)]
        writers = [pool.submit(write_rows, f"{name}{n}", committed, probe) for n in range(2)]
        try:
            counts = sum((writer.result() for writer in writers), Counter())
        finally:
            done.set()
        counts = sum((reader.result() for reader in readers), counts)
    disconnect()
    return counts


if __name__ == "__main__":
    connect().executescript(f"pragma journal_mode={mode}; create table t(writer, n)")
    disconnect()
    alias.parent.mkdir()
    os.link(database, alias)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        total = sum(pool.map(process, "a" if naive else "ab"), Counter())
    (rows,) = connect().execute("select count(*) from t").fetchone()
    (integrity,) = connect().execute("pragma integrity_check").fetchone()
    disconnect()
    print(json.dumps({"stale": 0, "lost locks": 0, **total, "rows": rows, "integrity": integrity}))
