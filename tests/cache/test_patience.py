"""Callers that give up waiting for a load, since one of them may hold a lock that it needs."""

import asyncio
import contextlib
import logging
import signal
import sys
import threading
import time
import types

import pytest
import trio
import trio.testing
from internals import TIMERS_OF_WAITING, setting
from support import (
    PATIENCE,
    Gate,
    in_thread,
    is_waiting,
    loads,
    on_signal,
    runs_trio,
    wait_until,
    waiting,
)

from filecache import cached_by_file


@pytest.fixture
def patience(monkeypatch):
    assert getattr(*setting("PATIENCE")) <= 10
    monkeypatch.setattr(*setting("PATIENCE"), 0.5)
    return 0.5


@pytest.fixture
def strict_order(monkeypatch):
    """With the library's clock stopped, no caller misses its turn, however long it stalls."""
    clock = types.SimpleNamespace(monotonic=lambda: 0.0)
    for module in TIMERS_OF_WAITING:
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def check_turns(patience, caplog):
    """A busy machine may stall any thread for seconds, so the bound follows the clock."""
    began = time.monotonic()

    def check(load, first=None):
        assert loads(load) <= 1 + round((time.monotonic() - began) / patience)
        (warning,) = [each for each in caplog.records if "lock that the loader" in each.message]
        assert first in (None, warning.thread)

    return check


def test_a_caller_that_holds_the_loaders_lock_gets_out(file, strict_order, check_turns):
    lock = threading.RLock()

    @cached_by_file(file)
    def load():
        with lock:
            return object()

    def crowd():
        wait_until(lambda: waiting() or loads(load) > 1)  # The holder may have given up already.
        return [in_thread(load) for _ in range(100)]

    with lock:
        leader = in_thread(load)
        wait_until(lambda: loads(load))
        others = in_thread(crowd)
        assert load() is load()
    assert all(call.result(PATIENCE) for call in [leader, *others.result(PATIENCE)])
    check_turns(load, first=threading.get_ident())


@pytest.mark.parametrize("style", ["with", "acquire"])
def test_the_holder_gets_out_among_callers_that_look_alike(file, patience, style):
    locks = [threading.RLock() for _ in range(5)]
    holding = threading.Barrier(len(locks) + 1)

    @cached_by_file(file)
    def load():
        if style == "acquire":
            locks[-1].acquire()
            return locks[-1].release()
        with locks[-1]:
            return None

    def work(place):
        with locks[place]:
            holding.wait(PATIENCE)
            wait_until(lambda: loads(load) and (place < 4 or waiting() + loads(load) >= 5))
            load()

    calls = [in_thread(work, place) for place in range(5)]
    holding.wait(PATIENCE)
    calls.append(in_thread(load))
    for call in reversed(calls):
        call.result(PATIENCE)
    assert loads(load) > 1


def test_a_slow_load_causes_no_stampede(file, patience, check_turns):
    done = threading.Event()
    load = cached_by_file(file)(lambda: done.wait(PATIENCE))
    calls = [in_thread(load) for _ in range(50)]
    wait_until(lambda: loads(load) > 1)
    time.sleep(patience / 2)
    done.set()
    assert all(call.result(PATIENCE) for call in calls)
    check_turns(load)


@pytest.mark.parametrize(
    ("delays", "newcomers"),
    [([0, 0.02, 0.04, 0.06, 0.08], 0), ([0.1, 0.02, 0.02, 0.02, 0.02], 55)],
    ids=["the first is quickest", "the first is slowest"],
)
def test_callers_that_wake_together_give_up_in_turn(
    file, strict_order, check_turns, delays, newcomers
):
    done = threading.Event()
    load = cached_by_file(file)(lambda: done.wait(PATIENCE))

    def call_slowly(delay):
        """Stall in the next two calls after each wait, as a thread may on a busy machine."""
        stalls = []

        def trace(frame, event, argument):
            if frame.f_code.co_name == "wait":
                stalls[:] = delay, delay
            elif stalls:
                time.sleep(stalls.pop())

        sys.settrace(trace)
        load()
        return threading.get_ident()

    calls = [in_thread(load)]
    wait_until(lambda: loads(load))
    for delay in delays:
        calls.append(in_thread(call_slowly, delay))
        wait_until(lambda: waiting() + loads(load) >= len(calls))
    for _ in range(newcomers):
        calls.append(in_thread(load))
        time.sleep(0.01)
    wait_until(lambda: loads(load) > 2)
    done.set()
    results = [call.result(PATIENCE) for call in calls]
    check_turns(load, first=results[1])


@pytest.mark.parametrize("callers_ahead", [0, 1])
def test_a_log_handler_may_call_a_loader_that_logs(file, patience, callers_ahead):
    """The handler holds its own lock meanwhile, and gets our warning too."""
    log, in_handler = logging.getLogger("filecache.program"), threading.Event()

    @cached_by_file(file)
    def load():
        assert in_handler.wait(PATIENCE)
        log.warning("loading")

    class Handler(logging.Handler):
        def emit(self, record):
            if record.msg != "loading":
                in_handler.set()
                load()

    log.parent.addHandler(handler := Handler())
    try:
        calls = [in_thread(load) for _ in range(1 + callers_ahead)]
        wait_until(lambda: waiting() + loads(load) >= len(calls))
        for call in [in_thread(log.warning, "a request"), *calls]:
            assert call.result(PATIENCE) is None
    finally:
        log.parent.removeHandler(handler)
    assert loads(load) > 1


