import os
import signal
import threading

import pytest
from support import PATIENCE, Gate, hidden_edit, in_thread, loads, wait_until, waiting

from filecache import cached_by_file, read_text


def gated_reader(file, gate, declared=True):
    @cached_by_file(*[file] * declared)
    def load(name="a"):
        text = file.read_text() if declared else read_text(file)
        gate()
        return text

    return load


@pytest.mark.parametrize("seconds_in_load", [0, 10])
def test_a_stampede_loads_once(clock, file, seconds_in_load):
    load = gated_reader(file, gate := Gate())
    calls = [in_thread(load) for _ in range(32)]
    wait_until(lambda: waiting() == 31)
    clock.advance(seconds_in_load)
    gate.open()
    assert [call.result(PATIENCE) for call in calls] == ["old"] * 32
    assert load.cache_info()[:2] == (31, 1)


def test_a_stampede_after_an_edit_loads_once(file):
    load = gated_reader(file, lambda: None)
    barrier = threading.Barrier(32)
    for number in range(20):
        hidden_edit(file, f"{number:03}")
        calls = [in_thread(lambda: (barrier.wait(PATIENCE), load())[1]) for _ in range(32)]
        assert {call.result(PATIENCE) for call in calls} == {f"{number:03}"}
        assert loads(load) == number + 1


@pytest.mark.parametrize("error", [ValueError, ConnectionError])
def test_waiters_share_an_error(file, error):
    gate = Gate()

    @cached_by_file(file)
    def load():
        gate()
        raise error

    calls = [in_thread(load) for _ in range(8)]
    wait_until(lambda: waiting() == 7)
    gate.open()
    assert {type(call.exception(PATIENCE)) for call in calls} == {error}
    assert loads(load) == 1


@pytest.mark.parametrize("declared", [True, False])
def test_caller_after_an_edit_overtakes_an_older_load(file, declared):
    load = gated_reader(file, gate := Gate(), declared)
    early = in_thread(load)
    gate.wait()
    hidden_edit(file, "new")
    assert in_thread(load).result(PATIENCE) == "new"
    gate.open()
    assert early.result(PATIENCE) == "old"
    assert [load(), loads(load)] == ["new", 2]


def test_waiter_checks_what_it_waited_for(file):
    """The edit comes after the old load's read, but before we can know of that read."""
    gate = Gate()
    inner = gated_reader(file, gate)
    outer = cached_by_file()(lambda: inner())
    early = in_thread(outer)
    gate.wait()
    hidden_edit(file, "new")
    late = in_thread(outer)
    wait_until(waiting)
    gate.open()
    assert (early.result(PATIENCE), late.result(PATIENCE)) == ("old", "new")


def test_other_keys_do_not_wait(file):
    gate = Gate()
    load = cached_by_file(file)(lambda name: gate() if name == "slow" else name)
    load("hit")
    slow = in_thread(load, "slow")
    gate.wait()
    assert in_thread(lambda: [load("hit"), load("miss")]).result(PATIENCE) == ["hit", "miss"]
    gate.open()
    slow.result(PATIENCE)


@pytest.mark.parametrize("method", ["cache_clear", "cache_invalidate"])
def test_clearing_holds_against_a_load_in_flight(file, method):
    gate, state = Gate(), ["before"]
    load = cached_by_file(file)(lambda: (state[0], gate())[0])
    early = in_thread(load)
    gate.wait()
    state[0] = "after"
    getattr(load, method)()
    assert in_thread(load).result(PATIENCE) == "after"
    getattr(load, method)()
    gate.open()
    assert early.result(PATIENCE) == "before"
    assert load() == "after"


def test_re_entry(file):
    load = cached_by_file(file)(lambda: "inner" if loads(load) > 1 else f"outer {load()}")
    assert in_thread(load).result(PATIENCE) == "outer inner"
    assert load() == "outer inner"


def test_two_loads_that_need_each_other(file):
    barrier = threading.Barrier(2)

    @cached_by_file(file)
    def load(name):
        if loads(load) <= 2:
            barrier.wait(PATIENCE)
            load("b" if name == "a" else "a")
        return name

    calls = [in_thread(load, name) for name in "ab"]
    assert [call.result(PATIENCE) for call in calls] == ["a", "b"]


def test_finalizer_of_a_dropped_value_runs_outside_the_lock(file):
    other = cached_by_file(maxsize=0)(lambda: "loaded")
    results = []

    class Value:
        def __del__(self):
            results.append(in_thread(other).result(PATIENCE))

    load = cached_by_file(file, maxsize=1)(lambda name: Value())
    load("a")
    load("evicts")
    hidden_edit(file, "new")
    load("evicts")
    load.cache_invalidate("evicts")
    load("b")
    load.cache_clear()
    assert results == ["loaded"] * 4


def test_interrupt_in_a_loader_frees_the_waiters(file):
    gate = Gate()

    @cached_by_file(file, keep_last_on=Exception)
    def load():
        if loads(load) == 1:
            gate()
            raise KeyboardInterrupt
        return file.read_text()

    leader = in_thread(load)
    gate.wait()
    others = [in_thread(load) for _ in range(4)]
    wait_until(lambda: waiting() == 4)
    gate.open()
    assert isinstance(leader.exception(PATIENCE), KeyboardInterrupt)
    assert [call.result(PATIENCE) for call in others] == ["old"] * 4
    assert [load(), loads(load)] == ["old", 2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix("fork")
def test_fork_while_another_thread_loads(file):
    load = gated_reader(file, gate := Gate())
    in_flight = in_thread(load)
    gate.wait()
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(PATIENCE)
            os._exit([load(), load(), loads(load)] != ["old", "old", 2])
        finally:
            os._exit(1)
    gate.open()
    assert os.waitpid(pid, 0)[1] == 0
    assert in_flight.result(PATIENCE) == "old"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix("fork")
def test_fork_inside_the_loader(file):
    parent = os.getpid()
    load = cached_by_file(file)(lambda: os.fork() if os.getpid() == parent else 0)
    try:
        pid = load()
        if os.getpid() != parent:
            signal.alarm(PATIENCE)
            os._exit(load())
    finally:
        if os.getpid() != parent:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def test_a_load_that_ends_during_a_clear_leaves_the_key_usable(file):
    gate, during_the_clear = Gate(), []

    class Value:
        def __del__(self):
            while during_the_clear:
                during_the_clear.pop(0)()

    @cached_by_file(file)
    def inner(name):
        return Value() if name != "slow" else gate() or name

    outer = cached_by_file()(lambda: inner("slow"))
    for name in range(20):
        inner(name)
    early = in_thread(inner, "slow")
    gate.wait()
    during_the_clear += [outer, gate.open, lambda: early.result(PATIENCE)]
    inner.cache_clear()
    assert not during_the_clear
    assert in_thread(inner, "slow").result(PATIENCE) == "slow"
