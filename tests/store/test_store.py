"""``store=``: what a new process finds, and what it must not."""

import asyncio
import gc
import logging
import os
import shutil
import threading
import time
from collections import UserDict
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from store.programs import causes, entries
from support import HOME, PATIENCE, connect, hidden_edit, reader, runs_trio, wait_until, write

from filecache import cached_by_file, clear_all, frozen, list_sites

READS = """
    @cached_by_file(store=STORE)
    def load():
        runs.append(1)
        return read_text("data")
"""
OPENS = READS.replace("(store", '("data", store').replace(
    'read_text("data")', 'Path("data").read_text()'
)
KEYED = """
    @cached_by_file(store=STORE, maxsize=3)
    def load(key):
        runs.append(1)
        return key, read_text("data")
"""
NESTED = """
    @cached_by_file()
    def inner(path):
        runs.append(1)
        return read_text(path)

    @cached_by_file(store=STORE)
    def load():
        runs.append(1)
        return inner("data")
"""
SHAPES = {
    "read": (READS, ()),
    "declared": (OPENS, ()),
    "nested": (NESTED, ()),
    "nested, both stored": (NESTED.replace("file()", "file(store=STORE)"), ()),
    "inner picks its file": (NESTED.replace("file()", "file(lambda path: f'./{path}')"), ()),
    "inner has a key": (NESTED.replace("file()", "file(key=lambda path: path.upper())"), ()),
    "kernel events": (READS.replace("STORE", "STORE, kernel_events=True"), ()),
    "path argument": (
        READS.replace("load()", "load(path)").replace('"data"', "path"),
        (Path("data"),),
    ),
    "lambda path: path": (
        OPENS.replace('"data", s', "lambda path: path, s").replace("load()", "load(path)"),
        ("data",),
    ),
    "glob": (OPENS.replace('"data", s', 'Glob(".", "dat*"), s'), ()),
    "home": (READS.replace('"data"', '"~/data"'), ()),
    "lambda": (
        "load = cached_by_file(store=STORE)(lambda: runs.append(1) or read_text('data'))",
        (),
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("in_a_mapping", [False, True])
def test_a_new_process_reuses_it_until_an_edit_in_the_same_tick(
    program, monkeypatch, caplog, shape, in_a_mapping
):
    monkeypatch.setenv(HOME, os.getcwd())
    source, args = SHAPES[shape]
    program.store = {} if in_a_mapping else program.store
    assert program.call(source, *args)[0] == "old"
    assert program.call(source, *args) == ("old", 0)
    hidden_edit("data", "new")
    assert program.call(source, *args)[0] == "new"
    assert program.call(source, *args) == ("new", 0)
    assert not caplog.records


@pytest.mark.parametrize("shape", SHAPES)
def test_what_came_from_the_store_still_follows_its_files(program, monkeypatch, shape):
    monkeypatch.setenv(HOME, os.getcwd())
    source, args = SHAPES[shape]
    program.call(source, *args)
    app = program.start(source)
    assert app.load(*args) is app.load(*args)
    assert app.load.cache_info()[:2] == (2, 0)
    hidden_edit("data", "new")
    assert app.load(*args) == "new"


def test_an_edit_in_the_same_tick_is_seen_however_much_later(program, clock):
    program.call(READS)
    hidden_edit("data", "new")
    clock.advance(3600)
    assert program.call(READS) == ("new", 1)


class Outside(UserDict):
    """Stands for another process, whose doings are no part of the program."""

    def __reduce__(self):
        return Outside, ()


def test_a_b_a_within_a_load_ends_when_the_file_settles(program, clock):
    source = """
        @cached_by_file("data", store=STORE)
        def load():
            Path("data").write_text(B.pop("text", "old"))
            text = Path("data").read_text()
            Path("data").write_text("old")
            return text
    """
    assert program.call(source, B=Outside(text="bad"))[0] == "bad"
    app = program.start(source, B=Outside())
    assert app.load() == "bad"
    clock.advance(3)
    assert app.load() == "old"


def test_a_settled_file_is_checked_by_stat_alone(program, clock, io_calls):
    write("data", "x" * 2_000_000)
    source = OPENS.replace('"data"', repr(os.path.abspath("data")))
    clock.advance(3)
    program.call(source)
    io_calls.clear()
    assert program.call(source)[1] == 0
    assert io_calls["open"] == 1  # The entry.


@pytest.mark.by_stat
def test_a_racy_file_settles_over_several_processes(program, clock, monkeypatch):
    write("data", "old".ljust(2**21))  # A small one is quicker to hash than to save again.
    source = READS.replace('read_text("data")', 'read_text("data")[:3]')
    program.call(source)
    clock.advance(3)
    assert program.call(source) == ("old", 0)
    app = program.start(source)
    with monkeypatch.context() as patch:
        patch.delattr(os, "read")
        assert app.load() == "old"
    write("data", "new")
    assert program.call(source) == ("new", 1)


def test_on_another_machine_content_decides(program, clock, monkeypatch):
    clock.settle(other := reader("data"), other)
    program.call(READS)
    clock.advance(3)
    program.call(READS)
    before = os.stat("data")
    write("data", "new")
    real = os.stat
    monkeypatch.setattr(os, "stat", lambda p, **k: before if p == "data" else real(p, **k))
    assert program.call(READS) == ("old", 0)  # The control: here, the signature is trusted.
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(nodename="other"), raising=False)
    assert program.call(READS) == ("new", 1)


def test_a_copy_with_the_same_content_will_do(program, tmp_path, monkeypatch):
    program.call(READS)
    monkeypatch.chdir(write(tmp_path / "checkout/data", "old").parent)
    assert program.call(READS) == ("old", 0)


def test_listings_and_absent_files(program):
    source = """
        @cached_by_file("local", store=STORE)
        def load():
            runs.append(1)
            return len(Glob("tree", "**/*.md").paths()), list_dir("names"), os.path.exists("local")
    """
    os.mkdir("names")
    for change, expected in [
        (tuple, (0, [], False)),
        (lambda: write("tree/a/b.md", ""), (1, [], False)),
        (lambda: os.mkdir("names/n"), (1, ["n"], False)),
        (lambda: write("local", ""), (1, ["n"], True)),
        (lambda: os.unlink("tree/a/b.md"), (0, ["n"], True)),
    ]:
        change()
        assert program.call(source) == (expected, 1)
        assert program.call(source) == (expected, 0)


def test_a_commit_that_is_still_in_the_log(program, clock):
    source = """
        import contextlib, sqlite3
        @cached_by_file("db", store=STORE)
        def load():
            runs.append(1)
            with contextlib.closing(sqlite3.connect("db")) as db:
                return db.execute("select count(*) from t").fetchone()[0]
    """
    with connect("db", "pragma journal_mode=wal; create table t(x)") as db:
        for count in range(3):
            clock.advance(3)
            assert program.call(source) == (count, 1)
            clock.advance(3)
            assert program.call(source) == (count, 0)
            db.execute("insert into t values (1)")


@pytest.mark.parametrize("ask", ["os.getenv", "os.environ.get"])
def test_an_answer_is_asked_again_and_saved_only_as_a_digest(program, monkeypatch, ask):
    source = READS.replace('read_text("data")', f'len(depends_on_value({ask}, "KEY", ""))')
    for value, runs in [("hunter2", 1), ("hunter2", 0), ("swordfish", 1)]:
        monkeypatch.setenv("KEY", value)
        assert program.call(source) == (len(value), runs)
        assert value.encode() not in entries(program.store)[0].read_bytes()
    app = program.start(source)
    app.load()
    monkeypatch.delenv("KEY")
    assert app.load() == 0


@pytest.mark.parametrize("ask", ['SETTINGS.get, "mode"', 'getitem, SETTINGS, "mode"'])
def test_a_global_dict_is_asked_itself_and_not_saved(program, ask):
    source = READS.replace('read_text("data")', f'read_text("data") and depends_on_value({ask})')
    source += '    from operator import getitem; SETTINGS = {"mode": "a", "password": "hunter2"}'
    program.call(source)
    assert b"hunter2" not in entries(program.store)[0].read_bytes()
    app = program.start(source)
    assert (app.load(), app.runs) == ("a", [])
    app.SETTINGS["mode"] = "b"
    assert app.load() == "b"


def test_keys_keep_their_types(program):
    keys = [1, True, 1.0, "1", b"1", (1,), [1], {1}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, None, int]
    source = KEYED.replace("maxsize=3", "maxsize=None")
    for runs in (1, 0):
        for key in keys:
            (found, _), count = program.call(source, key)
            assert (repr(found), count) == (repr(key), runs)


@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("how", ["cache_clear", "cache_invalidate"])
def test_clearing_reaches_the_store(program, clock, how, inner):
    program.call(NESTED)
    app = program.start(NESTED)
    app.load()
    loader, args = (app.inner, ["data"]) if inner else (app.load, [])
    if how == "cache_invalidate":
        assert loader.cache_invalidate(*args) is not inner
    else:
        loader.cache_clear()
    assert inner or not entries(program.store)
    app.load()
    assert len(app.runs) == 2


def test_clear_all_leaves_the_store(program):
    app = program.start(NESTED)
    value, stored = app.load(), entries(program.store)
    clear_all()
    assert (app.load.cache_info().currsize, entries(program.store)) == (0, stored)
    assert program.call(NESTED) == (value, 0)


LOGS_IN = """
    @cached_by_file({options})
    def inner(path, password):
        return read_text(path)

    @cached_by_file(store=STORE)
    def load():
        runs.append(1)
        return inner({arguments})
"""


@pytest.mark.parametrize(
    "arguments", ["'data', os.getenv('PW')", "Path('data'), password=[os.getenv('PW')]"]
)
@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ("key=lambda path, password: path", 0),
        ("key=lambda *args, **kwargs: str(args[0])", 0),
        ("lambda path, password: f'./{path}', key=lambda path, password: path", 0),
        ("key=lambda path, password: (path, len(password))", 1),
        ("key=lambda path, password: (path, password == os.getenv('ADMIN'))", 1),
    ],
)
def test_an_argument_that_key_leaves_out_is_not_written(
    program, monkeypatch, options, arguments, runs
):
    monkeypatch.setenv("PW", "hunter2")
    source = LOGS_IN.format(options=options, arguments=arguments)
    assert [program.call(source), program.call(source)] == [("old", 1), ("old", runs)]
    assert not any(b"hunter2" in entry.read_bytes() for entry in entries(program.store))


