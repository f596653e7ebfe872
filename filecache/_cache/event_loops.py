"""What an async call needs of its event loop: asyncio's, or trio's."""

import asyncio
import contextvars
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from .._base.interrupts import raise_if_interruption
from .flight import Flight, Outcome

Execute = Callable[[], Coroutine[Any, Any, Outcome]]
T = TypeVar("T")

MAX_THREADS = 8  # For each loop and purpose, so that a dead server holds up only its own site.

_threads = weakref.WeakValueDictionary[tuple[int, int, object], Any]()


def current() -> "Asyncio | Trio":
    # If nobody has imported trio, we are not in it. Either loop can be the guest of the other.
    trio = sys.modules.get("trio")
    if (
        trio is None
        or _is_in(asyncio.current_task)
        or not _is_in(lambda: trio.lowlevel.current_task())
    ):
        return Asyncio()
    return Trio(trio)


class Asyncio:
    def lane(self) -> int:
        return id(asyncio.get_running_loop())

    def new_lock(self) -> Any:
        return asyncio.Lock()

    async def lead(self, flight: Flight, execute: Execute) -> Outcome:
        """Load in a task of its own, which goes on for as long as anyone is waiting."""
        task = asyncio.create_task(execute())
        asyncio.gather(task, return_exceptions=True)  # Or asyncio logs an unseen error's message.
        flight.tasks.append(weakref.ref(task))
        await asyncio.wait([task])
        return task.result()

    async def rescue(self, flight: Flight, execute: Execute) -> Outcome:
        """Load beside a stalled load, in the caller's task, which may hold a lock that it needs."""
        if flight.was_rescue_cut:  # Callers time out sooner than a load can end.
            flight.was_rescue_cut = False
            return await self.lead(flight, execute)
        try:
            return await execute()
        except asyncio.CancelledError:
            flight.was_rescue_cut = True
            raise

    async def wait(self, flight: Flight, seconds: float) -> bool:
        """Wait until the load ends, or return False after so many *seconds*."""
        if flight.is_running() and flight.tasks:
            woken = asyncio.get_running_loop().create_future()
            flight.wakers[woken.cancel] = None
            try:
                either = [woken, flight.tasks[0]()]
                await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                del flight.wakers[woken.cancel]
        return not flight.is_running()

    async def stop_if_cancelled(self) -> None:
        """Nothing to do: a cancelled load's flight has ended, so its result is not kept."""

    async def in_thread(self, work: Callable[[], object], purpose: object) -> bool:
        # Not the program's pool, which may be full of callers that wait for this load.
        pool = _shared(self.lane(), purpose, lambda: ThreadPoolExecutor(MAX_THREADS, "filecache"))
        try:
            done = pool.submit(_run, contextvars.copy_context(), work, pool)
        except RuntimeError as error:  # At exit, no thread can be had.
            raise_if_interruption(error)
            return False
        await asyncio.wrap_future(done)
        return True


class Trio:
    def __init__(self, trio: Any) -> None:
        self._trio = trio

    def lane(self) -> int:
        return id(self._trio.lowlevel.current_trio_token())

    def new_lock(self) -> Any:
        return self._trio.Lock()

    async def lead(self, flight: Flight, execute: Execute) -> Outcome:
        """Load in the caller's task. If that is cancelled the flight ends, and a waiter leads."""
        return await execute()

    rescue = lead

    async def wait(self, flight: Flight, seconds: float) -> bool:
        if flight.is_running():
            woken = self._trio.Event()
            flight.wakers[woken.set] = None
            try:
                with self._trio.move_on_after(seconds):
                    await woken.wait()
            finally:
                del flight.wakers[woken.set]
        return not flight.is_running()

    async def stop_if_cancelled(self) -> None:
        await self._trio.lowlevel.checkpoint_if_cancelled()

    async def in_thread(self, work: Callable[[], object], purpose: object) -> bool:
        run_sync = self._trio.to_thread.run_sync
        known = inspect.signature(run_sync).parameters
        abandon = "abandon_on_cancel" if "abandon_on_cancel" in known else "cancellable"  # 0.22's.
        limiter = _shared(self.lane(), purpose, lambda: self._trio.CapacityLimiter(MAX_THREADS))
        await run_sync(work, limiter=limiter, **{abandon: True})
        return True


def _is_in(current_task: Callable[[], object]) -> bool:
    try:
        return current_task() is not None
    except (RuntimeError, AttributeError) as error:  # The second while trio is being imported.
        raise_if_interruption(error)
        return False


def _shared(lane: int, purpose: object, make: Callable[[], T]) -> T:
    """One for each loop and purpose, for as long as it is in use. So no thread lingers."""
    return cast(T, _threads.setdefault((os.getpid(), lane, purpose), make()))


def _run(context: contextvars.Context, work: Callable[[], object], pool: object) -> None:
    """It holds the *pool*, so that work whose caller has gone still counts against the limit."""
    context.run(work)
