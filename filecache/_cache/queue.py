"""Which load of a key is running, and who is waiting for it. `sharing` says when each is used."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from .._base.interrupts import try_foreign
from .errors import copy_error
from .load import Load
from .table import Entry, locked


class Queue:
    """The callers with one place. It is made when one has to wait, and goes with the last."""

    def __init__(self) -> None:
        self.members: set[Load] = set()
        self.waiting: dict[Load, Callable[[], object]] = {}  # In order, with what wakes each.
        self.in_tasks: list[Load] = []  # These go on for as long as there is any member.
        self.offer: tuple[Entry, Exception | None] | None = None  # Of the latest load to begin.
        self.next_give_up = 0.0  # When the next caller may give up waiting.
        self.runs_in_caller = self.has_warned = False

    def running_tasks(self) -> list[Load]:
        return [load for load in self.in_tasks if load.is_in_a_task()]

    def is_among_first(self, load: Load, count: int) -> bool:
        """A signal handler's call has the place of the one that it has interrupted."""
        first = try_foreign(list[Load], islice(self.waiting, count)) or ()  # The queue may change.
        if load.loop.is_async:
            return load in first
        return any(each.thread == load.thread for each in first)

    @locked
    def take_turn(self, due: float, next_due: float) -> bool:
        """Return False if another caller has taken the turn to give up that was *due*."""
        if self.next_give_up > due:
            return False
        self.next_give_up = next_due
        return True


@locked
def claim(load: Load, other: Load | None) -> bool:
    """Make *load* the one that others wait for, unless there is news since it saw that *other*."""
    running = load.site.table.running
    has_offer = load.queue is not None and load.queue.offer is not load.seen_offer
    has_news = (has_offer or load.slot.entry is not load.old) and load.reason.kind != "refresh"
    if has_news or running.get(load.place) is not other:
        return False
    running[load.place] = load
    return True


def release(load: Load) -> None:
    """Offer a load's result to the waiting callers, and wake them. It can be called again."""
    result, table = load.result, load.site.table
    if (queue := table.queues.get(load.place)) and result and not load.is_abandoned:
        # A copy made now, before this caller raises the error and adds to it.
        error = None if load.error is None else copy_error(load.error, load.handling)
        is_latest = queue.offer is None or queue.offer[0].deps.began < load.began
        if is_latest and (error is None) == (load.error is None):
            queue.offer = result, error
    # A caller that gave up waiting ends the others' wait only if it has something to show.
    _unclaim(load.gave_up_on if load.gave_up_on and result else load)
    if (result or not load.gave_up_on) and (queue := table.queues.get(load.place)):
        for wake in queue.waiting.copy().values():
            try_foreign(wake)  # It raises if the caller is awake already, or its loop is closed.


@locked
def _unclaim(load: Load) -> None:
    load.has_ended = True
    if load.site.table.running.get(load.place) is load:
        load.site.table.running.pop(load.place, None)


@locked
def join(load: Load) -> Queue:
    if load.queue is None:
        queue = load.site.table.queues.setdefault(load.place, Queue())
        load.queue, load.seen_offer = queue, queue.offer
        queue.members.add(load)
    return load.queue  # type: ignore[no-any-return]


def leave(load: Load) -> None:
    """The caller has its result, or has been interrupted. It can be called again."""
    if load.outer:
        load.outer.waits_for.pop(id(load), None)
    if load.site.table.running.get(load.place) is load and not load.is_in_a_task():
        release(load)
    for abandoned in _remove_member(load) if load.queue else ():
        abandoned.is_abandoned = True  # A loader may turn its cancellation into any result.
        release(abandoned)
        if (task := abandoned.task()) and not task.get_loop().is_closed():
            task.cancel()


@locked
def _remove_member(load: Load) -> list[Any]:
    """Return the loads that nobody is waiting for any more."""
    queue, queues = load.queue, load.site.table.queues
    queue.waiting.pop(load, None)
    queue.members.discard(load)
    if queue.members:
        return []
    if queues.get(load.place) is queue:
        queues.pop(load.place, None)
    abandoned, queue.in_tasks = queue.running_tasks(), []
    return abandoned  # type: ignore[no-any-return]
