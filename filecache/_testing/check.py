"""``--filecache-check``: catching a hit that differs from a fresh run of its loader."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from .._base import clock
from .._cache.keys import Args, Kwargs
from .._cache.plug_in import PlugIn
from .._cache.site import Site
from .._cache.table import Entry
from .._graph.observer import Observer
from .._graph.recording import Recording, current_recording
from .._loader.options import is_async
from .compare import differs, equal

_rerunning: ContextVar[tuple[Entry, ...]] = ContextVar("filecache.rerunning", default=())


class HitCheck(PlugIn):
    sees_hits = True

    def __init__(self) -> None:
        self._problems: list[str] = []
        self._used: dict[Site, None] = {}

    def take_used_sites(self) -> list[Site]:
        used, self._used = self._used, {}
        return list(used)

    def take_problems(self) -> list[str]:
        problems, self._problems = self._problems, []
        return list(dict.fromkeys(problems))

    async def start(self, load: Any) -> None:
        self._used[load.site] = None
        if load.reuse == "take":  # Only a run shows what a loader does.
            load.reuse = "leave"

    async def hit(self, site: Site, entry: Entry, args: Args, kwargs: Kwargs) -> None:
        if _is_comparable(entry):
            with self._rerun(site, entry) as runs:
                while _needs_run(entry, runs):
                    value = site.loader(*args, **kwargs)
                    runs.append(await value if is_async(site.loader) else value)

    @contextlib.contextmanager
    def _rerun(self, site: Site, entry: Entry) -> Iterator[list[Any]]:
        self._used[site] = None
        runs: list[Any] = []
        scratch = Recording(Observer())
        recording = current_recording.set(scratch)
        rerunning = _rerunning.set((*_rerunning.get(), entry))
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
        if problem and entry.deps.checker.check(clock.moment()) is None:
            files = entry.deps.summary()
            self._problems.append(
                f"{site.name} served a cached value for {files}, but a fresh run "
                f"{problem}. If a caller mutated the value, pass copy=True. If the loader uses "
                "something else, make that an argument or a source, or use depends_on_value()."
            )


def _is_comparable(entry: Entry) -> bool:
    # A last good value is meant to differ, and a loader may call itself.
    return entry.deps.fallback is None and entry not in _rerunning.get()


def _needs_run(entry: Entry, runs: list[Any]) -> bool:
    return not runs or (len(runs) == 1 and not equal(entry.value, runs[0]))
