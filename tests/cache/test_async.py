import asyncio
import contextvars
import gc
import inspect
import threading
import time
import weakref

import pytest
from support import PATIENCE, hidden_edit, in_thread, loads, write

from filecache import cached_by_file, depends_on_value, read_text


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def spin():
    for _ in range(10):
        await asyncio.sleep(0)


def held_reader(file):
    """A loader whose first run waits for the event."""
    release = asyncio.Event()

    @cached_by_file(file)
    async def load():
        text = file.read_text()
        if loads(load) == 1:
            await release.wait()
        return text

    return load, release


def test_a_stampede_loads_once_and_sees_edits(file):
    async def main():
        load, release = held_reader(file)
        calls = asyncio.gather(*(load() for _ in range(32)))
        await spin()
        release.set()
        assert await calls == ["old"] * 32
        assert load.cache_info()[:2] == (31, 1)
        hidden_edit(file, "new")
        assert await load() == "new"

    run(main())


@pytest.mark.parametrize("cancelled", [0, 1], ids=["leader", "waiter"])
def test_one_cancellation_spares_the_others(file, cancelled):
    async def main():
        load, release = held_reader(file)
        tasks = [asyncio.create_task(load()) for _ in range(3)]
        await spin()
        tasks.pop(cancelled).cancel()
        await spin()
        release.set()
        assert [await asyncio.gather(*tasks), loads(load)] == [["old", "old"], 1]

    run(main())


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_load_is_cancelled_with_its_last_waiter(file, steps):
    async def main():
        load, release = held_reader(file)
        before = asyncio.all_tasks()
        task = asyncio.create_task(load())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await spin()
        assert asyncio.all_tasks() <= before | {asyncio.current_task()}
        release.set()
        assert await load() == "old"

    run(main())


def test_caller_after_an_edit_overtakes_an_older_load(file):
    async def main():
        load, release = held_reader(file)
        early = asyncio.create_task(load())
        await spin()
        hidden_edit(file, "new")
        assert await load() == "new"
        release.set()
        assert [await early, await load()] == ["old", "new"]

    run(main())


def test_a_stopped_loop_holds_up_no_other(file):
    load, _ = held_reader(file)
    loop = asyncio.new_event_loop()
    stuck = loop.create_task(load())
    loop.run_until_complete(spin())
    assert in_thread(lambda: run(load())).result(PATIENCE) == "old"
    assert [run(load()), loads(load)] == ["old", 2]
    stuck.cancel()
    loop.run_until_complete(spin())
    loop.close()


def test_a_load_left_on_a_closed_loop_is_collected(file):
    load = cached_by_file(file)(asyncio.sleep)
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = weakref.ref(loop.create_task(load(3600)))
    loop.run_until_complete(spin())
    loop.close()
    del loop
    gc.collect()
    assert task() is None


def test_re_entry_and_cycles(file):
    @cached_by_file(file)
    async def load(name):
        if loads(load) <= 2:
            await spin()
            await asyncio.gather(load("a"), load("b"))
        return name

    async def main():
        assert await asyncio.gather(load("a"), load("b")) == ["a", "b"]

    run(main())


def test_error_reaches_every_waiter(file):
    @cached_by_file(file)
    async def load():
        await spin()
        return int(file.read_text())

    async def main():
        errors = await asyncio.gather(load(), load(), return_exceptions=True)
        assert [*map(type, errors), loads(load)] == [ValueError, ValueError, 1]

    run(main())


def test_method_with_reads_in_a_thread(file):
    class Store:
        @cached_by_file(copy=True)
        async def load(self):
            return [await asyncio.to_thread(read_text, file)]

    store = Store()
    assert inspect.iscoroutinefunction(Store.load)
    assert inspect.iscoroutinefunction(store.load)
    run(store.load()).clear()
    assert [run(store.load()), loads(store.load)] == [["old"], 1]
    hidden_edit(file, "new")
    assert run(store.load()) == ["new"]


def test_concurrent_loads_keep_their_dependencies_apart(file):
    other = write(file.with_name("other"), "x")

    @cached_by_file()
    async def load(path):
        await spin()
        return read_text(path)

    async def both():
        return await asyncio.gather(load(file), load(other))

    run(both())
    hidden_edit(file, "new")
    assert [run(both()), loads(load)] == [["new", "x"], 3]


def test_outer_that_swallows_an_inner_timeout_is_not_cached(file):
    async def main():
        inner, release = held_reader(file)

        @cached_by_file()
        async def outer():
            try:
                return await asyncio.wait_for(inner(), 0.01 if loads(outer) == 1 else None)
            except TimeoutError:
                return "default"

        assert await outer() == "default"
        release.set()
        assert await outer() == "old"

    run(main())


def test_a_slow_function_is_asked_off_the_loop_and_in_each_callers_context():
    tenant, askers = contextvars.ContextVar("tenant"), []

    def ask():
        askers.append(threading.current_thread())
        time.sleep(0.02)
        return tenant.get()

    @cached_by_file(follow=False)
    async def load():
        return depends_on_value(ask)

    async def call(name):
        tenant.set(name)
        return await load()

    async def main():
        await call("a")
        askers.clear()
        assert await asyncio.gather(*(call("a") for _ in range(5))) == ["a"] * 5
        assert (len(askers), loads(load)) == (5, 1)
        assert threading.current_thread() not in askers
        assert await asyncio.gather(call("a"), call("b")) == ["a", "b"]

    asyncio.run(main())


@pytest.mark.parametrize("way", ["__call__", "cache_refresh"])
def test_what_a_cancelled_loader_returns_reaches_nobody(file, way):
    @cached_by_file(file)
    async def load():
        try:
            await asyncio.sleep(60 if loads(load) == 1 else 0.05)
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            return "partial"
        return "full"

    async def main():
        first = asyncio.create_task(getattr(load, way)())
        await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.wait([first])
        assert [*await asyncio.gather(load(), load(), load()), await load()] == ["full"] * 4

    asyncio.run(main())


@pytest.mark.parametrize("is_broken", [False, True])
def test_an_evicted_value_goes_at_once(file, is_broken):
    class Value: ...

    @cached_by_file(file, maxsize=2, keep_last_on=ValueError)
    async def load(key):
        return int(file.read_text()) and Value()

    async def main():
        for key in range(10):
            hidden_edit(file, "111")
            yield weakref.ref(await load(key))
            if is_broken:
                hidden_edit(file, "bad")
                await load(key)

    async def count():
        return sum(each() is not None for each in [each async for each in main()])

    gc.disable()
    try:
        assert asyncio.run(count()) == 2
    finally:
        gc.enable()
