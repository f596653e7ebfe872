"""Noticing a site that runs without error, but cannot do what it was written for."""

import itertools
import logging
import re
from collections.abc import AsyncIterator, Iterator
from typing import Literal

log = logging.getLogger("filecache")

Code = Literal["watches-nothing", "returns-iterator", "never-hits"]

REMEDIES: dict[Code, str] = {
    "watches-nothing": "name a local file or a Glob as a source, or read with read_text()",
    "returns-iterator": "return a list, or the file's content",
    "never-hits": "keep what the loader writes, and what never stands still, out of its sources",
}
WASTED_LOADS = 10  # In a row and for one key, before we say so.

_MAX_STREAKS = 1000
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_URL = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # Path() leaves one slash of the two.


def mistaken_for(missing_path: str) -> str | None:
    """Say what a source that does not exist seems to be. Never quote it: a URL may hold a key."""
    if _URL.match(missing_path):
        return "a source is a URL, which is taken for the name of a missing file"
    if _WILDCARD.search(missing_path):
        return "a source has a wildcard, which is taken for the name of a missing file"
    return None


class Flaws:
    """What one site's loads have shown. Each kind is logged once, and kept for the audit."""

    def __init__(self, site_name: str) -> None:
        self.found: dict[Code, str] = {}
        self._site_name = site_name
        self._logged: dict[Code, object] = {}
        self._streaks: dict[int, int] = {}

    def report(self, code: Code, cause: str) -> None:
        self.found[code] = cause
        if self._logged.setdefault(code, mine := object()) is mine:
            log.warning("%s [%s]: %s; %s", self._site_name, code, cause, REMEDIES[code])

    def check_value(self, value: object) -> None:
        # One that never ends is shared on purpose, as to hand out keys in turn.
        endless = (itertools.cycle, itertools.count)
        if isinstance(value, Iterator | AsyncIterator) and not isinstance(value, endless):
            cause = f"it returns an iterator ({type(value).__name__}), which one caller uses up"
            self.report("returns-iterator", cause)

    def count_load(self, key_hash: int, is_wasted: bool) -> None:
        streak = self._streaks.pop(key_hash, 0)
        if not is_wasted:
            if streak >= WASTED_LOADS:
                self.found.pop("never-hits", None)
            return
        if len(self._streaks) >= _MAX_STREAKS:
            self._streaks.clear()
        self._streaks[key_hash] = streak + 1
        if streak + 1 >= WASTED_LOADS:
            cause = f"{WASTED_LOADS} loads in a row were out of date when they ended"
            self.report("never-hits", cause)
