import threading

import anyio
import pytest
import trio
import trio.testing
from support import hidden_edit, loads, python, runs_trio, write

from filecache import cached_by_file, read_text


@pytest.mark.parametrize("backend", ["asyncio", pytest.param("trio", marks=runs_trio)])
@pytest.mark.parametrize("padding", [0, 2_000_000], ids=["small", "large"])
def test_many_tasks_load_once_and_see_edits(file, backend, padding):
    @cached_by_file(file)
    async def inner():
        await anyio.wait_all_tasks_blocked()
        return (await anyio.to_thread.run_sync(read_text, file))[:3]

    @cached_by_file()
    async def outer():
        return await inner()

    async def crowd():
        results = []

        async def call():
            results.append(await outer())

        async with anyio.create_task_group() as group:
            for _ in range(50):
                group.start_soon(call)
        return results

    write(file, "old" + "x" * padding)
    assert [anyio.run(crowd, backend=backend), loads(inner)] == [["old"] * 50, 1]
    hidden_edit(file, "new" + "x" * padding)
    assert [anyio.run(crowd, backend=backend), loads(outer)] == [["new"] * 50, 2]


@pytest.mark.parametrize("cancelled", [0, 1], ids=["leader", "waiter"])
@runs_trio
def test_a_waiter_takes_over_from_a_cancelled_task(file, cancelled):
    release, results = trio.Event(), []

    @cached_by_file(file)
    async def load():
        await release.wait()
        return file.read_text()

    async def call(scope):
        with scope:
            results.append(await load())

    async def main():
        scopes = [trio.CancelScope() for _ in range(5)]
        async with trio.open_nursery() as nursery:
            for scope in scopes:
                nursery.start_soon(call, scope)
                await trio.testing.wait_all_tasks_blocked()
            scopes[cancelled].cancel()
            await trio.testing.wait_all_tasks_blocked()
            release.set()

    trio.run(main)
    assert (results, loads(load)) == (["old"] * 4, 2 - cancelled)


@pytest.mark.parametrize("fallback", [lambda: "fallback", lambda: 1 / 0])
@runs_trio
def test_what_a_cancelled_loader_makes_of_it_is_not_kept(file, fallback):
    @cached_by_file(file)
    async def load():
        try:
            await trio.sleep(2)
        except trio.Cancelled:
            return fallback()
        return "loaded"

    async def main():
        with trio.move_on_after(1):
            await load()
        return await load()

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == "loaded"


@runs_trio
def test_each_task_gets_its_own_error(file):
    errors = []

    @cached_by_file(file)
    async def load():
        await trio.testing.wait_all_tasks_blocked()
        return int(file.read_text())

    async def call():
        with pytest.raises(ValueError, match="invalid literal") as caught:
            await load()
        errors.append(caught.value)

    async def main():
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(call)

    trio.run(main)
    assert (len(set(errors)), loads(load)) == (3, 1)


@runs_trio
def test_re_entry_and_a_swallowed_timeout(file):
    @cached_by_file(file)
    async def inner():
        if loads(inner) == 1:
            await trio.sleep_forever()
        return await inner() if loads(inner) == 2 else threading.current_thread()

    @cached_by_file()
    async def outer():
        with trio.move_on_after(1):
            return await inner()

    clock = lambda: trio.testing.MockClock(autojump_threshold=0)  # noqa: E731
    assert trio.run(outer, clock=clock()) is None
    assert trio.run(outer, clock=clock()) is threading.current_thread()


@runs_trio
def test_a_large_file_on_a_trio_from_before_abandon_on_cancel(file, monkeypatch):
    real, calls = trio.to_thread.run_sync, []

    async def run_sync(work, *, cancellable=False, limiter=None):
        calls.append(cancellable)
        return await real(work, limiter=limiter)

    @cached_by_file(write(file, "x" * 2_000_000))
    async def load():
        return "loaded"

    monkeypatch.setattr(trio.to_thread, "run_sync", run_sync)
    assert trio.run(load) == "loaded"
    assert set(calls) == {True}


def test_neither_library_is_imported():
    script = "import sys, filecache; print({'trio', 'anyio', 'sniffio'} & set(sys.modules))"
    assert python("-c", script).stdout == "set()\n"
