"""Remembering how keys lost their entries, and noticing that `maxsize` is too small."""

import itertools
import weakref
from collections.abc import Callable, Iterable

RELOADS = 20  # Of evicted keys, before we say so.
_HITS_PER_RELOAD = 10  # With more than this, the cache is doing its job.
_REMEMBERED = 1024
_SAMPLING = 64


class Losses:
    """It keeps only hashes, so a lost key's arguments are let go."""

    def __init__(self) -> None:
        self._lost: dict[int, tuple[str, list[weakref.ref[object]]]] = {}
        self._forgotten = ""  # How the latest key that we could not remember was lost.
        self._turns = itertools.count()
        self._reloads = self._hits_before = 0

    def note(self, key_hash: int, how: str, lifetime_refs: Iterable[object]) -> None:
        if len(self._lost) >= _REMEMBERED:
            # Forget slowly, so that a key is still known after a long round of others.
            self._forgotten = how if how in ("evicted", "cleared") else self._forgotten
            if next(self._turns) % _SAMPLING:
                return
            self._lost.pop(next(iter(self._lost.copy()), 0), None)
        owners = (each() for each in lifetime_refs if isinstance(each, weakref.ref))
        self._lost[key_hash] = how, [weakref.ref(owner) for owner in owners if owner is not None]

    def cause(self, key_hash: int) -> str:
        """Say why a key has no entry."""
        how, owners = self._lost.get(key_hash, ("", ()))
        if how and all(owner() is not None for owner in owners):  # Else its id has been reused.
            return how
        return f"first load, or {self._forgotten} earlier" if self._forgotten else "first load"

    def is_thrashing(self, key_hash: int, hits: Callable[[], int]) -> bool:
        """Count a load, and tell whether too many of late were of evicted keys."""
        was_evicted = self.cause(key_hash) == "evicted"
        self._lost.pop(key_hash, None)
        if not was_evicted:
            return False
        if not self._reloads or hits() < self._hits_before:  # A clear resets the hits.
            self._reloads, self._hits_before = 0, hits()
        self._reloads += 1
        if self._reloads < RELOADS:
            return False
        self._reloads = 0
        return hits() - self._hits_before < RELOADS * _HITS_PER_RELOAD
