"""Noticing a site that runs without error, but cannot do what it was written for."""

import logging

from .._graph.basis import Basis
from .data import holds_data
from .keys import Key
from .options import Options

log = logging.getLogger("filecache")

REMEDIES = {
    "watches-nothing": "name the local files that it reads as sources, or with a Glob",
    "returns-iterator": "return a list, or the file's content",
    "never-hits": "depend on nothing that it writes, that keeps changing, or that has no ==",
    "thrashing": "raise maxsize to the number of keys in use",
}
WASTED_LOADS = 10  # In a row and for one key, before we say so.

_MAX_STREAKS = 1000
_EXPLAINING = {"watches-nothing", "returns-iterator", "not-followed"}


class Flaws:
    """What one site's loads have shown. Each kind is logged once, and kept for the audit."""

    def __init__(self, site_name: str, options: Options) -> None:
        self.found: dict[str, tuple[str, str]] = {}  # By code: the cause and the remedy.
        self._site_name = site_name
        self._options = options
        self._logged: dict[str, object] = {}
        self._streaks: dict[int, int] = {}

    def inspect_load(self, key: Key, basis: Basis) -> None:
        is_explained = not _EXPLAINING.isdisjoint(self.found)
        if (basis.doubt is not None or self._streaks) and not is_explained:
            self._count_load(hash(key), is_wasted=basis.doubt is not None)
        is_blind = not self._options.sources and basis.doubt is None and not basis.has_edges
        if is_blind and not holds_data(key):
            self.report("watches-nothing", "it has no source, and a load recorded none")

    def note_thrashing(self) -> None:
        cause = f"it keeps evicting keys and loading them again (maxsize={self._options.maxsize})"
        self.report("thrashing", cause)

    def is_wasting(self, key: Key) -> bool:
        return bool(self._streaks) and hash(key) in self._streaks

    def report(self, code: str, cause: str, remedy: str = "") -> None:
        self.found[code] = cause, (remedy := remedy or REMEDIES[code])
        if self._logged.setdefault(code, mine := object()) is mine:
            log.warning("%s [%s]: %s; %s", self._site_name, code, cause, remedy)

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