def test_invalidate_leaves_other_keys_and_clear_other_sites(program):
    program.store = {"theirs": b""}
    program.call(KEYED, 1), program.call(KEYED, 2)
    program.start(KEYED.replace("def load", "def other")).other(1)
    app = program.start(KEYED)
    assert app.load.cache_invalidate(1)
    assert not app.load.cache_invalidate(1)
    assert len(program.store) == 3
    app.load.cache_clear()
    assert len(program.store) == 2


def test_a_failure_or_a_last_good_value_is_not_saved(program):
    source = NESTED.replace("file()", "file(keep_last_on=ValueError)").replace(
        "read_text(path)", "int(read_text(path))"
    )
    hidden_edit("data", "111")
    app = program.start(source)
    app.load()
    hidden_edit("data", "bad")
    assert app.load() == 111
    with pytest.raises(ValueError, match="bad"):
        program.call(source)


def test_an_async_loader_uses_the_store_off_the_loop(program):
    threads = []

    class Noting(UserDict):
        def __getitem__(self, key):
            threads.append(threading.current_thread())
            return super().__getitem__(key)

        def __setitem__(self, key, value):
            threads.append(threading.current_thread())
            super().__setitem__(key, value)

    program.store = Noting()
    for runs in (1, 0):
        app = program.start(READS.replace("def", "async def"))
        assert (asyncio.run(app.load()), len(app.runs)) == ("old", runs)
    assert len(threads) == 4
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("backend", ["asyncio", pytest.param("trio", marks=runs_trio)])
def test_many_async_misses_share_a_few_threads(program, backend):
    inside, most = [], []

    class Slow(UserDict):
        def __getitem__(self, key):
            inside.append(key)
            time.sleep(0.02)
            most.append(len(inside))
            inside.pop()
            raise KeyError(key)

    async def main():
        async with anyio.create_task_group() as group:
            for key in range(60):
                group.start_soon(app.load, key)

    program.store = Slow()
    app = program.start(KEYED.replace("def", "async def"))
    others = set(threading.enumerate())
    anyio.run(main, backend=backend)
    assert (len(app.runs), len(most)) == (60, 120)
    assert max(most) <= 8
    wait_until(
        lambda: not any("filecache" in each.name for each in {*threading.enumerate()} - others)
    )


