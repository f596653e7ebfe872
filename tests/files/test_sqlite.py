"""A commit to a database is an edit."""

import os
import sys

import pytest
from internals import setting
from support import bytes_read, connect, loads, python, signature

from filecache import Glob, Stamp, cached_by_file, file_cache_version, frozen

CREATE = "create table t(x); insert into t values (0)"
WAL = f"pragma journal_mode=wal; {CREATE}"


@pytest.fixture
def path(clock, tmp_path):
    return tmp_path / "app.db"


def number(db):
    return db.execute("select x from t").fetchone()[0]


def number_in(path):
    with connect(path) as db:
        return number(db)


def update(path, value, before=""):
    with connect(path, f"{before}update t set x = {value}"):
        pass


def update_elsewhere(path, value, before="", end="db.close()"):
    sql = f"{before}update t set x = {value}"
    script = f"db = sqlite3.connect('app.db'); db.executescript('{sql}'); {end}"
    assert python("-c", f"import os, sqlite3; {script}", cwd=path.parent).returncode == 0


@pytest.mark.parametrize("mode", ["delete", "truncate", "wal"])
@pytest.mark.parametrize("writer", [update, update_elsewhere])
@pytest.mark.parametrize("long_lived", [False, True])
@pytest.mark.parametrize("settled", [False, True])
def test_sees_every_commit_and_hits_between(clock, path, mode, writer, long_lived, settled):
    with connect(path, f"pragma journal_mode={mode}; {CREATE}") as db:
        if not long_lived:
            db.close()
        load = cached_by_file(path)(lambda: number(db) if long_lived else number_in(path))
        for value in (2, 3, 4):
            if settled:
                clock.settle(load, load)
            before = signature(path)
            writer(path, value, f"pragma journal_mode={mode}; ")
            assert settled or signature(path) == before  # The control: stat alone misses it.
            assert load() == value
            count = loads(load)
            with connect(path) as bystander:
                number(bystander)
                assert load() == value
            assert [load(), loads(load)] == [value, count]


@pytest.mark.parametrize("step", ["", "pragma wal_checkpoint", "pragma wal_checkpoint(truncate)"])
@pytest.mark.parametrize("locking", ["normal", "exclusive"])
def test_a_log_that_is_used_again(path, step, locking):
    with connect(path, f"pragma locking_mode={locking}; {WAL}") as db:
        load = cached_by_file(path)(lambda: number(db))
        for value in range(2, 9):
            db.executescript(f"{step}; update t set x = {value}")
            assert [load(), load(), loads(load)] == [value, value, value - 1]


def test_commit_of_a_writer_that_then_crashed(path):
    with connect(path, WAL):
        pass
    load = cached_by_file(path)(lambda: number_in(path))
    for value in (2, 3):
        load()
        update_elsewhere(path, value, end="os._exit(0)")
        assert load() == value


@pytest.mark.parametrize("source", ["link", "glob", "nested"])
def test_however_the_database_is_named(clock, path, source):
    with connect(path, WAL) as db:
        os.symlink(path, link := path.with_name("link"))
        inner = cached_by_file(Glob(path.parent, "*.db") if source == "glob" else link)
        load = inner(lambda: number(db))
        if source == "nested":
            load = cached_by_file()(load)
        clock.settle(load, load)
        db.execute("update t set x = 2")
        assert load() == 2


def test_large_old_database_that_nobody_has_open(clock, path):
    with connect(path, f"{WAL}; create table big as select zeroblob(2000000)"):
        pass
    clock.advance(60)
    load = cached_by_file(path)(lambda: number_in(path))
    assert [load(), load(), loads(load)] == [0, 0, 1]
    with connect(path, "update t set x = 2"):
        assert load() == 2


def test_switch_to_wal_mode(clock, path):
    with connect(path, CREATE) as db:
        load = cached_by_file(path)(lambda: number(db))
        clock.settle(load, load)
        db.execute("pragma journal_mode=wal")
        clock.settle(load, load)
        db.execute("update t set x = 2")
        assert load() == 2


def test_a_commit_is_a_change(path):
    changes = []
    with connect(path, WAL) as db:
        load = cached_by_file(path, on_change=lambda *two: changes.append(two))(lambda: number(db))
        load()
        db.execute("update t set x = 2")
        load(), load()
    assert changes == [(0, 2)]


@pytest.mark.parametrize("age", [0, 60])
def test_stamps_and_versions_see_a_commit(clock, path, age):
    with connect(path, WAL) as db:
        clock.advance(age)
        stamp, version = Stamp.from_json(Stamp.take(path).to_json()), file_cache_version(path)
        number_in(path)
        assert (stamp.changed(), file_cache_version(path)) == ([], version)
        db.execute("update t set x = 2")
        assert stamp.changed() == [path]
        assert file_cache_version(path) != version


def test_a_frozen_database_is_not_opened(path, io_calls):
    with connect(path, WAL), frozen(path):
        cached_by_file(path)(lambda: 1)()
        assert file_cache_version(path).digest == ""
    assert not io_calls["open"]


@pytest.mark.parametrize("step", ["", "pragma wal_checkpoint"], ids=["appended", "started over"])
@pytest.mark.parametrize("can_ask_about_locks", [True, False])
def test_exclusive_mode_beside_an_index_that_a_crash_left(
    path, monkeypatch, step, can_ask_about_locks
):
    if not can_ask_about_locks:
        monkeypatch.setattr(*setting("lock_holder"), lambda descriptor: 0)
    with connect(path, WAL):
        pass
    long_log = "create table big as select zeroblob(99999); pragma wal_checkpoint; "
    update_elsewhere(path, 2, long_log, end="os._exit(0)")
    with connect(path, f"pragma locking_mode=exclusive; {step}") as db:
        load, before = cached_by_file(path)(lambda: number(db)), signature(f"{path}-wal")
        assert load() == 2
        for value in range(3, 9):
            db.execute(f"update t set x = {value}")
            assert load() == value
        assert signature(f"{path}-wal") == before


@pytest.mark.parametrize("page_size", [512, 4096, 65536])
@pytest.mark.parametrize("can_ask_about_locks", [True, False])
def test_commits_that_only_the_index_shows(path, monkeypatch, page_size, can_ask_about_locks):
    if not can_ask_about_locks:
        monkeypatch.setattr(*setting("lock_holder"), lambda descriptor: 0)
    big = "create table big as select zeroblob(999999)"
    with connect(path, f"pragma page_size={page_size}; {WAL}; {big}") as db:
        db.execute("pragma wal_checkpoint")  # The log is written over from here on, at one size.
        load, before = cached_by_file(path)(lambda: number(db)), signature(f"{path}-wal")
        for value in range(2, 6):
            db.execute(f"update t set x = {value}")
            assert load() == value
        assert signature(f"{path}-wal") == before


@pytest.mark.skipif(sys.platform != "linux", reason="counts bytes through /proc")
@pytest.mark.parametrize("page_size", [512, 4096, 65536])
def test_a_hit_does_not_hash_the_log_even_without_asking(clock, path, monkeypatch, page_size):
    monkeypatch.setattr(*setting("lock_holder"), lambda descriptor: 0)
    big = "create table big as select zeroblob(99999)"
    with connect(path, f"pragma page_size={page_size}; {WAL}; {big}") as db:
        load = cached_by_file(path)(lambda: number(db))
        clock.settle(load, load)
        before = bytes_read()
        load()
        assert bytes_read() - before < 1000
