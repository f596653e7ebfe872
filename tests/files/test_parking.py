"""Which descriptors we keep for the sake of locks, how many, and at what cost."""

import contextlib
import errno
import os
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from internals import setting
from proofs.test_interruptions import injections
from support import connect, descriptor_count, in_thread, is_locked, open_files, python, write

from filecache import Glob, cached_by_file, clear_all, file_cache_version, read_bytes, read_text

fcntl = pytest.importorskip("fcntl", reason="Windows lacks POSIX locks")

SPARE, MOST = 32, 48
DATABASE = b"SQLite format 3\0".ljust(512, b"\0")
HOLD_LOCK = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'r+'), 2); print(); input()"


@pytest.fixture(autouse=True)
def _nothing_parked(as_if_alone):
    clear_all()
    yield
    clear_all()


@pytest.fixture
def work(monkeypatch):
    """Counts the calls of which a look through the process's descriptors is made."""
    calls = Counter()
    for name in ("listdir", "fstat"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda x, n=name, real=real: calls.update([n]) or real(x))
    return calls


def make(folder, count, content=DATABASE):
    folder.mkdir(exist_ok=True)
    paths = [folder / str(number) for number in range(count)]
    for path in paths:
        path.write_bytes(content)
    return paths


def lock(path):
    fcntl.lockf(holder := path.open("r+b", buffering=0), fcntl.LOCK_EX)
    return holder


