"""What a loader touches by itself: what counts, and what must not."""

import asyncio
import contextlib
import ctypes
import glob
import logging.handlers
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from support import audit_of, connect, hidden_edit, loads, site_of, swap_link, write

from filecache import cached_by_file, depends_on, explain, frozen, read_text


def read(path):
    with contextlib.suppress(FileNotFoundError):
        return Path(path).read_text()


def put(path, text="1"):
    return partial(write, path, text)


def remove(path):
    return partial(os.unlink, path)


def newest(folder):
    return max(os.scandir(folder), key=size).name


def size(entry):
    return entry.stat().st_size


def through_a_link(path):
    with tempfile.TemporaryDirectory() as folder:
        os.symlink(os.path.abspath(path), f"{folder}/x")
        return read(f"{folder}/x")


def make_default(path):
    if not os.path.exists(path):
        write(path, "default")
    return read(path)


def in_folder(folder, path):
    with contextlib.chdir(folder):
        return read(path)


CASES = {
    "absent": (lambda: read("x"), put("x"), remove("x")),
    "exists": (lambda: os.path.exists("x"), put("x"), remove("x")),
    "Path.exists": (lambda: Path("x").exists(), put("x"), remove("x")),
    "is_file": (lambda: Path("x").is_file(), put("x"), remove("x")),
    "isdir": (lambda: os.path.isdir("x"), put("x/a"), partial(shutil.rmtree, "x")),
    "lexists": (lambda: os.path.lexists("x"), lambda: os.symlink("y", "x"), remove("x")),
    "access": (lambda: os.access("x", os.R_OK), put("x"), remove("x")),
    "getsize": (lambda: os.path.getsize("d/a"), put("d/a", "22"), put("d/a", "333")),
    "getmtime": (lambda: os.path.getmtime("d/a"), lambda: os.utime("d/a", (5, 5))),
    "a folder's time": (lambda: Path("d").stat().st_mtime, lambda: os.utime("d", (5, 5))),
    "mode": (lambda: os.stat("d/a").st_mode, lambda: os.chmod("d/a", 0o400)),
    "a link in scratch": (lambda: through_a_link("d/a"), put("d/a", "2")),
    "listdir": (lambda: sorted(os.listdir("d")), put("d/b"), remove("d/a")),
    "glob": (lambda: sorted(glob.glob("d/**/*", recursive=True)), put("d/e/f"), put("d/e/g")),
    "Path.glob": (lambda: sorted(Path().glob("*/b")), put("d/b"), put("e/b")),
    "rglob": (lambda: sorted(map(read, Path("d").rglob("a"))), put("d/a", "2"), put("d/e/a")),
    "walk": (lambda: sorted(n for *_, ns in os.walk("d") for n in ns), put("d/e/f"), put("d/e/g")),
    "an entry's stat": (lambda: newest("d"), put("d/b", "22"), put("d/a", "333")),
    "a folder that it makes": (
        lambda: (os.makedirs("n", exist_ok=True), os.listdir("n")),
        put("n/a"),
    ),
    "a copy": (lambda: read(shutil.copy("d/a", "b")), put("d/a", "2"), put("d/a", "3")),
    "chdir within": (lambda: in_folder("d", "a"), put("d/a", "2"), put("d/a", "3")),
    "chdir between": (lambda: read(os.path.abspath("a")), partial(os.chdir, "d")),
}


