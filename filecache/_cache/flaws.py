"""Noticing a site that runs without error, but cannot do what it was written for."""

import itertools
import logging
import re
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from .._graph.basis import Basis
from .._graph.edges import FileEdge
from .._loader.options import Options
from .keys import Key

log = logging.getLogger("filecache")

Code = Literal[
    "watches-nothing", "returns-iterator", "never-hits", "thrashing", "not-stored", "store-failed"
]

REMEDIES: dict[Code, str] = {
    "watches-nothing": "name a local file or a Glob as a source, or read with read_text()",
    "returns-iterator": "return a list, or the file's content",
    "never-hits": "depend on nothing that it writes, that keeps changing, or that has no ==",
    "thrashing": "raise maxsize to the number of keys in use",
    "not-stored": "use plain arguments and a result that pickles, or remove store=",
    "store-failed": "mend the store; until then, each process loads for itself",
}
WASTED_LOADS = 10  # In a row and for one key, before we say so.

_MAX_STREAKS = 1000
_ITERATORS = (Iterator, AsyncIterator)
_ENDLESS = (itertools.cycle, itertools.count)
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_URL = re.compile(r"[a-z][a-z0-9+.-]+:[/\\]", re.IGNORECASE)  # Path() leaves one slash of two.


def mistaken_for(missing_path: str) -> str | None:
    """Say what a source that does not exist seems to be. Never quote it: a URL may hold a key."""
    if _URL.match(missing_path):
        return "a source is a URL, which is taken for the name of a missing file"
    if _WILDCARD.search(missing_path.removeprefix("\\\\?\\")):  # How a long path starts on Windows.
        return "a source has a wildcard, which is taken for the name of a missing file"
    return None


class Flaws:
    """What one site's loads have shown. Each kind is logged once, and kept for the audit."""

    def __init__(self, site_name: str, options: Options) -> None:
        self.found: dict[Code, str] = {}
        self._site_name = site_name
        self._options = options
        self._logged: dict[Code, object] = {}
        self._streaks: dict[int, int] = {}

    def inspect_load(self, key: Key, value: object, basis: Basis) -> None:
        if basis.doubt is not None or self._streaks:
            self._count_load(hash(key), is_wasted=basis.doubt is not None)
        # One that never ends is shared on purpose, as to hand out keys in turn.
        is_iterator = isinstance(value, _ITERATORS) and not isinstance(value, _ENDLESS)
        if is_iterator and self._options.copy is None:
            cause = f"it returns an iterator ({type(value).__name__}), which one caller uses up"
            self.report("returns-iterator", cause)
        for edge in basis.edges:
            if type(edge) is FileEdge and edge.record.state == "missing" and not edge.was_read:
                self._check_missing(edge.path)
        if not self._options.sources and basis.doubt is None and not basis.has_leaves():
            self.report("watches-nothing", "it has no source, and a load recorded none")

    def note_thrashing(self) -> None:
        cause = f"it keeps evicting keys and loading them again (maxsize={self._options.maxsize})"
        self.report("thrashing", cause)

    def note_store_works(self) -> None:
        self.found.pop("store-failed", None)

    def is_wasting(self, key: Key) -> bool:
        return bool(self._streaks) and hash(key) in self._streaks

    def report(self, code: Code, cause: str) -> None:
        self.found[code] = cause
        if self._logged.setdefault(code, mine := object()) is mine:
            log.warning("%s [%s]: %s; %s", self._site_name, code, cause, REMEDIES[code])

    def _check_missing(self, path: str) -> None:
        if cause := mistaken_for(path):
            self.report("watches-nothing", cause)

    def _count_load(self, key_hash: int, is_wasted: bool) -> None:
        streak = self._streaks.pop(key_hash, 0)
        if not is_wasted:
            if streak >= WASTED_LOADS:
                self.found.pop("never-hits", None)
            return
        if len(self._streaks) >= _MAX_STREAKS:
            self._streaks.clear()
        self._streaks[key_hash] = streak + 1
        if streak + 1 >= WASTED_LOADS:
            cause = f"{WASTED_LOADS} loads in a row were thrown away as they ended"
            self.report("never-hits", cause)
