"""A loader is called or cleared at each line of a load or a clear."""

import itertools
import os
import sys
import threading

import pytest
from internals import setting
from support import LIBRARY, PATIENCE, in_thread, wait_until

from filecache import cached_by_file, list_sites


def run_with_a_call_at(line, change, call):
    """Tell whether *change* got that far. The call is made as a signal handler would make it."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(os.path.join(LIBRARY, "_cache")):
            return None
        if event == "line" and next(lines) == line:
            call()
        return trace

    sys.settrace(trace)
    try:
        change()
    finally:
        sys.settrace(None)
    return next(lines) > line


@pytest.mark.parametrize(
    "prepare",
    [lambda inner: inner.cache_clear, lambda inner: lambda: inner.cache_invalidate(1)],
    ids=["clear", "invalidate"],
)
@pytest.mark.parametrize("is_empty", [False, True])
def test_the_next_clear_still_reaches_the_outer_loader(file, prepare, is_empty):
    def race_at(line):
        answers = ["old"]
        inner = cached_by_file(file, maxsize=1)(lambda key: answers[-1])
        outer = cached_by_file()(lambda: inner(1))
        inner(1)
        change = prepare(inner)
        if is_empty:
            change()
        has_raced = run_with_a_call_at(line, change, outer)
        assert outer() == "old"
        inner(2)
        answers.append("new")
        inner.cache_clear()
        assert outer() == "new", line
        return has_raced

    at_each_line(race_at)


def at_each_line(race_at):
    assert len(list(itertools.takewhile(race_at, itertools.count()))) > 5


def test_a_call_returns_wherever_a_clear_lands(file):
    def race_at(line):
        load = cached_by_file(file)(lambda key: key)
        return in_thread(run_with_a_call_at, line, lambda: load(1), load.cache_clear).result(
            PATIENCE
        )

    at_each_line(race_at)


@pytest.mark.parametrize("method", ["cache_clear", "cache_invalidate"])
def test_a_clear_during_a_load_holds_wherever_it_lands(file, method):
    def race_at(line):
        answers = iter(["old"])
        load = cached_by_file(file, follow=False)(lambda: next(answers, "new"))

        def clear():
            next(answers, None), getattr(load, method)()

        has_raced = run_with_a_call_at(line, load, clear)
        assert load() == ("new" if has_raced else "old"), line
        return has_raced

    at_each_line(race_at)


def test_a_clear_during_the_opening_of_a_slot_does_not_spin(file):
    """This lands within a line, between the slot's insertion and its first use."""
    load = cached_by_file(file)(lambda key: key)

    def clear_once(frame, event, function):
        if event == "c_return" and function.__name__ == "setdefault":
            sys.setprofile(None)
            load.cache_clear()

    assert in_thread(lambda: sys.setprofile(clear_once) or load(1)).result(PATIENCE) == 1


@pytest.mark.parametrize("first", ["cache_clear", "cache_invalidate"])
@pytest.mark.parametrize("second", ["cache_clear", "cache_invalidate"])
def test_a_clear_during_another_has_reached_the_outer_loader_when_it_returns(file, first, second):
    def race_at(line):
        answers = iter(["old"])
        inner = cached_by_file(file)(lambda: next(answers, "new"))
        outer = cached_by_file()(lambda: inner())
        outer(), outer()

        def clear_and_call():
            getattr(inner, second)()
            assert outer() == "new", line

        return run_with_a_call_at(line, getattr(inner, first), clear_and_call)

    at_each_line(race_at)


def test_clearing_and_listing_beside_threads_that_load(file, no_old_sites):
    """Only a free-threaded build can change a dictionary while C code goes through it."""
    load, done = cached_by_file(file, maxsize=500)(lambda key: key), threading.Event()

    def fill():
        return all(
            load(key) == key
            for key in itertools.takewhile(lambda _: not done.is_set(), itertools.count())
        )

    fillers = [in_thread(fill) for _ in range(2)]
    try:
        for _ in range(1 if getattr(sys, "_is_gil_enabled", lambda: True)() else 30):
            wait_until(lambda: load.cache_info().currsize > 300)
            for _ in range(20):
                list_sites()
            load.cache_clear()
    finally:
        done.set()
    assert all(filler.result(PATIENCE) for filler in fillers)


def test_a_handler_that_waits_for_another_threads_miss_ends(file, monkeypatch):
    """Wherever it lands, even under the table's lock."""
    monkeypatch.setattr(*setting("_PATIENCE"), 0.001)
    other = cached_by_file(file, maxsize=0)(lambda: 1)

    def race_at(line):
        load = cached_by_file(file)(lambda: 1)
        return run_with_a_call_at(line, load, lambda: in_thread(other).result(PATIENCE))

    at_each_line(race_at)