@pytest.mark.parametrize("kernel_events", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_it_counts(follows, case, kernel_events):
    write("d/a", "1")
    follows(*CASES[case], kernel_events=kernel_events)


@pytest.mark.posix("file modes")
@pytest.mark.parametrize("kernel_events", [False, True])
def test_a_folders_mode(follows, kernel_events):
    os.mkdir("d")
    follows(lambda: os.stat("d").st_mode, lambda: os.chmod("d", 0o500), kernel_events=kernel_events)


def test_a_link_that_is_resolved(follows):
    write("v1", "1"), write("v2", "2"), os.symlink("v1", "current")
    follows(lambda: read(Path("current").resolve()), partial(swap_link, Path("current"), "v2"))


def test_a_file_that_it_makes_only_the_first_time(clock):
    load = cached_by_file()(lambda name: make_default(f"{name}.key"))
    assert load("a") == "default"
    hidden_edit("a.key", "rotated")
    assert load("a") == "rotated"


def test_a_commit_to_a_log(follows):
    def count(name):
        with connect(f"{name}.db") as database:
            return database.execute("select count(*) from t").fetchone()

    with connect("a.db", "pragma journal_mode=wal; create table t (x)") as writer:
        insert = partial(writer.execute, "insert into t values (1)")
        follows(count, insert, insert, args=["a"])


def native_read(path):
    libc = ctypes.CDLL(None)
    descriptor = libc.open(os.fsencode(path), os.O_RDONLY)
    with open(descriptor) as file:
        return file.read()


@pytest.mark.posix("a C library to call")
def test_an_unknown_native_reader(follows, clock):
    write("a", "1")
    follows(native_read, put("a", "2"), put("a", "3"), args=["a"])
    follows(lambda paths: native_read(paths[0]), put("a", "4"), args=[[Path("a")]])
    follows(lambda: native_read("a"), put("a", "5"))


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("use", [read, os.listdir, os.path.getsize])
def test_an_edit_during_the_load(clock, use, is_settled):
    path, edits = write("d/a", "1"), [put("d/a", "22"), put("d/b")]
    clock.advance(3 * is_settled)

    def load():
        value = use(path.parent if use is os.listdir else path)
        while edits:
            edits.pop()()
        return value

    cached = cached_by_file()(load)
    assert cached() != cached() == load()


def test_an_edit_and_its_undoing_in_one_tick(clock):
    texts = ["B"]

    @cached_by_file()
    def load():
        with open("a") as file:
            if texts:
                hidden_edit("a", texts.pop())
            value = file.read()
        if value == "B":
            hidden_edit("a", "A")
        return value

    write("a", "A")
    assert load() == "B"
    clock.advance(3)
    assert load() == "A"


def test_the_native_copy_of_windows_reads_its_source(follows):
    """`shutil.copy2` uses it from Python 3.12 on, and it opens nothing that Python sees."""
    write("other", "")
    with open(write("a", "1"), "rb", buffering=0) as unseen:

        def copy():
            sys.audit("_winapi.CopyFile2", "a", "copy", 0)
            return read("other"), unseen.seek(0), unseen.read()

        follows(copy, put("a", "2"))


def scratch_file():
    with tempfile.NamedTemporaryFile(dir="d", delete=False) as file:
        pass
    read(file.name), os.unlink(file.name)


def scratch_folder():
    with tempfile.TemporaryDirectory(dir="d") as folder:
        read(write(f"{folder}/x", "")), os.listdir(folder)


def own_scratch_folder():
    os.mkdir("work"), write("work/x", ""), os.listdir("work"), shutil.rmtree("work")


def log():
    with contextlib.closing(logging.handlers.WatchedFileHandler("out")) as handler:
        handler.emit(logging.makeLogRecord({}))


def make_folder():
    if not os.path.exists("n"):
        os.makedirs("n/m")


def import_lazily():
    sys.path.insert(0, "d")
    try:
        __import__("lazy")
    finally:
        del sys.path[0], sys.modules["lazy"]


HARMLESS = [
    *(scratch_file, scratch_folder, own_scratch_folder, log, make_folder, import_lazily),
    traceback.format_stack,
    lambda: open("lock", "a+").close(),
    lambda: read(write("out", "made")),
    lambda: (write("out.tmp", "made"), os.replace("out.tmp", "out"), read("out")),
    lambda: (os.path.isdir("d"), os.stat("d"), Path("d/lazy.py").resolve()),
    lambda: (read(os.devnull), read(os.__file__), read(pytest.__file__)),
]


@pytest.mark.parametrize("work", HARMLESS)
def test_it_does_not_count(clock, work):
    write("input", "1"), write("d/lazy.py", "open('out', 'a+').close()")
    clock.advance(3)
    load = cached_by_file()(lambda: (work(), read("input"))[1])
    for n in range(3):
        load(), write("out", str(n)), write(f"d/{n}", ""), write("d/lazy.py", "#" * n)
        clock.advance(3)
    assert loads(load) == 1
    write("input", "2")
    assert load() == "2"


def test_a_file_that_is_declared_and_written_still_counts(clock):
    write("a", "1")
    load = cached_by_file("a")(lambda: write("a", str(int(read("a")) + 1)).read_text())
    assert [load(), load()] == ["2", "3"]


def test_a_declared_file_is_examined_once(file, io_calls):
    for follow in (False, True):
        io_calls.clear()
        cached_by_file(file, follow=follow)(lambda path: read(path))(file)
        assert io_calls["open"] == 3  # Before the load, by the loader, and after.


def test_a_frozen_file_is_opened_by_the_loader_alone(file, io_calls):
    load = cached_by_file()(read)
    with frozen(file):
        assert [load(file), load(file), io_calls["open"]] == ["old", "old", 1]


@pytest.mark.posix("dir_fd")
def test_a_name_in_an_open_folder_is_not_cached(clock):
    @cached_by_file()
    def load():
        with open(os.open("a", os.O_RDONLY, dir_fd=folder)) as file:
            return file.read()

    write("d/a", "1")
    folder = os.open("d", os.O_RDONLY)
    assert [load(), hidden_edit("d/a", "2"), load(), os.close(folder)] == ["1", None, "2", None]


def test_a_task_and_its_thread(clock):
    @cached_by_file()
    async def load():
        return await asyncio.gather(asyncio.to_thread(read, "a"), asyncio.to_thread(read, "b"))

    write("a", "1"), write("b", "1"), asyncio.run(load()), hidden_edit("b", "2")
    assert [asyncio.run(load()), asyncio.run(load()), loads(load)] == [["1", "2"], ["1", "2"], 2]


def test_without_following_only_what_is_declared_counts(clock):
    load = cached_by_file(follow=False)(lambda: (read_text("a"), read("b")))
    outer = cached_by_file()(lambda: load())
    write("a", "1"), write("b", "1"), outer(), write("b", "2")
    assert outer() == ("1", "1")


def child():
    return subprocess.check_output([sys.executable, "-Sc", "print(open('a').read())"]).strip()


def test_a_child_process_is_cached_only_once_something_is_declared(clock, caplog):
    write("a", "1")
    blind, told = cached_by_file()(child), cached_by_file()(lambda: depends_on("a") or child())
    assert [blind(), blind(), told(), told(), loads(blind), loads(told)] == [b"1"] * 4 + [2, 1]
    (warning,) = caplog.messages
    assert "[not-followed]" in warning
    assert "depends_on()" in warning


def test_followed_paths_are_shown(clock, no_old_sites):
    @cached_by_file()
    def load():
        return read("a"), os.path.exists("b"), os.listdir("d")

    write("a", "1"), write("d/x", ""), load(), write("b", "")
    shown = {Path(each.path).name: each.state for each in site_of(load).paths}
    assert shown == {"a": "racy", "b": "missing", "d": "racy"}
    assert explain(load).next_cause == "b was added"


@pytest.mark.posix("modes")
def test_only_a_secret_sites_own_files_must_be_private(clock, no_old_sites):
    @cached_by_file(tags="secret")
    def load():
        import configparser

        return read("key"), configparser.ConfigParser().read("shared.ini"), os.stat("other")

    for name in ("key", "shared.ini", "other"):
        write(name, "").chmod(0o644)
    load()
    assert [Path(each.path).name for each in audit_of(load)] == ["key"]


def test_a_stored_result_rests_on_what_was_followed(program):
    source = """
        @cached_by_file(store=STORE)
        def load():
            runs.append(1)
            return Path("data").resolve().read_text(), os.path.exists("flag"), os.listdir("d")
    """
    os.mkdir("d")
    for edit in (tuple, put("data", "new"), put("flag"), put("d/a")):
        edit()
        value = (read("data"), os.path.exists("flag"), os.listdir("d"))
        assert [program.call(source), program.call(source)] == [(value, 1), (value, 0)]


def test_what_a_mock_of_open_gave_ends_with_the_mock(file):
    @cached_by_file(file)
    def load():
        with open(file) as opened:
            return opened.read()

    with mock.patch("builtins.open", mock.mock_open(read_data="mocked")):
        assert load() == "mocked"
    assert load() == "old"