def test_a_hit_in_memory_leaves_the_store_alone(program):
    program.store = {}
    app = program.start(READS)
    first = app.load()
    program.store.clear()
    assert app.load() is first
    assert not program.store
    gc.collect()
    assert [site.policy.store for site in list_sites() if site.name == "program.load"] == [True]


UNFIT = {
    "is a closure": """
        def make(path):
            return cached_by_file(store=STORE)(lambda: read_text(path))
        load = make("data")
    """,
    "this object": """
        one = cached_by_file(store=STORE)(lambda argument: read_text("data"))
        load = lambda: one(object())
    """,
    "this function": READS.replace("runs.append(1)", "depends_on_value(lambda: 1)"),
    "this list": READS.replace("runs.append(1)", "depends_on_value(len, [1])"),
    "names too large": READS.replace("runs.append(1)", "TABLE") + "    TABLE = [0] * 200_001",
    "cannot be pickled": """
        one = cached_by_file(store=STORE)(lambda: (read_text("data"), lambda: "hunter2"))
        load = lambda: one()[0]
    """,
    "tagged secret": NESTED.replace("file()", "file(tags='secret')"),
    "deep down, tagged allowlist": NESTED.replace('inner("data")', "globals()['middle']()").replace(
        "file()", "file(tags='allowlist')"
    )
    + "    middle = cached_by_file(store=STORE)(lambda: globals()['inner']('data'))",
    "asked, tagged secret": NESTED.replace("file()", "file(tags='secret')").replace(
        'inner("data")', 'depends_on_value(globals()["inner"], "data")'
    ),
}