@contextlib.contextmanager
def lock_elsewhere(path):
    command = [sys.executable, "-uSc", HOLD_LOCK, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield
        child.communicate(b"\n")


def held(folder):
    return [name for name in open_files() if name.startswith(str(folder))]


def carry_on(folder, calls=50):
    for _ in range(calls):
        file_cache_version(folder / "absent")


def test_closed_databases_leave_only_the_last_used(tmp_path):
    paths = make(tmp_path, 300)
    load = cached_by_file(lambda path: path)(lambda path: 1)
    load(__file__)  # With kernel events, this opens the descriptors of their queue.
    before = descriptor_count()
    for path in paths:
        load(path), read_bytes(paths[0])
        assert descriptor_count() <= before + MOST
    assert {*map(str, [paths[0], *paths[1 - SPARE :]])} <= {*held(tmp_path)}


def test_clear_all_closes_all_that_the_program_does_not_have_open(tmp_path):
    paths = make(tmp_path, 40)
    with lock(paths[3]), paths[20].open(), lock(paths[39]):
        for path in paths:
            read_bytes(path)
        clear_all()
        assert Counter(held(tmp_path)) == {str(paths[number]): 2 for number in (3, 20, 39)}
        assert all(map(is_locked, (paths[3], paths[39])))
    clear_all()
    assert held(tmp_path) == []


def test_a_close_that_fails_is_no_error(tmp_path, monkeypatch):
    def close_and_fail(descriptor, close=os.close):
        close(descriptor)
        raise OSError(errno.EIO, "as rclone does for a file that was replaced")

    locked, plain = make(tmp_path, 2)
    with lock(locked):
        read_bytes(locked)
    assert held(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "close", close_and_fail)
        assert read_bytes(plain) == plain.read_bytes()
        clear_all()
    assert held(tmp_path) == []


@pytest.mark.parametrize("room", ["some", "none"])
def test_under_a_low_limit_on_descriptors(tmp_path, room):
    make(tmp_path, 600)
    script = f"""if True:
        import contextlib, filecache, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        for name in os.listdir():
            filecache.read_bytes(name)
        if {room == "none"}:
            with contextlib.suppress(OSError):
                while True:
                    os.dup(1)
            filecache.clear_all()
        print(len([open("0") for _ in range({SPARE})]))
    """
    assert python("-c", script, cwd=tmp_path).stdout == f"{SPARE}\n"


def test_one_look_serves_many_databases(tmp_path, work):
    make(tmp_path, 320)
    others = descriptor_count()  # Each look goes through these too, and pytest's number varies.
    work.clear()
    cached_by_file(Glob(tmp_path, "*"))(lambda: 1)()
    assert work["listdir"] <= 2 * 320 // 16  # It reads each before the load, and after.
    assert work["fstat"] - others * work["listdir"] <= 320 * 28


def test_deleted_databases_cost_few_looks_in_a_program_with_many_descriptors(tmp_path, work):
    with contextlib.ExitStack() as stack:
        for _ in range(800):
            stack.enter_context(open(os.devnull))
        for path in make(tmp_path, 200):
            read_bytes(path), path.unlink()
        assert work["listdir"] <= 200 // 6
        carry_on(tmp_path)
        assert held(tmp_path) == []


@pytest.mark.parametrize("order", ["all opened first", "each read once open"])
@pytest.mark.parametrize(("content", "hold"), [(DATABASE, open), (b"x", lock)], ids=["db", "lock"])
def test_many_files_held_open_and_then_closed(tmp_path, work, content, hold, order):
    paths = make(tmp_path, 400, content)
    with contextlib.ExitStack() as stack:
        for path in paths:
            stack.enter_context(hold(path))
            if order == "each read once open":
                read_bytes(path)
        for path in paths:
            read_bytes(path)
        assert work["listdir"] <= 2
        assert len(held(tmp_path)) == 800
        assert hold is open or all(map(is_locked, paths[::40]))
    carry_on(tmp_path, calls=1)
    assert len(held(tmp_path)) <= MOST
    assert work["fstat"] <= 400 * 40


@pytest.mark.parametrize("meanwhile", ["nothing", "clear_all", "eviction"])
@pytest.mark.parametrize("hold", [lock, lock_elsewhere])
@pytest.mark.parametrize("content", ["", "text"])
def test_a_file_once_seen_locked_is_not_closed(tmp_path, monkeypatch, content, hold, meanwhile):
    with hold(path := write(tmp_path / "counter", content)):
        read_bytes(path)
    if meanwhile == "clear_all":
        clear_all()
    for other in make(tmp_path / "others", 100 * (meanwhile == "eviction")):
        read_bytes(other)
    assert len(held(path)) == (meanwhile == "nothing")
    (link := tmp_path / "link").symlink_to(write(path, "new"))
    closed, close = [], os.close
    monkeypatch.setattr(os, "close", lambda n: closed.append(os.fstat(n).st_ino) or close(n))
    assert read_text(link) == read_text(path) == "new"
    carry_on(tmp_path)
    assert path.stat().st_ino not in closed


def test_a_new_file_that_is_locked_after_we_parked_it_stays(tmp_path):
    with (path := tmp_path / "counter").open("w") as holder:
        read_bytes(path)
        fcntl.lockf(holder, fcntl.LOCK_EX)
        read_bytes(path)
    carry_on(tmp_path)
    assert held(tmp_path) == [str(path)]


def test_a_new_file_does_not_inherit_a_locked_ones_past(tmp_path):
    with lock(path := write(tmp_path / "old", "x")):
        read_bytes(path)
    clear_all()
    read_bytes(path.rename(tmp_path / "new"))  # To us, the same as an inode that is used again.
    assert held(tmp_path) == []


@pytest.mark.parametrize("kind", ["nfs4", "fuse.sshfs"])
def test_on_a_share_a_file_once_locked_is_opened_anew(file, clock, io_calls, monkeypatch, kind):
    device = file.stat().st_dev
    row = f"1 1 {os.major(device)}:{os.minor(device)} / / rw - {kind} x rw\n"
    monkeypatch.setattr(*setting("MOUNTINFO"), write(file.with_name("mounts"), row))
    clock.advance(7777 + 100 * len(kind))  # What we know of a mount lasts for its second.
    with lock(file):
        read_bytes(file), read_bytes(file)
        assert is_locked(file)
    io_calls.clear()
    read_bytes(file), read_bytes(file)
    assert io_calls["open"] == 2
    assert held(file) == []


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_open_lock_write_close_loses_no_update(tmp_path):
    def count():
        for _ in range(2000):
            with lock(path) as file:
                number = int(file.read())
                time.sleep(0.0002)
                os.pwrite(file.fileno(), b"%09d" % (number + 1), 0)
            time.sleep(0.001)

    def read():
        while not done.wait(0.0001):
            load()

    with lock(path := write(tmp_path / "counter", "0" * 9)):
        read_bytes(path)
    clear_all()
    if not (child := os.fork()):
        try:
            count()
        finally:
            os._exit(0)
    load, done = cached_by_file(path)(lambda: read_text(path)), threading.Event()
    readers = [in_thread(read) for _ in range(3)]
    try:
        count()
    finally:
        done.set(), os.waitpid(child, 0)
    assert [reader.result() for reader in readers] == [None] * 3
    assert int(path.read_text()) == 4000


@pytest.mark.long
def test_an_interruption_at_any_line_of_closing_a_batch(tmp_path):
    busy, *paths, last = make(tmp_path, MOST + 2)
    for injection in injections(TimeoutError):
        with lock(busy):
            for path in [busy, *paths[:-1]]:
                read_bytes(path)
            with contextlib.suppress(TimeoutError), injection:
                read_bytes(paths[-1]), read_bytes(last), clear_all()
                assert injection.place is None
            assert is_locked(busy), injection.place
        clear_all()
        assert held(tmp_path) == [], injection.place


@pytest.fixture(params=[3, 64, "absent"])
def bsd(request, monkeypatch):
    """The kernel cannot be asked about locks, and /dev/fd does not say what is open."""

    def listdir(path=".", real=os.listdir):
        if path != "/dev/fd":
            return real(path)
        if request.param == "absent":
            raise FileNotFoundError(errno.ENOENT, "no such folder")
        return [str(number) for number in range(request.param)]

    monkeypatch.setattr(*setting("lock_holder"), lambda descriptor: 0)
    monkeypatch.setattr(os, "listdir", listdir)


def test_without_a_listing_a_lock_survives_and_the_bound_holds(tmp_path, bsd):
    first, *others = make(tmp_path, 150, b"x")
    with first.open("r+b") as opened:
        number = fcntl.fcntl(opened, fcntl.F_DUPFD, 200)
    with open(number, "r+b", buffering=0) as holder:
        fcntl.lockf(holder, fcntl.LOCK_EX)
        for path in [first, first, *others]:
            assert read_bytes(path) == b"x"
            assert is_locked(first)
            assert len(held(tmp_path)) <= MOST + 2
        clear_all()
        holder.write(b"y")
        assert read_bytes(first) == b"y"
        assert is_locked(first)
    for path in [first, *others]:
        path.unlink()
    carry_on(tmp_path)
    assert held(tmp_path) == []


def test_without_a_listing_a_database_keeps_its_locks(tmp_path, bsd):
    with connect(path := tmp_path / "app.db", "create table t(x); begin immediate"):
        for other in [path, *make(tmp_path, 100)]:
            read_bytes(other)
        clear_all()
        assert is_locked(path)
