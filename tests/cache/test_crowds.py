"""Many callers, and a file that is busy or large."""

import asyncio
import contextvars
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE, Gate, hidden_edit, in_thread, loads, wait_until, waiting, write

from filecache import cached_by_file, read_text


def append(file):
    with file.open("a") as log:
        log.write("+")


@pytest.mark.parametrize("declared", [False, True])
def test_tasks_share_loads_of_a_file_that_always_changes(file, declared):
    changes = []

    @cached_by_file(*[file] * declared, on_change=lambda *two: changes.append(two))
    async def load():
        text = file.read_text() if declared else read_text(file)
        append(file)
        await release.wait()
        return text

    async def call():
        floor = len(file.read_text())
        return len(await load()) >= floor

    async def main():
        calls = []
        for _ in range(200):
            calls.append(asyncio.create_task(call()))
            await asyncio.sleep(0)
        release.set()
        assert all(await asyncio.gather(*calls))
        assert loads(load) <= 3
        await load()

    release = asyncio.Event()
    asyncio.run(main())
    assert changes
    assert all(len(old) < len(new) for old, new in changes)


def test_threads_share_loads_of_a_file_that_always_changes(file):
    release, begun = threading.Event(), threading.Semaphore(0)

    @cached_by_file()
    def load():
        text = read_text(file)
        append(file)
        begun.release()
        assert release.wait(PATIENCE)
        return text

    def call():
        floor = len(file.read_text())
        return len(load()) >= floor

    calls = [in_thread(call)]
    assert begun.acquire(timeout=PATIENCE)
    calls += [in_thread(call) for _ in range(199)]
    wait_until(lambda: waiting() + loads(load) == 200)
    release.set()
    assert all(call.result(PATIENCE) for call in calls)
    assert loads(load) <= 3


def test_a_load_is_not_shared_across_profiles(clock, tmp_path):
    profile = contextvars.ContextVar("profile")
    inner = cached_by_file(lambda: tmp_path / profile.get())(lambda: profile.get())

    @cached_by_file()
    async def outer():
        await asyncio.sleep(0)
        return inner()

    async def call(name):
        profile.set(write(tmp_path / name, "").name)
        return await outer()

    async def main():
        return await asyncio.gather(*map(call, "abcab"))

    assert asyncio.run(main()) == list("abcab")


def test_a_keys_own_code_holds_up_no_other_key(file):
    gate = Gate()

    class Slow:
        def __hash__(self):
            return 1

        def __eq__(self, other):
            gate()
            return False

    load = cached_by_file(file)(lambda key: key)
    load(Slow())
    slow = in_thread(load, Slow())
    gate.wait()
    assert in_thread(load, "other").result(PATIENCE) == "other"
    gate.open()
    slow.result(PATIENCE)


@pytest.fixture
def all_begun():
    return threading.Event()


@pytest.fixture
def large_reads(monkeypatch, all_begun):
    """The thread of each pass over a large file."""
    threads, real = [], os.read

    def read(descriptor, size):
        if os.fstat(descriptor).st_size > 1 << 20 and not os.lseek(descriptor, 0, os.SEEK_CUR):
            threads.append(threading.current_thread())
            assert all_begun.wait(PATIENCE)  # A pass cannot serve a call that begins after it.
        return real(descriptor, size)

    monkeypatch.setattr(os, "read", read)
    return threads


@pytest.mark.parametrize(
    "options",
    [{}, {"always_digest": True}, {"on_change": lambda old, new: None}],
    ids=["plain", "always_digest", "on_change"],
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_large_file_is_hashed_off_the_loop_and_once_for_many(
    clock, file, large_reads, all_begun, options, nested
):
    padding = "x" * 2_000_001

    @cached_by_file(file, **options)
    async def inner():
        return file.read_text()[:3]

    load = cached_by_file()(inner) if nested else inner

    async def crowd(expected):
        large_reads.clear()
        all_begun.clear()
        calls = asyncio.gather(*(load() for _ in range(100)))
        await asyncio.sleep(0)
        all_begun.set()
        assert await calls == [expected] * 100
        assert threading.current_thread() not in large_reads
        assert len(large_reads) <= 6

    async def main():
        write(file, f"old{padding}")
        await crowd("old")
        assert large_reads
        await crowd("old")
        hidden_edit(file, f"new{padding}")
        await crowd("new")
        clock.advance(3)
        await crowd("new")
        write(file, f"end{padding}")
        clock.advance(3)
        await crowd("end")

    asyncio.run(main())


def test_hashing_needs_no_thread_of_the_programs_pool(file):
    write(file, "x" * 2_000_001)

    @cached_by_file(file)
    async def load():
        return "loaded"

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.to_thread(
            lambda: asyncio.run_coroutine_threadsafe(load(), loop).result(5)
        )

    assert asyncio.run(main()) == "loaded"
