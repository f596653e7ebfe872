"""Noticing, from the record of each load, that a site cannot do what it was written for."""

import logging

from .._base.text import some_of
from .data import holds_data
from .keys import Key
from .on_change import content_of
from .options import Options
from .table import Entry, Slot, Table

log = logging.getLogger("filecache")

REMEDIES = {
    "watches-nothing": "name the local files that it reads as sources, or with a Glob",
    "returns-iterator": "return a list, or the file's content",
    "never-hits": "depend on nothing that it writes, that keeps changing, or that has no ==",
    "thrashing": "raise maxsize to the number of keys in use",
}
WASTED_LOADS = 10  # In a row and for one key, before we say so.
RELOADS = 20  # Of evicted keys, before we say so.
_HITS_PER_RELOAD = 10  # With more than this, the cache is doing its job.
_MAX_STREAKS = 1000
_EXPLAINING = {"watches-nothing", "returns-iterator", "not-followed"}


class SiteWarnings:
    """What one site's loads have shown. Each kind is logged once, and kept for the audit."""

    def __init__(self, site_name: str, options: Options, table: Table) -> None:
        self.found: dict[str, tuple[str, str]] = {}  # By code: the cause and the remedy.
        self._name, self._options, self._table = site_name, options, table
        self._logged: dict[str, object] = {}
        self._streaks: dict[int, int] = {}  # Of wasted loads, by the hash of the key.
        self._reloads = self._hits_before = 0
        self.new_keys = 0  # Loaded since a lost key last came back.

    def review(self, slot: Slot, result: Entry, old: Entry | None, is_latest: bool) -> None:
        """After each load. *old* is the entry that its call found."""
        deps = result.deps
        for warning in deps.warnings:
            self.report(*warning)
            if deps.error:  # The call may have been a mistake. If not, it shows as failing.
                self.found.pop(warning[0], None)
        if not deps.error:
            if (deps.uncacheable or self._streaks) and _EXPLAINING.isdisjoint(self.found):
                self._count_load(hash(slot.key), is_wasted=deps.uncacheable is not None)
            is_blind = not (self._options.sources or deps.uncacheable or deps.has_dependencies)
            if is_blind and not any(map(holds_data, slot.key)):
                self.report("watches-nothing", "it has no source, and a load recorded none")
        if is_latest and old is None and slot.entry:
            self._table.lost.forget(hash(slot.key))
            if result.cause.startswith("evicted"):
                self._count_reload()
            self.new_keys = self.new_keys + 1 if result.cause.startswith("first load") else 0
        if is_latest and old and deps.fallback:
            is_same = old.deps.fallback and old.deps.error == deps.error
            if not is_same or content_of(deps) != content_of(old.deps):
                files = (
                    old.deps.mask(deps.mask(some_of(deps.fallback.suspects))) or "unchanged files"
                )
                text = "%s raised %s on %s; serving its last good value"
                log.warning(text, self._name, deps.error, files)
        if log.isEnabledFor(logging.DEBUG):
            fate = "" if is_latest and result.is_sound else ", uncached"
            fate = ", serving the last good value" if deps.fallback else fate
            ending = f"raised {deps.error}" if deps.error else "returned"
            log.debug("%s: %s; %s%s", self._name, result.cause, ending, fate)

    def is_wasting(self, key: Key) -> bool:
        return bool(self._streaks) and hash(key) in self._streaks

    def report(self, code: str, cause: str, remedy: str = "") -> None:
        self.found[code] = cause, (remedy := remedy or REMEDIES[code])
        if self._logged.setdefault(code, mine := object()) is mine:
            log.warning("%s [%s]: %s; %s", self._name, code, cause, remedy)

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

    def _count_reload(self) -> None:
        hits, _, maxsize, _ = self._table.info()
        if not self._reloads or hits < self._hits_before:  # A clear resets the hits.
            self._reloads, self._hits_before = 0, hits
        self._reloads = (self._reloads + 1) % RELOADS
        if not self._reloads and hits - self._hits_before < RELOADS * _HITS_PER_RELOAD:
            cause = f"it keeps evicting keys and loading them again (maxsize={maxsize})"
            self.report("thrashing", cause)
