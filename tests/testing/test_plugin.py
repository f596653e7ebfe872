"""filecache.testing, as a user's test suite meets it."""

import dataclasses
import math
import os
import shutil
from pathlib import Path

import pytest
from internals import differs
from support import python, write

from filecache import testing

PRELUDE = """
import asyncio, json, os, pathlib, tempfile, threading, traceback
import pytest
from filecache import *

DATA = pathlib.Path("data.json")
DATA.write_text('["hunter2"]')
"""


@pytest.fixture
def run(pytester):
    def run(tests, *options):
        pytester.makepyfile(PRELUDE + tests)
        return pytester.runpytest_subprocess("--tb=short", *options)

    return run


def test_coarse_clock_rounds_every_way_to_ask(tmp_path, coarse_clock):
    file = write(tmp_path / "f", "x")
    os.utime(file, ns=(0, 7_900_000_000))
    with file.open() as opened, os.scandir(tmp_path) as entries:
        stats = [file.stat(), os.lstat(file), os.fstat(opened.fileno()), next(entries).stat()]
    assert {(st.st_mtime_ns, st.st_mtime, st[8], st.st_size) for st in stats} == {(7e9, 7, 7, 1)}
    assert [os.path.getmtime(file), stats[0].st_ctime_ns % 10**9] == [7, 0]


def test_coarse_clock_leaves_shutil_working_and_is_undone(tmp_path):
    file = write(tmp_path / "a/b/f", "x")
    os.utime(file, ns=(0, 7_900_000_000))
    with testing.coarse_clock(2, offset=10):
        assert file.stat().st_mtime == 16
        assert all(isinstance(entry, os.DirEntry) for entry in os.scandir(tmp_path))
        assert os.stat in os.supports_fd
        shutil.copytree(tmp_path / "a", tmp_path / "copy")
        assert list(tmp_path.glob("copy/**/f")) == [tmp_path / "copy/b/f"]
        shutil.rmtree(tmp_path / "copy")
    assert file.stat().st_mtime_ns == 7_900_000_000


def test_helpers_need_no_pytest():
    script = "import sys, filecache.testing; print('pytest' in sys.modules)"
    assert python("-c", script).stdout == "False\n"


def test_clearing_fixture(run):
    tests = """
load = cached_by_file(DATA)(lambda: 1)
load()
def test_before(filecache_clear):
    assert load.cache_info().currsize == 0
    load()
def test_after():
    assert load.cache_info().currsize == 0
"""
    run(tests, "-p", "filecache.testing").assert_outcomes(passed=2)


def test_the_clearing_fixture_neither_reads_writes_nor_deletes_a_store(run):
    tests = """
def stored():
    return {path: path.read_bytes() for path in pathlib.Path("store").glob("*/*")}
@cached_by_file(store="store", isolated=True)
def load(key):
    return read_text(DATA)
load(1)
BEFORE = stored()
def test_under_it(filecache_clear):
    load(1), load(2), load.cache_refresh(1)
    assert (load.cache_info().misses, stored()) == (3, BEFORE)
def test_after():
    load(1)
    assert (load.cache_info().misses, len(BEFORE)) == (0, 1)
"""
    run(tests, "-p", "filecache.testing").assert_outcomes(passed=2)


FAULTY = """
@cached_by_file(DATA, follow=False)
def shared():
    return {"users": json.loads(DATA.read_text()), "lock": threading.Lock()}

@cached_by_file(follow=False)
async def ambient():
    return os.environ.get("MODE")

def test_mutated():
    shared()["users"].append("x")
    shared()

def test_ambient(monkeypatch):
    asyncio.run(ambient())
    monkeypatch.setenv("MODE", "hunter3")
    asyncio.run(ambient())

def test_inner_of_an_outer(monkeypatch):
    inner = cached_by_file(follow=False)(lambda: os.environ.get("MODE"))
    outer = cached_by_file()(lambda: [inner()])
    outer()
    monkeypatch.setenv("MODE", "x")
    outer()
"""


@pytest.mark.long
def test_check_is_off_unless_asked_for(run):
    run(FAULTY).assert_outcomes(passed=3)


def test_check_names_the_site_the_file_and_the_remedy(run):
    result = run(FAULTY, "--filecache-check")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(
        [
            "*.shared served a cached value for 'data.json'*copy=True*",
            "*.ambient served a cached value*",
        ]
    )
    result.stdout.no_fnmatch_line("*hunter*")


