"""The accelerator. Nothing here patches `os.stat` until it has been shown to be in use."""

import asyncio
import gc
import mmap
import os
import sys
import sysconfig
import time
from types import SimpleNamespace
from unittest import mock

import pytest
from internals import compiled
from support import hidden_edit, is_locked, python, python_calls, signature, write

from filecache import Watcher, cached_by_file, frozen, list_dir, read_text
from filecache.testing import coarse_clock

needs_it = pytest.mark.skipif(compiled is None, reason="this is the pure-Python build")


@pytest.fixture
def settle(monkeypatch):
    """Settles loaders by moving the library's clock alone, so that the disk's stat stays real."""
    real, ahead = time.clock_gettime_ns, [0]

    def now(clock):
        return real(clock) + ahead[0] * (clock == time.CLOCK_MONOTONIC)

    def settle(*calls):
        time.sleep(0.02)  # The disk's own tick must be over too.
        for _ in range(5):
            for call in calls:
                call()
            ahead[0] += 3 * 10**9

    monkeypatch.setattr(time, "clock_gettime_ns", now)
    return settle


@pytest.fixture
def path(tmp_path):
    return str(write(tmp_path / "auth.json", "old"))


def test_it_is_built_where_that_is_required():
    is_possible = os.name == "posix" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if not is_possible or os.environ.get("FILECACHE_NO_SPEEDUPS"):
        assert compiled is None
    elif os.environ.get("FILECACHE_REQUIRE_SPEEDUPS", "0") not in ("", "0"):
        assert compiled is not None
    else:
        pytest.skip("the build is optional here")


def test_version_says_which_build_is_in_use():
    shown = python("-m", "filecache", "--version").stdout
    assert ("with the C accelerator" if compiled else "pure Python") in shown
    plain = python("-m", "filecache", "--version", FILECACHE_NO_SPEEDUPS="1").stdout
    assert plain == "filecache 0.4.0 (pure Python)\n"


@needs_it
def test_a_settled_hit_runs_no_python_and_is_counted(path, settle):
    load = cached_by_file(path)(lambda: read_text(path))
    settle(load)
    hits = load.cache_info().hits
    assert python_calls(load) == 0
    assert load.cache_info().hits == hits + 1
    write(path, "new")
    assert load() == "new"


@needs_it
def test_it_sees_a_deletion_a_creation_and_a_clear(path, settle):
    inner = cached_by_file(path)(lambda: object())
    outer = cached_by_file()(lambda: inner())
    for change in (inner.cache_clear, lambda: os.unlink(path), lambda: write(path, "new")):
        settle(outer)
        before = outer()
        change()
        assert outer() is not before


@needs_it
def test_an_outer_load_rests_on_its_hit(path, settle):
    inner = cached_by_file(path)(lambda: read_text(path))
    first, second = (cached_by_file()(lambda: inner()) for _ in range(2))
    settle(first, inner)
    assert python_calls(inner) == 0
    assert second() == "old"
    write(path, "new")
    assert second() == "new"


@needs_it
def test_each_kind_of_method_gets_its_own_first_argument(path, settle):
    class Keys:
        @cached_by_file(path)
        def plain(self, name="a"):
            return self, name

        @cached_by_file(path)
        @classmethod
        def of_class(cls, name="a"):
            return cls, name

        @cached_by_file(path)
        @staticmethod
        def static(name="a"):
            return name

    one, two = Keys(), Keys()

    def results():
        return one.plain(), two.plain(name="b"), one.of_class("b"), two.static(), Keys.static("b")

    settle(results)
    assert results() == ((one, "a"), (two, "b"), (Keys, "b"), "a", "b")


@needs_it
def test_a_bad_call_is_refused_as_python_refuses_it(path, settle):
    load, keyed = cached_by_file(path)(lambda: 1), cached_by_file(path)(lambda name: 1)
    settle(load, lambda: keyed("a"))
    with pytest.raises(TypeError, match="takes 0 positional arguments"):
        load(1)
    with pytest.raises(TypeError, match="cannot be part of the cache key"):
        keyed(SimpleNamespace(unpicklable=lambda: 1))


