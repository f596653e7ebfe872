"""Loaders that call loaders."""

import contextlib
import errno
import gc
import os
import tracemalloc

import pytest
from support import SECOND, hidden_edit, loads, reader, write

from filecache import Glob, cached_by_file, frozen, list_dir, read_text


@pytest.mark.parametrize("warm", [False, True])
def test_outer_inherits_through_several_levels(file, warm):
    inner = reader(file)
    middle = cached_by_file()(lambda: inner())
    outer = cached_by_file()(lambda: middle().upper())
    if warm:
        middle()
    assert [outer(), outer(), loads(outer)] == ["OLD", "OLD", 1]
    hidden_edit(file, "new")
    assert outer() == "NEW"


def test_outer_inherits_from_a_settled_hit(clock, file):
    inner = reader(file)
    clock.settle(inner, inner)
    outer = cached_by_file()(lambda: inner())
    outer(), outer()
    write(file, "new")
    assert outer() == "new"


@pytest.mark.parametrize("inner_size", [128, 0])
@pytest.mark.by_stat
def test_nested_loaders_settle_even_on_a_future_date(clock, file, io_calls, inner_size):
    os.utime(file, ns=(0, clock.now + 10**6 * SECOND))
    inner = reader(file, maxsize=inner_size)
    outer = cached_by_file(file)(lambda: inner())
    clock.settle(outer), clock.settle(outer)
    io_calls.clear()
    assert [outer(), loads(outer), io_calls] == ["old", 2, {"stat": 1}]


def test_inner_always_digest_is_inherited(clock, file):
    clock.tick = 10**6 * SECOND
    inner = reader(file, always_digest=True)
    outer = cached_by_file(file)(lambda: inner())
    clock.settle(outer, outer)
    hidden_edit(file, "new")
    assert outer() == "new"


@pytest.mark.parametrize("by", ["source", "key"])
def test_profile_switch_reloads_the_outer(clock, tmp_path, by):
    paths = [write(tmp_path / name, name) for name in "ab"]
    decorate = (
        cached_by_file(lambda: paths[0])
        if by == "source"
        else cached_by_file(*paths, key=lambda: paths[0])
    )
    inner = decorate(lambda: paths[0].read_text())
    middle = cached_by_file()(lambda: inner())
    outer = cached_by_file()(lambda: middle())
    for expected in "aba":
        assert outer() == expected
        clock.settle(outer, outer)
        paths.reverse()


def test_temporary_instance_inside_a_loader_still_caches(file):
    class Store:
        path = file

        @cached_by_file(lambda self: self.path)
        def inner(self):
            return file.read_text()

        @cached_by_file()
        def middle(self):
            return self.inner()

    outer = cached_by_file()(lambda: Store().middle())
    assert [outer(), outer(), loads(outer)] == ["old", "old", 1]


def test_swallowed_inner_error_still_ties_the_outer_to_the_file(file):
    inner = cached_by_file(file)(lambda: int(file.read_text()))

    @cached_by_file()
    def outer():
        with contextlib.suppress(ValueError):
            return inner()

    assert [outer(), outer(), loads(outer)] == [None, None, 1]
    hidden_edit(file, "123")
    assert outer() == 123


def test_swallowed_error_of_an_inner_callable_is_not_cached(file):
    chosen = {}
    inner = cached_by_file(lambda: chosen["path"])(lambda: file.read_text())

    @cached_by_file()
    def outer():
        with contextlib.suppress(KeyError):
            return inner()

    assert outer() is None
    chosen["path"] = file
    assert outer() == "old"
    chosen.clear()
    assert outer() is None


def test_stacked_decorators(file):
    other = write(file.with_name("other"), "x")
    load = cached_by_file(other)(reader(file))
    load()
    hidden_edit(file, "new")
    assert load() == "new"


