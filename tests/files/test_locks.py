"""Nothing that we do releases one of the process's POSIX locks."""

import contextlib
import json
import os

import pytest
from internals import setting
from support import ROOT, connect, is_locked, open_files, python, write

from filecache import (
    Glob,
    Stamp,
    audit,
    cached_by_file,
    clear_all,
    depends_on,
    file_cache_version,
    read_bytes,
    read_text,
)

fcntl = pytest.importorskip("fcntl", reason="Windows lacks POSIX locks")

LOOKS = {
    "source": lambda path: cached_by_file(path)(lambda: 1)(),
    "always_digest": lambda path: cached_by_file(path, always_digest=True)(lambda: 1)(),
    "glob": lambda path: cached_by_file(Glob(path.parent, "*"))(lambda: 1)(),
    "depends_on": lambda path: cached_by_file()(lambda: depends_on(path))(),
    "read in a loader": lambda path: cached_by_file()(lambda: read_bytes(path))(),
    "read": lambda path: read_text(path, "latin-1"),
    "helper": file_cache_version,
    "stamp": lambda path: Stamp.take(path).changed(),
    "audit": lambda path: (cached_by_file(path)(lambda: 1), audit()),
}


@contextlib.contextmanager
def locked(path, kind=fcntl.LOCK_EX):
    with path.open("r+b", buffering=0) as holder:
        fcntl.lockf(holder, kind, 1, 1000)
        yield holder


def held_below(folder):
    return [name for name in open_files() if name.startswith(str(folder))]


def carry_on(folder):
    """Any use of the library lets go of a few descriptors."""
    for _ in range(50):
        file_cache_version(folder / "absent")


def test_control_a_plain_read_drops_the_lock(file):
    with locked(file):
        assert is_locked(file)
        file.read_bytes()
        assert not is_locked(file)


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
@pytest.mark.parametrize("content", ["", "old"])
def test_lock_survives(file, look, link, content):
    name = write(file, content)
    if link:
        link(file, name := file.with_name("alias"))
    with locked(file):
        look(name), look(name)
        assert is_locked(file)
        assert len(held_below(file.parent)) <= 2
    carry_on(file.parent)
    # It may be locked again at any moment. An audit opens nothing.
    assert len(held_below(file.parent)) == (look is not LOOKS["audit"])
    clear_all()
    assert held_below(file.parent) == []


def test_lock_survives_where_the_kernel_cannot_be_asked(file, monkeypatch):
    monkeypatch.setattr(*setting("lock_holder"), lambda descriptor: 0)
    with locked(file):
        read_bytes(file)
        assert is_locked(file)
    read_bytes(file)
    assert held_below(file.parent) == []


def test_a_locked_file_is_still_read_afresh(file):
    load = cached_by_file()(lambda: read_text(file))
    with locked(file, fcntl.LOCK_SH) as holder:
        assert load() == "old"
        holder.write(b"new")
        assert load() == "new"
        write(file.with_name("next"), "end").replace(file)
        assert load() == "end"


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_sqlite_keeps_its_locks(tmp_path, look, mode):
    path = tmp_path / "app.db"
    with connect(path, f"pragma journal_mode={mode}; create table t(x); begin immediate"):
        files = [path, *tmp_path.glob("*-shm")]
        for name in files * 2:
            look(name)
        assert all(map(is_locked, files))


def test_a_database_is_kept_open_between_transactions(tmp_path):
    """No lock shows now, but another thread could take one just as we close."""
    with connect(path := tmp_path / "app.db", "create table t(x)"):
        pass
    for _ in range(100):
        read_bytes(path)
    assert held_below(tmp_path) == [str(path)]


def test_a_new_database_is_kept_open_before_its_first_commit(tmp_path, as_if_alone):
    with connect(path := tmp_path / "app.db"):
        read_bytes(path)
        assert len(held_below(tmp_path)) == 2


def test_descriptors_are_bounded_and_deleted_files_let_go(tmp_path):
    with connect(busy := tmp_path / "busy", "create table t(x); begin immediate"):
        read_bytes(busy)
        for number in range(300):
            with connect(path := tmp_path / f"{number}.db", "create table t(x)"):
                pass
            read_bytes(path)
            assert len(held_below(tmp_path)) <= 64
        assert is_locked(busy)
    for path in tmp_path.iterdir():
        path.unlink()
    carry_on(tmp_path)
    assert held_below(tmp_path) == []


def test_a_daemon_that_closes_its_descriptors_keeps_the_next_ones(tmp_path):
    script = """if True:
        import os, sqlite3, filecache
        sqlite3.connect("app.db").execute("create table t(x)").connection.close()
        content = filecache.read_bytes("app.db")
        os.closerange(3, 100)
        mine = [os.open("app.db", os.O_RDONLY) for _ in range(5)]
        assert filecache.read_bytes("app.db") == content
        os.unlink("app.db")
        filecache.file_cache_version("app.db")
        print({os.read(descriptor, 6) for descriptor in mine})
    """
    assert python("-c", script, cwd=tmp_path).stdout == "{b'SQLite'}\n"


@pytest.mark.long
@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_two_processes_write_beside_cached_readers(tmp_path, mode):
    def run(*options):
        (folder := tmp_path / "-".join(["run", *options])).mkdir()
        result = python(ROOT / "tests/proofs/databases.py", folder, mode, *options)
        print(result.stdout, result.stderr)
        return json.loads(result.stdout)

    counts = run()
    assert counts.pop("reads") > 20
    assert counts == {"rows": 4000, "integrity": "ok", "stale": 0, "lost locks": 0}
    assert run("naive")["lost locks"]


def test_many_new_empty_files_cost_one_look_at_our_descriptors(
    clock, tmp_path, monkeypatch, as_if_alone
):
    for number in range(50):
        write(tmp_path / str(number), "")
    clock.advance(0.5)
    looks, real = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: looks.append(path) or real(path))
    cached_by_file(Glob(tmp_path, "*"))(lambda: 1)()
    assert len(looks) <= 1
