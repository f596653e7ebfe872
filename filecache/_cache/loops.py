"""What an async call needs of its event loop."""

import asyncio
import contextvars
import weakref
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from .._files.freshness import LARGE_FILE_SIZE
from .._files.interrupts import raise_if_interruption
from .._graph.basis import Basis, Leaf
from .._graph.edges import FileEdge
from . import flight as flights
from .flight import Flight, Outcome

_hashing = weakref.WeakValueDictionary[tuple[int, str], asyncio.Lock]()


def current_lane() -> int:
    return id(asyncio.get_running_loop())


async def lead(flight: Flight, load: Callable[[], Coroutine[Any, Any, Outcome]]) -> Outcome:
    """Run *load* in a task of its own, which goes on for as long as anyone is waiting."""
    task = asyncio.create_task(load())
    asyncio.gather(task, return_exceptions=True)  # Or asyncio would log an unseen error's message.
    flight.task = weakref.ref(task)
    await _wait_beside(flight, task, [], None)
    return task.result()


async def wait(flight: Flight) -> bool:
    """Wait until the load ends, or return False when patience does."""
    if flight.is_running() and flight.task is not None:
        woken = asyncio.get_running_loop().create_future()
        flight.wakers.append(woken.cancel)
        await _wait_beside(flight, flight.task(), [woken], flights.PATIENCE)
    return not flight.is_running()


async def hash_off_loop(weigh: Callable[[], dict[str, int]], work: Callable[[], object]) -> bool:
    """Do *work* in a thread if it would hash much, and tell whether it was done.

    Callers take turns, and *weigh* again: the one before may have done the hashing for them.
    """
    if sum((sizes := weigh()).values()) <= LARGE_FILE_SIZE:
        return False
    largest = max(sizes, key=sizes.__getitem__)
    async with _hashing.setdefault((current_lane(), largest), asyncio.Lock()):
        if sum(weigh().values()) <= LARGE_FILE_SIZE:
            return False
        loop = asyncio.get_running_loop()
        try:
            done = loop.run_in_executor(None, contextvars.copy_context().run, work)
        except RuntimeError as error:  # At exit, no thread can be had.
            raise_if_interruption(error)
            return False
        await done
    return True


async def compare_ahead(edges: Iterable[Leaf], since: int) -> None:
    """Hash off the loop what *edges* are about to be asked, so that asking them costs stats."""
    files = [edge for edge in edges if type(edge) is FileEdge]
    if sum(edge.record.size for edge in files) > LARGE_FILE_SIZE:
        await hash_off_loop(
            lambda: {edge.path: edge.bytes_to_hash(since) for edge in files},
            lambda: any(edge.change(since) for edge in files),
        )


async def verify_ahead(basis: Basis, since: int) -> None:
    await compare_ahead(basis.current_guard().others, since)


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
