"""``--filecache-check``: catching loaders that depend on more than they say."""

import contextlib
import os
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from ._compare import differs, equal
from ._dependencies import Dependencies
from ._keys import Args, Kwargs
from ._recording import Recording, active_recording, current_recording
from ._site import Site, inspectors
from ._table import Entry

_OWN_READERS = ("filecache._fingerprint", "filecache._reads")
# Importing, and quoting source lines for a traceback or a warning.
_CODE_READERS = ("importlib._bootstrap", "_frozen_importlib", "zipimport", "linecache")
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL

_rerunning: ContextVar[bool] = ContextVar("filecache.rerunning", default=False)


class Check:
    def __init__(self) -> None:
        self._problems: list[str] = []
        # For each load, the files it opened and whether it first did so to read them.
        self._opened = weakref.WeakKeyDictionary[Recording, dict[str, bool]]()
        self._interpreter = tuple(
            os.path.join(os.path.realpath(sysconfig.get_path(name)), "")
            for name in ("stdlib", "platstdlib", "purelib", "platlib")
        )

    def install(self) -> None:
        inspectors.append(self)
        sys.addaudithook(self._audit)

    def uninstall(self) -> None:
        inspectors.remove(self)  # An audit hook cannot be removed; this silences it.

    def take_problems(self) -> list[str]:
        problems, self._problems = self._problems, []
        return list(dict.fromkeys(problems))

    def loaded(self, site: Site, recording: Recording, dependencies: Dependencies) -> None:
        watched = {os.path.realpath(file.path) for file in dependencies.files}
        for path, was_read in self._opened.pop(recording, {}).items():
            real = os.path.realpath(path)
            is_data = os.path.isfile(real) or not os.path.exists(real)
            if was_read and is_data and not (real in watched or real.startswith(self._interpreter)):
                self._problems.append(
                    f"{site.name} opened {path!r} without depending on it, so an edit would be "
                    "missed. Read it with read_text() or read_bytes(), call depends_on() first, "
                    "or name it as a source."
                )

    def hit(self, site: Site, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        if _is_comparable(entry):
            with self._rerun(site, entry) as runs:
                while _needs_run(entry, runs):
                    runs.append(site.loader(*args, **kwargs))

    async def async_hit(self, site: Site, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        if _is_comparable(entry):
            with self._rerun(site, entry) as runs:
                while _needs_run(entry, runs):
                    runs.append(await site.loader(*args, **kwargs))

    @contextlib.contextmanager
    def _rerun(self, site: Site, entry: Entry) -> Iterator[list[Any]]:
        runs: list[Any] = []
        scratch = Recording(always_digest=False, parent=None)
        recording, rerunning = current_recording.set(scratch), _rerunning.set(True)
        try:
            yield runs
            problem = "differs" if len(runs) == 2 and differs(entry.value, *runs) else None
        except Exception as error:
            problem = f"raised {type(error).__name__}"
        finally:
            current_recording.reset(recording)
            _rerunning.reset(rerunning)
            scratch.close()
        # An edit since the hit would explain the difference.
        if problem and entry.dependencies.hold():
            files = ", ".join(repr(file.path) for file in entry.dependencies.files[:3])
            self._problems.append(
                f"{site.name} served a cached value for {files or 'no file'}, but a fresh run "
                f"{problem}. If a caller mutated the value, pass copy=True. If the loader uses "
                "something else, make that an argument or a source."
            )

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or self not in inspectors or not (recording := active_recording()):
            return
        path, _, flags = args
        if not isinstance(path, int) and not _opened_by_machinery(sys._getframe(1)):
            opened = self._opened.setdefault(recording, {})
            opened.setdefault(os.path.join(os.getcwd(), os.fsdecode(path)), not flags & _WRITES)


def _is_comparable(entry: Entry) -> bool:
    # A last good value is meant to differ. Inner hits of a rerun have been checked already.
    return entry.failure is None and not _rerunning.get()


def _needs_run(entry: Entry, runs: list[Any]) -> bool:
    return not runs or (len(runs) == 1 and not equal(entry.value, runs[0]))


def _opened_by_machinery(frame: FrameType | None) -> bool:
    """Look at the frames between the ``open`` and the loader's caller."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_OWN_READERS + _CODE_READERS):
            return True
        if module == "filecache._miss":
            break
        frame = frame.f_back
    return False