def test_one_swallowed_error_does_not_excuse_the_next(file):
    chosen = {}
    broken = cached_by_file(file)(lambda: {}["absent"])
    inner = cached_by_file(lambda: chosen["path"])(lambda: "loaded")

    @cached_by_file()
    def outer():
        for call in (broken, inner):
            gc.collect(0)  # So that the second error can get the address of the first.
            with contextlib.suppress(KeyError):
                return call()
        return "default"

    for _ in range(20):
        chosen.clear()
        assert outer() == "default"
        chosen["path"] = file
        assert outer() == "loaded"


def test_what_was_frozen_for_an_inner_call_is_not_trusted_outside(file):
    inner = reader(file)

    @cached_by_file()
    def outer():
        with frozen(file):
            return inner()

    outer()
    hidden_edit(file, "new")
    assert outer() == "new"


def loop_of_links(path):
    path.symlink_to(path.name)


@pytest.mark.parametrize(
    ("spoil", "read"),
    [
        (os.mkdir, read_text),
        (loop_of_links, read_text),
        (loop_of_links, list_dir),
        (lambda path: path.symlink_to(os.devnull), lambda path: read_text(path) or "1"),
        (loop_of_links, cached_by_file(lambda path: path)(lambda path: path.read_text())),
        (lambda path: None, lambda path: Glob(path.with_name("x" * 300), "*").paths()),
    ],
)
@pytest.mark.posix("these errors")
def test_stacked_diamonds_over_what_cannot_be_read_run_each_key_once(clock, tmp_path, spoil, read):
    spoil(path := tmp_path / "local.conf")

    @cached_by_file()
    def module(layer, side):
        if layer:
            return module(layer - 1, 0) + module(layer - 1, 1)
        with contextlib.suppress(OSError):
            return len(read(path))
        return 1

    assert [module(10, 0), loads(module)] == [1024, 21]
    assert [module(10, 0), loads(module)] == [1024, 42]  # No later call is served from it.


def test_an_uncached_inner_result_follows_its_outer_loaders_edits(file):
    (local := file.with_name("local")).mkdir()

    @cached_by_file()
    def inner():
        with contextlib.suppress(OSError):
            return read_text(file) + read_text(local)
        return read_text(file)

    @cached_by_file()
    def outer():
        seen = [inner(), inner()]
        hidden_edit(file, "new")
        seen += [inner()]
        local.rmdir(), write(local, "!")
        return [*seen, inner()]

    assert [outer(), loads(inner)] == [["old", "old", "new", "new!"], 3]


def test_an_inner_call_sees_an_edit_to_a_source_that_we_cannot_read(file, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "")

    inner = cached_by_file(file)(lambda: os.path.getsize(file))
    outer = cached_by_file()(lambda: [inner(), write(file, "longer") and inner()])
    monkeypatch.setattr(os, "read", refuse)
    assert outer() == [3, 6]


@pytest.mark.by_stat
def test_many_keys_over_one_large_inner_entry_share_its_guard(clock, tmp_path):
    def bytes_for(count):
        paths = [write(tmp_path / str(count) / str(number), "x") for number in range(count)]
        inner = cached_by_file(*paths)(lambda: 1)
        outer = cached_by_file(maxsize=None)(lambda key: inner())
        clock.settle(inner, inner)
        gc.collect()  # It empties Python's free lists, which would hide some bytes and add others.
        tracemalloc.start()
        for key in [*range(count)] * 2:
            outer(key)
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        write(paths[-1], "y")
        assert [outer(0), loads(outer)] == [1, count + 1]
        return size

    assert bytes_for(200) < 5 * bytes_for(50)


@pytest.mark.by_stat
def test_an_edit_under_a_deep_chain_costs_in_proportion(clock, tmp_path, io_calls):
    def stats_for(depth):
        paths = [write(tmp_path / str(depth) / str(number), "x") for number in range(depth + 1)]
        level = cached_by_file(maxsize=None)(
            lambda n: read_text(paths[n]) + (level(n - 1) if n else "")
        )
        clock.settle(lambda: level(depth), lambda: level(depth))
        write(paths[0], "y")
        io_calls.clear()
        assert level(depth)[-1] == "y"
        return io_calls["stat"]

    assert stats_for(100) < 3 * stats_for(50)