@pytest.mark.parametrize("case", UNFIT)
def test_what_stays_in_memory_says_why_once(program, caplog, case):
    app = program.start(UNFIT[case])
    assert app.load() == "old"
    hidden_edit("data", "new")
    assert app.load() == "new"
    assert not entries(program.store)
    found = causes("not-stored")
    assert all(" ".join(case.split()[-2:]) in cause for cause in found)
    assert len(found) == len(caplog.records) == 1 + case.startswith("deep")
    assert "hunter2" not in caplog.text


def test_a_frozen_file_is_neither_opened_nor_stored(program):
    app = program.start(OPENS)
    with frozen("data"):
        assert app.load() == "old"
    assert not entries(program.store)
    assert "frozen" in causes("not-stored")[0]


def test_a_site_that_becomes_secret_is_not_served_from_the_store(program):
    program.call(NESTED)
    assert program.call(NESTED.replace("file()", "file(tags='secret')")) == ("old", 2)


@pytest.mark.parametrize("tag", ["secret", "allowlist"])
def test_a_guarded_site_cannot_have_a_store(tmp_path, tag):
    with pytest.raises(ValueError, match=f"tagged {tag}"):
        cached_by_file(tags=("x", tag), store=tmp_path)


@pytest.mark.parametrize(
    "store", [True, 1, [], (), object(), os.environ.items()], ids=lambda s: type(s).__name__
)
def test_what_is_no_store(store):
    with pytest.raises(TypeError, match="store takes a folder"):
        cached_by_file(store=store)


def test_a_file_is_no_store(file):
    with pytest.raises(ValueError, match="is a file"):
        cached_by_file(store=file)


@pytest.mark.posix("file modes")
def test_the_folder_is_made_private(program):
    mask = os.umask(0)
    try:
        program.call(READS)
    finally:
        os.umask(mask)
    modes = [path.stat().st_mode & 0o777 for path in (program.store, *program.store.rglob("*"))]
    assert modes == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o702, 0o1777], ids=oct)
@pytest.mark.posix("file modes")
def test_a_folder_that_others_can_write_to_is_refused(program, mode):
    program.call(READS)
    app = program.start(READS)
    program.store.chmod(mode)
    assert (app.load(), len(app.runs)) == ("old", 1)
    assert "other users" in causes("store-failed")[0]
    with pytest.raises(ValueError, match="other users can write"):
        program.start(READS)


@pytest.mark.posix("file modes")
def test_an_entry_that_others_can_write_to_is_a_miss(program):
    program.call(READS)
    entries(program.store)[0].chmod(0o666)
    assert program.call(READS) == ("old", 1)


