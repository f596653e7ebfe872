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

from .._cache.keys import Args, Kwargs
from .._cache.site import Site, inspectors
from .._cache.table import Entry
from .._files import clock
from .._files.paths import real_path, working_directory
from .._graph.basis import Basis
from .._graph.recording import Recording, active_recording, current_recording
from .compare import differs, equal

# Modules whose opens are not a loader's data: ours, importing, and the standard library's tables.
_MACHINERY = (
    *("filecache._files.descriptors",),
    *("importlib._bootstrap", "importlib._bootstrap_external", "importlib.metadata", "zipimport"),
    *("linecache", "mimetypes", "platform", "tempfile", "zoneinfo"),
)
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

_rerunning: ContextVar[tuple[Entry, ...]] = ContextVar("filecache.rerunning", default=())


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

    def loaded(self, site: Site, recording: Recording, basis: Basis) -> None:
        # A watched link covers its target, but a watched target does not cover a link to it.
        names = list(basis.files())
        watched = {*map(os.path.normpath, names), *map(real_path, names)}
        for path, was_read in self._opened.pop(recording, {}).items():
            real = real_path(path)
            is_watched = os.path.normpath(path) in watched and real in watched
            if was_read and not is_watched and not real.startswith(self._interpreter):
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
        scratch = Recording(always_digest=False)
        recording, rerunning = (
            current_recording.set(scratch),
            _rerunning.set((*_rerunning.get(), entry)),
        )
        try:
            yield runs
            problem = "differs" if len(runs) == 2 and differs(entry.value, *runs) else None
        except Exception as error:
            problem = f"raised {type(error).__name__}"
        finally:
            current_recording.reset(recording)
            _rerunning.reset(rerunning)
            scratch.close()
            scratch.run_callbacks()
        # An edit since the hit would explain the difference.
        if problem and entry.basis.changed_edge(clock.moment()) is None:
            files = entry.basis.summary()
            self._problems.append(
                f"{site.name} served a cached value for {files}, but a fresh run "
                f"{problem}. If a caller mutated the value, pass copy=True. If the loader uses "
                "something else, make that an argument or a source, or use depends_on_value()."
            )

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or self not in inspectors or not (recording := active_recording()):
            return
        path, _, flags = args
        writes = flags & _WRITES
        if not isinstance(path, int) and (writes or not _opened_by_machinery(sys._getframe(1))):
            path = os.path.join(working_directory(), os.fsdecode(path))
            if os.path.isfile(path) or not os.path.exists(path):
                self._opened.setdefault(recording, {}).setdefault(path, not writes)


def _is_comparable(entry: Entry) -> bool:
    # A last good value is meant to differ, and a loader may call itself.
    return entry.masked_error is None and entry not in _rerunning.get()


def _needs_run(entry: Entry, runs: list[Any]) -> bool:
    return not runs or (len(runs) == 1 and not equal(entry.value, runs[0]))


def _opened_by_machinery(frame: FrameType | None) -> bool:
    """Look at the frames between the ``open`` and the loader's caller."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module in _MACHINERY or module.rpartition(".")[0] in _MACHINERY:
            return True
        if module == "filecache._cache.execute":
            break
        frame = frame.f_back
    return False