@pytest.mark.posix("signals to a thread")
def test_the_holder_gets_out_while_the_first_waiter_is_in_a_signal_handler(file, patience):
    lock, holding, main = threading.RLock(), threading.Event(), threading.get_ident()

    @cached_by_file(file)
    def load():
        assert lock.acquire(timeout=PATIENCE)
        lock.release()
        return "loaded"

    def hold():
        with lock:
            holding.set()
            wait_until(lambda: waiting() + loads(load) >= 2)
            signal.pthread_kill(main, signal.SIGUSR1)
            return load()

    holder = in_thread(hold)
    assert holding.wait(PATIENCE)
    leader = in_thread(load)
    wait_until(lambda: loads(load))
    with on_signal(signal.SIGUSR1, load.__wrapped__):
        assert load() == holder.result(PATIENCE) == leader.result(PATIENCE) == "loaded"


def test_a_missed_turn_goes_to_the_next_in_line(file, patience, strict_order, check_turns):
    done, first, second = threading.Event(), Gate(), Gate()
    load = cached_by_file(file)(lambda: done.wait(PATIENCE))

    def call_and_stall(gate):
        sys.settrace(lambda frame, *_: gate() if is_waiting(frame) else None)
        return load() and threading.get_ident()

    calls = [in_thread(load)]
    wait_until(lambda: loads(load))
    for gate in (first, second):
        calls.append(in_thread(call_and_stall, gate))
        gate.wait()
    calls += [in_thread(load) for _ in range(5)]
    wait_until(lambda: waiting() == 5)
    strict_order.monotonic = lambda: 2 * patience  # The first one's turn has come and gone.
    time.sleep(2 * patience)  # The five behind wake before the second does.
    second.open()
    wait_until(lambda: loads(load) > 1)
    done.set(), first.open()
    results = [call.result(PATIENCE) for call in calls]
    check_turns(load, first=results[2])


@pytest.mark.posix("signals to a thread")
def test_a_signal_handlers_call_has_the_place_of_its_thread(file, strict_order, check_turns):
    done, main = threading.Event(), threading.get_ident()
    load = cached_by_file(file)(lambda: threading.get_ident() == main or done.wait(PATIENCE))

    def crowd():
        wait_until(lambda: waiting() or loads(load) > 1)
        calls = [in_thread(load) for _ in range(5)]
        wait_until(lambda: waiting() == 6 or loads(load) > 1)
        signal.pthread_kill(main, signal.SIGUSR1)
        return calls

    leader = in_thread(load)
    wait_until(lambda: loads(load))
    with on_signal(signal.SIGUSR1, load):
        others = in_thread(crowd)
        assert load()
        done.set()
        assert all(call.result(PATIENCE) for call in [leader, *others.result(PATIENCE)])
    check_turns(load, first=main)


@runs_trio
def test_waiters_keep_their_places_when_one_that_gave_up_is_cancelled(file, patience, strict_order):
    scopes, order = {}, []

    @cached_by_file(file)
    async def load():
        order.append(trio.lowlevel.current_task().name)
        if len(order) > 1:
            scopes[order[-1]].cancel()
        await trio.sleep_forever()

    async def call(name):
        with trio.CancelScope() as scopes[name]:
            await load()

    async def main():
        async with trio.open_nursery() as nursery:
            for name in "abcdefgh":
                nursery.start_soon(call, name, name=name)
                await trio.testing.wait_all_tasks_blocked()
            while len(order) < 4:
                await trio.sleep(0.01)
            nursery.cancel_scope.cancel()

    trio.run(main)
    assert order[:4] == list("abcd")


def test_a_task_that_holds_what_the_loader_needs_gets_out(file, patience):
    free, holder = asyncio.Event(), []

    @cached_by_file(file)
    async def load():
        if asyncio.current_task() not in holder:  # A lock that one task may take twice.
            await free.wait()
        return "loaded"

    async def main():
        holder.append(asyncio.current_task())
        leader = asyncio.create_task(load())
        await asyncio.sleep(0)
        assert await load() == "loaded"
        free.set()
        assert await leader == "loaded"

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


@pytest.mark.parametrize("load_takes", [0, 0.3])
def test_a_hung_load_does_not_block_callers_with_timeouts(file, patience, load_takes):
    served, cancelled = [], []

    @cached_by_file(file)
    async def load():
        try:
            await asyncio.sleep(load_takes if loads(load) > 1 else PATIENCE)
        except asyncio.CancelledError:
            cancelled.append(1)
            raise
        return "loaded"

    async def request():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                served.append(await load())

    async def main():
        async with asyncio.TaskGroup() as requests:
            while not served:
                requests.create_task(request())
                await asyncio.sleep(0.01)
        await asyncio.sleep(0)
        assert cancelled  # The hung one too, now that nobody waits for it.
        assert len(asyncio.all_tasks()) <= 2

    asyncio.run(asyncio.wait_for(main(), PATIENCE / 2))