@pytest.mark.long
@pytest.mark.full
def test_any_damage_is_a_miss(program, caplog):
    program.store = store = {}
    program.call(READS)
    ((key, whole),) = store.items()
    app = program.start(READS + "    fresh = lambda: cached_by_file(store=STORE)(load.__wrapped__)")
    assert (app.fresh()(), len(app.runs)) == ("old", 0)
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    cut = [whole[:i] for i in range(0, len(whole), 7)]
    for count, damaged in enumerate([*flipped, *cut, whole + b"!", b"\x80\x05N.", "text", None], 1):
        store[key] = damaged
        assert (app.fresh()(), len(app.runs)) == ("old", count)
    assert not caplog.records


def test_an_entry_under_another_name_is_a_miss(program):
    program.call(KEYED, 1), program.call(KEYED, 2)
    shutil.copy(*entries(program.store))
    assert [program.call(KEYED, key)[0][0] for key in (1, 2)] == [1, 2]


def test_large_buffers_come_back_whole_and_writable(program):
    source = """
        import pickle
        class Array:
            def __init__(self, data):
                self.data = data
            def __reduce_ex__(self, protocol):
                return Array, (pickle.PickleBuffer(self.data),)
        @cached_by_file("data", store=STORE)
        def load():
            runs.append(1)
            return Array(bytearray(b"12345" * 1_000_000))
    """
    program.call(source)
    array, runs = program.call(source)
    assert (bytes(array.data), runs) == (b"12345" * 1_000_000, 0)
    array.data[0] = 0
    with entries(program.store)[0].open("r+b") as entry:
        entry.seek(-1000, os.SEEK_END)
        entry.write(b"!")
    assert program.call(source)[1] == 1


def test_a_dead_store_costs_one_warning(program, caplog):
    class Flaky(UserDict):
        is_down = False

        def __getattribute__(self, name):
            if name == "data" and Flaky.is_down:
                raise TimeoutError("redis://:hunter2@host")
            return super().__getattribute__(name)

    program.store = Flaky()
    app = program.start(KEYED)
    app.load(0)
    Flaky.is_down = True
    assert [app.load(key) for key in (1, 2)] == [(1, "old"), (2, "old")]
    app.load.cache_clear()
    assert causes("store-failed") == ["the store raised TimeoutError"]
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "hunter2" not in caplog.text
    Flaky.is_down = False
    app.load(0)
    assert len(app.runs) == 4  # The clear holds, though it never got through.
    assert causes("store-failed") == []


def test_what_a_killed_writer_left_is_swept_up(program, clock):
    program.call(KEYED, 1)
    left = write(entries(program.store)[0].with_name("0123456789abcdef.tmp"), "half")
    program.call(KEYED, 2)
    assert left.exists()
    clock.advance(601)
    program.call(KEYED.replace("maxsize=3", "store_limit='1G'"), 3)  # Its first write looks round.
    assert not left.exists()


def test_clear_takes_what_a_killed_writer_left(program):
    program.call(READS)
    write(entries(program.store)[0].with_name("0123456789abcdef.tmp"), "half")
    program.start(READS).load.cache_clear()
    assert not entries(program.store)


def test_a_hung_store_holds_up_no_other_site(program):
    release = threading.Event()

    class Hung(UserDict):
        def __getitem__(self, key):
            release.wait(PATIENCE)
            raise KeyError(key)

    async def main():
        stuck = [asyncio.create_task(app.load(key)) for key in range(20)]
        await asyncio.sleep(0.05)
        try:
            return await asyncio.wait_for(cached_by_file(store={})(app.load.__wrapped__)(0), 10)
        finally:
            release.set()
            await asyncio.wait(stuck)

    program.store = Hung()
    app = program.start(KEYED.replace("def", "async def"))
    assert asyncio.run(main()) == (0, "old")


def test_an_entry_is_found_after_that_of_other_globals_is_pruned(program):
    source = """
        @cached_by_file("data", store=STORE)
        def load():
            runs.append(1)
            return FACTOR
    """
    program.call(source, FACTOR=1)
    (first,) = entries(program.store)
    program.call(source, FACTOR=2)
    first.unlink()
    assert [program.call(source, FACTOR=n) for n in (2, 1, 2, 1)] == [
        (2, 0),
        (1, 1),
        (2, 0),
        (1, 0),
    ]
