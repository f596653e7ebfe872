"""Work that a load hands to others."""

import asyncio
import multiprocessing.pool
import queue
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from support import PATIENCE, Gate, in_thread, loads, write

from filecache import cached_by_file, read_text

EDITS = partial(write, "a", "2"), partial(write, "a", "3")


@pytest.fixture(autouse=True)
def _files(clock, _in_an_empty_folder):
    write("a", "1"), write("other", "1")


def read(path="a"):
    return Path(path).read_text()


def by_subclass():
    class Reader(threading.Thread):
        def run(self):
            self.result = in_thread(read).result(PATIENCE)

    (thread := Reader()).start(), thread.join()
    return thread.result


def by_new_pool():
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(read_text, ["a", "other"]))


def by_initializer():
    found = []
    with ThreadPoolExecutor(1, initializer=lambda: found.append(read())) as pool:
        return pool.submit(found.pop).result()


def by_event_loop():
    async def main():
        return await asyncio.get_running_loop().run_in_executor(None, read)

    return asyncio.run(main())


def by_joblib():
    joblib = pytest.importorskip("joblib")
    return joblib.Parallel(2, prefer="threads")([joblib.delayed(read)()])


def by_dask():
    return pytest.importorskip("dask").delayed(read)().compute(scheduler="threads")


def by_greenlet():
    return pytest.importorskip("gevent").spawn(read).get()


@pytest.mark.parametrize(
    "function",
    [by_subclass, by_new_pool, by_initializer, by_event_loop, by_joblib, by_dask, by_greenlet],
)
def test_what_it_starts(follows, function):
    function()  # Or it would skip from within a load.
    follows(function, *EDITS)


def test_pools_that_were_there_before(follows):
    with ThreadPoolExecutor(1) as executor, multiprocessing.pool.ThreadPool(1) as pool:
        executor.submit(int).result()
        follows(lambda: executor.submit(read).result(), *EDITS)
        follows(lambda: pool.map(read, ["a"]), *EDITS)
        follows(lambda: list(pool.imap(read, ["a"])), *EDITS)
        follows(lambda: pool.apply(func=read), *EDITS)


def test_a_worker_behind_a_queue(follows):
    def serve():
        while result := requests.get():
            result.set_result(read())

    def ask():
        requests.put(result := Future())
        return result.result(PATIENCE)

    requests = queue.Queue()
    cached_by_file("a")(lambda: 1)()  # A wait that began before the first load has no hook.
    worker = in_thread(serve)
    follows(ask, *EDITS)
    requests.put(None), worker.result(PATIENCE)


def test_what_other_threads_do_meanwhile_does_not_count():
    gate = Gate()
    with ThreadPoolExecutor(1) as pool:
        load = cached_by_file()(lambda: (pool.submit(read).result(), gate()))
        call = in_thread(load)
        gate.wait()
        read("other"), pool.submit(read, "other").result(), gate.open(), call.result(PATIENCE)
        write("other", "2"), load()
    assert loads(load) == 1


@pytest.mark.long
@pytest.mark.parametrize("kind", ["executor", "pool"])
def test_a_process_pool_is_not_cached_even_with_a_source(kind, caplog):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) if kind == "executor" else spawn.Pool(1) as pool:
        path = Path("a").absolute()
        load = cached_by_file("other")(lambda: list(pool.map(Path.read_text, [path])))
        list(pool.map(int, "1"))
        assert [load(), write("a", "2") and load()] == [["1"], ["2"]]
    (warning,) = caplog.messages
    assert "follow=False" in warning


def test_a_thread_of_the_load_stays_in_it_over_an_older_item(follows):
    def take_and_read():
        return older.get() and read()

    older = queue.Queue()
    for _ in range(20):
        older.put(1)
    follows(lambda: in_thread(take_and_read).result(PATIENCE), *EDITS)