@needs_it
@pytest.mark.by_stat
def test_it_steps_aside_for_a_mock_of_stat(path, settle):
    load = cached_by_file(path)(lambda: object())
    settle(load)
    before = load()
    with mock.patch("os.stat", side_effect=FileNotFoundError):
        assert load() is not before


@needs_it
def test_it_steps_aside_for_a_coarse_clock_and_a_frozen_block(path, settle):
    load = cached_by_file(path)(lambda: [read_text(path)])
    settle(load)
    with frozen(path), pytest.raises(RuntimeError, match="is frozen"):
        load()
    with coarse_clock(10**6):
        assert load() == ["old"]
        hidden_edit(path, "new")
        assert load() == ["new"]


@pytest.mark.posix("clock_gettime")
@pytest.mark.parametrize("kernel_events", [False, True])
@pytest.mark.parametrize("kind", ["file", "listing", "watcher"])
def test_a_finalizer_in_a_cycle_is_served_nothing_stale(path, settle, kind, kernel_events):
    """The collector clears weak references, and so ends our watches, before finalizers run."""
    folder, answers = os.path.dirname(path), []
    cached = cached_by_file(kernel_events=kernel_events)

    class Owner:
        def __del__(self):
            write(path, "edited"), write(f"{folder}/new", "")
            answers.append(self.ask())

    owner = Owner()
    owner.itself = owner
    if kind == "watcher":
        owner.ask, expected = Watcher(path, kernel_events=kernel_events).is_current, False
    elif kind == "file":
        owner.ask, expected = cached(lambda: read_text(path)), "edited"
    else:
        owner.ask, expected = cached(lambda: len(list_dir(folder))), 2
    settle(owner.ask)
    del owner
    gc.collect()
    assert answers == [expected]


@needs_it
@pytest.mark.parametrize("kernel_events", [False, True])
def test_a_million_hits_leak_nothing(tmp_path, settle, kernel_events):
    path, value = str(write(tmp_path / "caf\xe9", "old")), object()
    load = cached_by_file(lambda path: path, kernel_events=kernel_events)(lambda path: value)
    settle(lambda: load(path))

    def counts():
        gc.collect()
        return [sys.getrefcount(each) for each in (value, path, load)], sys.getallocatedblocks()

    references, blocks = counts()
    for _ in range(1_000_000):
        load(path)
    assert counts()[0] == references
    assert counts()[1] - blocks < 100


@needs_it
@pytest.mark.by_stat
@pytest.mark.parametrize("always_digest", [False, True])
def test_a_hit_that_compares_content_sees_what_stat_does_not(tmp_path, always_digest, as_if_alone):
    path = write(tmp_path / "key", "0" * 100)
    load = cached_by_file(always_digest=always_digest)(lambda: read_text(path)[0])
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = ord("1")  # The page is now dirty, so the next write moves no time.
        before = signature(path)
        assert [load() for _ in range(4)] == ["1"] * 4
        memory[0] = ord("2")
        assert (signature(path), load()) == (before, "2")


@needs_it
def test_a_hit_that_compares_content_drops_no_lock(tmp_path, as_if_alone):
    import fcntl

    path = write(tmp_path / "key", "0" * 100)
    load = cached_by_file(path, always_digest=True)(lambda: None)
    load(), load(), load()
    with path.open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        load(), load()
        assert is_locked(path)


@needs_it
def test_an_async_hit_and_a_path_in_the_home_folder(tmp_path, settle, monkeypatch):
    @cached_by_file("~/key")
    async def load():
        return read_text("~/key")

    for name in ("a", "b", "a"):
        monkeypatch.setenv("HOME", str(write(tmp_path / name / "key", name).parent))
        settle(lambda: asyncio.run(load()))
        assert asyncio.run(load()) == name
    write(tmp_path / "a" / "key", "c")
    assert asyncio.run(load()) == "c"
