"""Reading much off the event loop, once for all the tasks that need it."""

import weakref
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any

from .._files.freshness import LARGE_FILE_SIZE
from .._graph.basis import Basis
from .._graph.guard import Job
from .loops import current_loop

_turns = weakref.WeakValueDictionary[tuple[int, Hashable], Any]()


async def off_loop(find_jobs: Callable[[], list[Job]]) -> bool:
    """Do the jobs in a thread if they would read much, and tell whether that was so.

    Callers take turns, and look again: the one before may have done the work for them.
    """
    if not _is_heavy(jobs := find_jobs()):
        return False
    loop, largest = current_loop(), max(jobs, key=attrgetter("weight"))
    async with _turns.setdefault((loop.lane(), largest.subject), loop.new_lock()):
        if _is_heavy(jobs := find_jobs()):
            await loop.in_thread(lambda: any(job.work() for job in jobs), "reading")
    return True


async def check_ahead(basis: Basis, since: int) -> None:
    """Afterwards its guard has little to read. The first jobs may show that there are more."""
    if await off_loop(lambda: basis.guard.jobs(since)):
        await off_loop(lambda: basis.guard.jobs(since))


def _is_heavy(jobs: list[Job]) -> bool:
    return sum(job.weight for job in jobs) > LARGE_FILE_SIZE
