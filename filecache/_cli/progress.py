"""A line on the terminal that says what a long job is doing."""

import shutil
import sys
import time

from .._base.text import printable

_QUIET_SECONDS = 2.0
_INTERVAL = 0.1


class Progress:
    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else float("inf")
        self._shown = ""

    def show(self, text: str) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _INTERVAL
            self._replace(printable(f"filecache: {text}")[: shutil.get_terminal_size().columns - 1])

    def clear(self) -> None:
        if self._shown:
            self._replace("")

    def _replace(self, line: str) -> None:
        print(f"\r{' ' * len(self._shown)}\r{line}", end="", file=sys.stderr, flush=True)
        self._shown = line