@pytest.mark.long
def test_check_raises_no_false_alarm(run, pytester):
    pytester.makepyfile(lazy="open('data.json').close()")
    tests = """
@cached_by_file(DATA)
def inner():
    return json.loads(DATA.read_text())

@cached_by_file()
def busy():
    import lazy
    import importlib.metadata, mimetypes
    importlib.metadata.version("pytest")
    mimetypes.init()
    open("lock", "a+").close()
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(folder + "/sub")
    traceback.format_stack()
    pathlib.Path(os.__file__).read_bytes()
    pathlib.Path("log.txt").write_text("loaded")
    pathlib.Path(os.devnull).read_bytes()
    with tempfile.NamedTemporaryFile() as scratch:
        if os.name == "posix":  # Windows does not let it be opened twice.
            pathlib.Path(scratch.name).read_bytes()
    return [inner(), DATA.resolve().read_text(), object(), float("nan"), lambda: 1]

@cached_by_file(keep_last_on=ValueError, copy=True)
def tolerant():
    return json.loads(read_text(DATA))

def test_busy():
    assert busy() is busy()

client = cached_by_file()(lambda: object())
holder = cached_by_file()(lambda: {"client": client()})

def test_inner_object_was_replaced():
    holder()
    client.cache_clear()
    holder()

def test_last_good():
    tolerant().clear()
    tolerant()
    DATA.write_text("{")
    assert tolerant() == tolerant()
"""
    run(tests, "--filecache-check").assert_outcomes(passed=3)


class Array:
    def __eq__(self, other):
        raise ValueError("ambiguous")


@dataclasses.dataclass
class Settings:
    port: int
    client: object


def cyclic():
    value = [object()]
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [object, Array, cyclic, lambda: math.inf - math.inf, lambda: {object(): 1}, lambda: {object()}],
)
def test_values_without_a_meaningful_equality_do_not_differ(make):
    assert not differs(make(), make(), make())
    assert differs(*(Settings(port, make()) for port in (3, 5, 5)))


@pytest.mark.parametrize(
    ("cached", "fresh"), [({"a": 1}, {"b": 1}), ({1}, {2}), (Path("a"), Path("b")), (None, [])]
)
def test_values_that_differ(cached, fresh):
    assert differs(cached, fresh, fresh)


@pytest.mark.long
def test_check_ends_with_findings_and_heeds_the_marker(run):
    tests = """
@cached_by_file("absent.json")
def unused(): ...

@cached_by_file(lambda path: path, tags="allowlist", keep_last_on=ValueError)
def per_call(path): ...

def test_used(tmp_path, filecache_clear):
    per_call(tmp_path / "one")
    per_call(tmp_path / "two")

@pytest.mark.no_filecache_check
def test_left_out():
    runs = []
    load = cached_by_file()(lambda: runs.append(DATA.read_text()))
    load(), load()
    assert len(runs) == 1
    careless()

careless = cached_by_file("absent.json", follow=False)(DATA.read_text)

def test_checked_again():
    careless(), DATA.write_text("[]"), careless()
"""
    result = run(tests, "--filecache-check", "--strict-markers")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*= filecache audit =*",
            "error: *per_call ?fails-open?",
            "warning: *per_call ?missing-file?",
        ]
    )
    result.stdout.no_fnmatch_line("*unused*")


@pytest.mark.long
def test_check_blames_neither_a_store_nor_kernel_events(run):
    tests = """
def parse():
    return read_text(DATA)

def test_it():
    for _ in range(2):
        load = cached_by_file(store="store", kernel_events=True)(parse)
        assert load() == load()
"""
    run(tests, "--filecache-check").assert_outcomes(passed=1)


@pytest.mark.long
def test_check_leaves_stored_entries_alone_and_still_sees_their_loaders(run, pytester):
    pytester.makepyfile(
        app="""
        import pathlib, filecache
        load = filecache.cached_by_file("absent", store="store", follow=False)(lambda: open_it())
        open_it = lambda: pathlib.Path("data.json").read_text()
        """,
        conftest="import app",
    )
    write(pytester.path / "data.json", '["hunter2"]')
    assert python("-c", "import app; app.load()", cwd=pytester.path).stderr == ""
    (entry,) = pytester.path.glob("store/*/*")
    before = entry.read_bytes()
    tests = """
@pytest.mark.no_filecache_check
def test_left_out(): ...

def test_undeclared():
    __import__("app").load(), DATA.write_text("[]"), __import__("app").load()
"""
    run(tests, "--filecache-check").assert_outcomes(passed=1, failed=1)
    assert entry.read_bytes() == before


@pytest.mark.long
def test_it_may_be_imported_before_pytest_starts(tmp_path):
    write(tmp_path / "test_it.py", "def test_it(): ...")
    script = "import filecache.testing, pytest; raise SystemExit(pytest.main(['-W', 'error']))"
    assert "1 passed" in python("-c", script, cwd=tmp_path).stdout
