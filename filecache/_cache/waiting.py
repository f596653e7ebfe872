"""How a caller waits in a thread. `event_loops` has the same for a task."""

import os
import threading
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from .._base.interrupts import raise_if_interruption
from .._graph.dependency import Job
from .._graph.dependency_set import DependencySet

Signal = tuple[Callable[[], object], Callable[[float], Awaitable[bool]]]


class Runner:
    """This one is for threads, and none of its coroutines suspends."""

    is_async = False

    def scope(self) -> Hashable:
        """Only callers with one scope wait for each other. A forked child gets a new one."""
        return os.getpid()

    def new_signal(self) -> Signal:
        """Return what wakes a caller, and what waits some seconds for that and tells if it came."""
        lock = threading.Lock()
        lock.acquire()

        async def wait(seconds: float) -> bool:
            return lock.acquire(timeout=seconds)

        return lock.release, wait

    async def in_thread(self, work: Callable[[], object], purpose: object) -> None:
        work()

    async def offload(self, find_jobs: Callable[[], list[Job]]) -> bool:
        """Do the jobs in a thread if they would block an event loop, and tell whether they did."""
        return False

    async def read_ahead(self, deps: DependencySet, since: int) -> None:
        """Afterwards a check has little to read. The first jobs may show that there are more."""
        if await self.offload(lambda: deps.checker.jobs(since)):
            await self.offload(lambda: deps.checker.jobs(since))

    async def run_load(self, load: Any, run: Callable[[Any], Any]) -> None:
        await run(load)

    async def stop_if_cancelled(self) -> None:
        """Raise if the task has been cancelled since its call began."""


THREADS = Runner()


def run_now(function: Callable[[Any], Any], argument: object) -> None:
    """Run a coroutine function that never suspends."""
    try:
        function(argument).send(None)
    except StopIteration as end:
        raise_if_interruption(end)
