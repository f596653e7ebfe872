"""What an async call needs of its event loop: asyncio's, or trio's."""

import asyncio
import contextvars
import sys
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._files.interrupts import raise_if_interruption
from .flight import Flight, Outcome

Execute = Callable[[], Coroutine[Any, Any, Outcome]]


def current_loop() -> "Asyncio | Trio":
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
        flight.task = weakref.ref(task)
        await _wait_beside(flight, task, [], None)
        return task.result()

    async def wait(self, flight: Flight, seconds: float) -> bool:
        """Wait until the load ends, or return False after so many *seconds*."""
        if flight.is_running() and flight.task is not None:
            woken = asyncio.get_running_loop().create_future()
            flight.wakers.append(woken.cancel)
            await _wait_beside(flight, flight.task(), [woken], seconds)
        return not flight.is_running()

    async def stop_if_cancelled(self) -> None:
        """Nothing to do: a cancelled load's flight has ended, so its result is not kept."""

    async def in_thread(self, work: Callable[[], object]) -> bool:
        # A thread of its own: the program's pool may be full of callers that wait for this load.
        pool = ThreadPoolExecutor(1, "filecache")
        try:
            done = pool.submit(contextvars.copy_context().run, work)
        except RuntimeError as error:  # At exit, no thread can be had.
            raise_if_interruption(error)
            return False
        finally:
            pool.shutdown(wait=False)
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

    async def wait(self, flight: Flight, seconds: float) -> bool:
        if flight.is_running():
            woken = self._trio.Event()
            flight.wakers.append(woken.set)
            with self._trio.move_on_after(seconds):
                await woken.wait()
        return not flight.is_running()

    async def stop_if_cancelled(self) -> None:
        await self._trio.lowlevel.checkpoint_if_cancelled()

    async def in_thread(self, work: Callable[[], object]) -> bool:
        await self._trio.to_thread.run_sync(
            work, abandon_on_cancel=True, limiter=self._trio.CapacityLimiter(1)
        )
        return True


def _is_in(current_task: Callable[[], object]) -> bool:
    try:
        return current_task() is not None
    except (RuntimeError, AttributeError) as error:  # The second while trio is being imported.
        raise_if_interruption(error)
        return False


async def _wait_beside(
    flight: Flight, task: "asyncio.Task[Any]", others: list[Any], timeout: float | None
) -> None:
    flight.waiters += 1
    try:
        await asyncio.wait([task, *others], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    except asyncio.CancelledError:
        if flight.waiters == 1:
            flight.end()  # Nobody may join it now, nor keep what a cut-short loader returns.
            task.cancel()
        raise
    finally:
        flight.waiters -= 1
