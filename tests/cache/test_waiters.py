"""Callers that share a load: their errors, their patience, and the end of the process."""

import asyncio
import contextlib
import dataclasses
import gc
import json
import subprocess
import sys
import threading
import time
import traceback

import pytest
from internals import setting
from support import (
    PATIENCE,
    Gate,
    in_thread,
    loads,
    needing_rust,
    python,
    wait_until,
    waiting,
    write,
)

from filecache import cached_by_file


class TwoPartError(Exception):
    def __init__(self, name, *, line):
        super().__init__(f"{name}:{line}")
        self.line = line


@dataclasses.dataclass(slots=True)
class SlottedError(Exception):
    code: int | None


def chained():
    try:
        {}["port"]
    except KeyError as error:
        error.add_note("a note")
        raise TwoPartError("config", line=3) from error


def grouped():
    try:
        chained()
    except TwoPartError as error:
        raise ExceptionGroup("several", [error]) from None


def slotted():
    raise SlottedError(None)


FAILURES = {
    "chained": chained,
    "grouped": grouped,
    "slotted": slotted,
    "json": lambda: json.loads("{"),
    "os": lambda: open("/absent/file").close(),
    "unicode": lambda: b"\xff".decode(),
    "syntax": lambda: compile("(", "config.py", "exec"),
    "process": lambda: subprocess.run(["false"], check=True),
    "extension type": lambda: needing_rust("pydantic").TypeAdapter(int).validate_python("x"),
}


@pytest.mark.parametrize("fail", FAILURES.values(), ids=FAILURES)
def test_each_waiter_gets_an_error_of_its_own(file, fail):
    gate = Gate()
    load = cached_by_file(file)(lambda: (gate(), fail()))

    def call(token):
        try:
            raise LookupError(token)
        except LookupError:
            try:
                load()
            except Exception as error:
                error.add_note(token)
                return error

    tokens = [f"token-{number}" for number in range(6)]
    calls = [in_thread(call, tokens[0])]
    gate.wait()
    calls += [in_thread(call, token) for token in tokens[1:]]
    wait_until(lambda: waiting() == 5)
    gate.open()
    first, *others = errors = [call.result(PATIENCE) for call in calls]

    assert loads(load) == 1
    for token, error in zip(tokens, errors, strict=True):
        text = "".join(traceback.format_exception(error))
        assert [other for other in tokens if other in text] == [token]
        assert "(gate(), fail())" in text
        assert (type(error), str(error), repr(error)) == (type(first), str(first), repr(first))
        assert vars(error).keys() == vars(first).keys()
        assert repr(error.__cause__) == repr(first.__cause__)
    assert len({len(traceback.extract_tb(error.__traceback__)) for error in others}) == 1


@pytest.fixture
def patience(monkeypatch):
    assert getattr(*setting("PATIENCE")) <= 10
    monkeypatch.setattr(*setting("PATIENCE"), 0.5)
    return 0.5


def test_a_caller_that_holds_the_loaders_lock_gets_out(file, patience, caplog):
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
    assert loads(load) < 10
    assert "lock that the loader needs" in caplog.text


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


def test_a_slow_load_causes_no_stampede(file, patience):
    """Each caller comes from code of its own."""
    done = threading.Event()
    load = cached_by_file(file)(lambda: done.wait(PATIENCE))
    calls = [in_thread(eval("\n" * n + "lambda: load()", {"load": load})) for n in range(50)]
    wait_until(lambda: loads(load) > 1)
    time.sleep(patience / 2)
    done.set()
    assert all(call.result(PATIENCE) for call in calls)
    assert loads(load) < 10


@pytest.mark.parametrize(
    ("delays", "newcomers"),
    [([0, 0.02, 0.04, 0.06, 0.08], 0), ([0.1, 0.02, 0.02, 0.02, 0.02], 80)],
    ids=["the first is quickest", "the first is slowest"],
)
def test_callers_that_wake_together_give_up_in_turn(file, patience, caplog, delays, newcomers):
    done, began = threading.Event(), time.monotonic()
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
    count, turns = loads(load), round((time.monotonic() - began) / patience)
    done.set()
    results = [call.result(PATIENCE) for call in calls]
    assert count <= 1 + turns
    assert caplog.records[0].thread == results[1]


@pytest.mark.parametrize("beside", ["", "threading.Thread(target=load, daemon=True).start()"])
@pytest.mark.parametrize("body", ["7", "int(read_text('number'))"])
def test_a_finalizer_may_call_a_loader_at_exit(tmp_path, beside, body):
    write(tmp_path / "number", "7")
    settings = f"""if True:
        import threading
        from filecache import Glob, cached_by_file, read_text
        @cached_by_file(Glob(".", "n*"), copy=True)
        def load(block=True):
            if beside.acquire(blocking=False):
                started.set()
                threading.Event().wait()
            return {body}
        beside, started = threading.Lock(), threading.Event()
    """
    write(tmp_path / "settings.py", settings)
    script = f"""if True:
        import threading, settings
        from settings import load
        class Client:
            def __del__(self, load=load):
                print(load(), flush=True)
        client = Client()
        {beside}
        settings.started.wait() if {bool(beside)} else settings.beside.acquire()
    """
    result = python("-c", script, cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("7\n", "")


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


def test_callers_that_time_out_leave_nothing_behind(file):
    load = cached_by_file(file)(asyncio.Event().wait)

    async def main():
        leader, counts = asyncio.create_task(load()), []
        for _ in range(2):
            for _ in range(50):
                waiter = asyncio.create_task(load())
                await asyncio.sleep(0)
                waiter.cancel()
                await asyncio.wait([waiter])
            gc.collect()
            counts.append(sum(type(each) is asyncio.Future for each in gc.get_objects()))
        leader.cancel()
        assert counts[1] <= counts[0]

    asyncio.run(main())
