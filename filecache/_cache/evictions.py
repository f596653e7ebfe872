"""Noticing that `maxsize` is too small for the keys in use."""

import itertools
import weakref
from collections.abc import Callable, Iterable

RELOADS = 20  # Of evicted keys, before we say so.
_HITS_PER_RELOAD = 10  # With more than this, the cache is doing its job.
_REMEMBERED = 1024
_SAMPLING = 64


class Evictions:
    """It keeps only hashes, so an evicted key's arguments are let go."""

    def __init__(self) -> None:
        self._owners: dict[int, list[weakref.ref[object]]] = {}
        self._turns = itertools.count()
        self._reloads = self._hits_before = 0

    def note(self, key_hash: int, lifetime_refs: Iterable[object]) -> None:
        if len(self._owners) >= _REMEMBERED:
            # Forget slowly, so that a key is still known after a long round of others.
            if next(self._turns) % _SAMPLING:
                return
            self._owners.pop(next(iter(self._owners.copy()), 0), None)
        owners = (each() for each in lifetime_refs if isinstance(each, weakref.ref))
        self._owners[key_hash] = [weakref.ref(owner) for owner in owners if owner is not None]

    def is_thrashing(self, key_hash: int, hits: Callable[[], int]) -> bool:
        """Count a load, and tell whether too many of late were of evicted keys."""
        owners = self._owners.pop(key_hash, None)
        if owners is None or any(owner() is None for owner in owners):  # Its id has been reused.
            return False
        if not self._reloads:
            self._hits_before = hits()
        self._reloads += 1
        if self._reloads < RELOADS:
            return False
        self._reloads = 0
        return hits() - self._hits_before < RELOADS * _HITS_PER_RELOAD
