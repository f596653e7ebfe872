"""How a task waits, on asyncio or on trio. A program with no async loader never imports this."""

import asyncio
import contextvars
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import Any

from .._base.interrupts import try_foreign
from .._files.freshness import LARGE_FILE_SIZE
from .._graph.dependency import Job
from .queue import join
from .waiting import Runner, Signal

MAX_THREADS = 8  # For each loop and purpose, so that a dead server holds up only its own site.

# Locks and pools of threads, by scope and purpose. Each lasts only while it is in use.
_shared = weakref.WeakValueDictionary[Hashable, Any]()


def current_loop() -> Runner:
    # If nobody has imported trio, we are not in it. Either loop can be the guest of the other.
    trio: Any = sys.modules.get("trio")
    is_asyncio = trio is None or try_foreign(lambda: asyncio.current_task() is not None)
    is_trio = not is_asyncio and try_foreign(lambda: trio.lowlevel.current_task())
    return Trio() if is_trio else Asyncio()


class _Loop(Runner):
    is_async = True
    new_lock: Callable[[], Any]

    async def offload(self, find_jobs: Callable[[], list[Job]]) -> bool:
        """Callers take turns, and look again: the one before may have done the work for them."""
        if not _is_heavy(jobs := find_jobs()):
            return False
        subject = max(jobs, key=attrgetter("cost")).subject
        async with _shared.setdefault((self.scope(), "turn", subject), self.new_lock()):
            if _is_heavy(jobs := find_jobs()):
                await self.in_thread(lambda: any(job.work() for job in jobs), "reading")
        return True


class Asyncio(_Loop):
    new_lock = asyncio.Lock

    _cancels: int | None = None  # Of the caller's task, before a load began to run in it.

    async def stop_if_cancelled(self) -> None:
        task = asyncio.current_task()
        if task and self._cancels is not None and task.cancelling() > self._cancels:
            raise asyncio.CancelledError

    def scope(self) -> Hashable:
        return os.getpid(), id(asyncio.get_running_loop())

    def new_signal(self) -> Signal:
        woken = asyncio.get_running_loop().create_future()

        async def wait(seconds: float) -> bool:
            await asyncio.wait([woken], timeout=seconds)
            return woken.done()

        return woken.cancel, wait

    async def run_load(self, load: Any, run: Callable[[Any], Any]) -> None:
        """Load in a task of its own, which goes on for as long as anyone is waiting."""
        queue = join(load)
        # A caller that gave up waiting may hold a lock that only its own task can take again. But
        # it may also time out sooner than a load can end. So such callers try each way in turn.
        queue.runs_in_caller = bool(load.gave_up_on) and not queue.runs_in_caller
        if queue.runs_in_caller:
            self._cancels = getattr(asyncio.current_task(), "cancelling", int)()
            await run(load)
            return
        task = asyncio.create_task(run(load))
        load.task, queue.in_tasks = weakref.ref(task), [*queue.running_tasks(), load]
        asyncio.gather(task, return_exceptions=True)  # Or asyncio logs an unseen error's message.
        await asyncio.wait([task])
        task.result()

    async def in_thread(self, work: Callable[[], object], purpose: object) -> None:
        # Not the program's pool, which may be full of callers that wait for this load.
        new = ThreadPoolExecutor(MAX_THREADS, "filecache")
        pool, context = _shared.setdefault((self.scope(), purpose), new), contextvars.copy_context()
        # The work holds the pool, so that it counts against the limit even if its caller has gone.
        if done := try_foreign(pool.submit, lambda _: context.run(work), pool):  # It fails at exit.
            await asyncio.wrap_future(done)


class Trio(_Loop):
    """A load runs in its first caller's task. If that is cancelled, a waiting caller takes over."""

    def __init__(self) -> None:
        self._trio = sys.modules["trio"]
        self.new_lock = self._trio.Lock

    def scope(self) -> Hashable:
        return os.getpid(), id(self._trio.lowlevel.current_trio_token())

    def new_signal(self) -> Signal:
        woken = self._trio.Event()

        async def wait(seconds: float) -> bool:
            with self._trio.move_on_after(seconds):
                await woken.wait()
            return bool(woken.is_set())

        return woken.set, wait

    async def stop_if_cancelled(self) -> None:
        await self._trio.lowlevel.checkpoint_if_cancelled()

    async def in_thread(self, work: Callable[[], object], purpose: object) -> None:
        run_sync = self._trio.to_thread.run_sync
        known = inspect.signature(run_sync).parameters
        abandon = "abandon_on_cancel" if "abandon_on_cancel" in known else "cancellable"  # 0.22's.
        limiter = _shared.setdefault(
            (self.scope(), purpose), self._trio.CapacityLimiter(MAX_THREADS)
        )
        await run_sync(work, limiter=limiter, **{abandon: True})


def _is_heavy(jobs: list[Job]) -> bool:
    return sum(job.cost for job in jobs) > LARGE_FILE_SIZE
