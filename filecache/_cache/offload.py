"""Hashing large files off the event loop, once for all the tasks that need it."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._files.freshness import LARGE_FILE_SIZE
from .._graph.basis import Basis, Leaf, era
from .._graph.edges import FileEdge
from .loops import current_loop

_turns = weakref.WeakValueDictionary[tuple[int, str], Any]()


async def hash_off_loop(weigh: Callable[[], dict[str, int]], work: Callable[[], object]) -> bool:
    """Do *work* in a thread if it would hash much, and tell whether it was done.

    Callers take turns, and *weigh* again: the one before may have done the hashing for them.
    """
    if sum((sizes := weigh()).values()) <= LARGE_FILE_SIZE:
        return False
    loop, largest = current_loop(), max(sizes, key=sizes.__getitem__)
    async with _turns.setdefault((loop.lane(), largest), loop.new_lock()):
        return sum(weigh().values()) > LARGE_FILE_SIZE and await loop.in_thread(work, "hashing")


async def compare_ahead(edges: Iterable[Leaf], since: int) -> None:
    """Hash off the loop what *edges* are about to be asked, so that asking them costs stats."""
    files = [edge for edge in edges if type(edge) is FileEdge]
    if sum(edge.record.size for edge in files) > LARGE_FILE_SIZE:
        await hash_off_loop(
            lambda: {edge.path: edge.bytes_to_hash(since) for edge in files},
            lambda: any(edge.change(since) for edge in files),
        )


async def cover_ahead(basis: Basis) -> None:
    """The same, for the files that kernel events are about to be asked to speak for."""
    if (cover := basis.cover) is not None and basis.guard.era is not era.current:
        await hash_off_loop(lambda: cover.bytes_to_hash(basis), cover.hash_ahead)


async def verify_ahead(basis: Basis, since: int) -> None:
    if basis.cover is not None:
        if basis.cover.is_enough():
            return
        await cover_ahead(basis)
    await compare_ahead(basis.current_guard().others, since)
