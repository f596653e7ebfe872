"""Callers that share a load: their errors, their leaving, and the end of the process."""

import asyncio
import dataclasses
import gc
import json
import subprocess
import traceback

import pytest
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
