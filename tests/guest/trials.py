"""Every kind of edit, seen through every way of reading. Each says whether it sees "new" yet."""

import asyncio
import contextlib
import os
import sqlite3
import sys
import tempfile
import time
import types
from pathlib import Path

from support import connect

from filecache import Glob, Stamp, Watcher, cached_by_file, list_dir, open_file, read_text


def _rewrite(folder):
    with open(folder.theirs / "file", "r+") as file:
        file.write("new")


def _rename(folder):
    (folder.theirs / "next").write_text("new")
    os.replace(folder.theirs / "next", folder.theirs / "file")


def _restoring_mtime(edit):
    def edit_and_restore(folder):
        st = os.stat(folder.real / "file")
        edit(folder)
        os.utime(folder.real / "file", ns=(st.st_atime_ns, st.st_mtime_ns))

    return edit_and_restore


def _swap_link(folder):
    (folder.real / "next").symlink_to("target")
    os.replace(folder.real / "next", folder.real / "file")


def _commit(folder):
    with connect(folder.real / "file") as db:  # SQLite cannot lock for a write over SMB.
        db.execute("update t set value = 'new'")


def _make_database(path, value):
    with tempfile.TemporaryDirectory() as scratch:
        with connect(made := Path(scratch, "db"), "create table t(value)") as db:
            db.execute("insert into t values (?)", [value])
        path.write_bytes(made.read_bytes())


def _replace_database(folder):
    _make_database(folder.theirs / "next", "new")
    os.replace(folder.theirs / "next", folder.theirs / "file")


CONTENT = {
    "rewrite": _rewrite,
    "restored mtime": _restoring_mtime(_rewrite),
    "rename": _rename,
    "delete": lambda folder: os.unlink(folder.theirs / "file"),
}
DATABASE = {"commit": _commit, "new database": _replace_database}
EDITS = {
    **CONTENT,
    **DATABASE,
    "create": lambda folder: (folder.theirs / "file").write_text("new"),
    "listing": lambda folder: (folder.theirs / "file").write_text("new"),
    "link swap": _swap_link,
}


def _prepare(edit, folder):
    folder.theirs.mkdir()
    if edit == "link swap":
        (folder.real / "first").write_text("old")
        (folder.real / "target").write_text("new")
        (folder.real / "file").symlink_to("first")
    elif edit in DATABASE:
        _make_database(folder.theirs / "file", "old")
    elif edit in CONTENT:
        (folder.theirs / "file").write_text("old")


def attempt(read, path):
    try:
        return read(path)
    except FileNotFoundError:
        return "absent"


def _through_file_object(path):
    with open_file(path) as file:
        return file.read()


def _query(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        return db.execute("select value from t").fetchone()[0]


def _awaited(path, **options):
    @cached_by_file(path, **options)
    async def load():
        return attempt(Path.read_text, path)

    return lambda: asyncio.run(load())


def _watched(source, **options):
    watcher, changes = Watcher(source, **options), []
    return lambda: (changes.extend(watcher.changed()), bool(changes))[1]


_STORED = """
from pathlib import Path
from filecache import cached_by_file

@cached_by_file(lambda path: path, **OPTIONS)
def load(path):
    try:
        return Path(path).read_text()
    except FileNotFoundError:
        return "absent"
"""


def stored(path, store, **options):
    """A site that starts with nothing in memory on each call, as in a new process."""

    def restart_and_load():
        module = sys.modules["restarted"] = types.ModuleType("restarted")
        module.OPTIONS = {"store": store, **options}
        exec(_STORED, vars(module))
        return module.load(str(path))

    return restart_and_load


def _readers(edit, **options):
    """Each takes a path, and gives a function whose answer the edit changes."""

    def cached(read, source=lambda path: [], **more):
        return lambda path: cached_by_file(*source(path), **options, **more)(
            lambda: attempt(read, path)
        )

    def itself(path):
        return [path]

    def siblings(path):
        return Glob(path.parent, "*")

    if edit == "listing":
        readers = {
            "Glob": cached(lambda path: siblings(path).paths()),
            "list_dir": cached(lambda path: list_dir(path.parent)),
            "kernel_events": cached(lambda path: siblings(path).paths(), kernel_events=True),
            "Watcher": lambda path: _watched(siblings(path), **options),
        }
    elif edit in DATABASE:
        readers = {"sqlite3": cached(_query, itself)}
    else:
        readers = {
            "source": cached(Path.read_text, itself),
            "followed": cached(Path.read_text),
            "read_text": cached(read_text),
            "open_file": cached(_through_file_object),
            "nested": lambda path: cached_by_file()(cached(read_text)(path).__call__),
            "async": lambda path: _awaited(path, **options),
            "kernel_events": cached(read_text, kernel_events=True),
            "Watcher": lambda path: _watched(path, **options),
            "store": lambda path: stored(path, tempfile.mkdtemp(), **options),
        }
        if edit in CONTENT:
            readers["Stamp"] = lambda path: Stamp.take(path).changed
    return readers


def try_edits(top, edits=EDITS, *, patience=0, only=None, **options):
    """Return the edits that some reader did not see at once, and those not within *patience*."""
    cells = {}
    for edit in edits:
        for name, make in _readers(edit, **options).items():
            if only is None or name in only:
                # A folder each, so that no reader refreshes the client's caches for another.
                _prepare(edit, folder := top / f"{len(cells)}")
                cells[edit, name] = folder, make
    readers = {cell: make(folder.ours / "file") for cell, (folder, make) in cells.items()}
    for pause in (2.6, 2.6, 0):  # Until each has settled, and had its extra run.
        before = {cell: read() for cell, read in readers.items()}
        time.sleep(pause)

    deadlines = {}
    for cell, read in readers.items():
        assert read() == before[cell]
        EDITS[cell[0]](cells[cell][0])
        if read() == before[cell]:
            deadlines[cell] = time.monotonic() + patience
    late, stuck = set(deadlines), set()
    while deadlines:
        time.sleep(0.1)
        for cell, deadline in deadlines.copy().items():
            is_last_chance = time.monotonic() > deadline
            if readers[cell]() != before[cell]:
                del deadlines[cell]
            elif is_last_chance:
                stuck.add(cell)
                del deadlines[cell]
    print("late:", sorted(late), "\nstuck:", sorted(stuck))
    return {edit for edit, _ in late}, {edit for edit, _ in stuck}
