"""What can be shown about a site."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any, Literal

from .._base.text import table, time_of_day
from .._files.freshness import State
from .._graph.dependency_set import DependencySet
from .subjects import Policy, Subject, live_subjects


class Record:
    """A dataclass of plain values."""

    def to_json(self: Any) -> str:
        """Return this record as a JSON object."""
        return json.dumps(dataclasses.asdict(self))


@dataclasses.dataclass(frozen=True)
class PathInfo:
    """A file or listed folder in use, as the latest call found it."""

    path: str
    state: State
    checked_by: Literal["stat", "server", "content", "events", "request"] = "stat"


@dataclasses.dataclass(frozen=True)
class SiteInfo(Record):
    """One loader or watcher. It holds no cached value, argument, digest or error message."""

    # New fields go last, with a default: programs may build one by position.
    name: str
    file: str | None
    line: int | None
    doc: str
    tags: tuple[str, ...]
    sources: tuple[str, ...]
    policy: Policy
    paths: tuple[PathInfo, ...]
    hits: int
    loads: int
    digest_catches: int  # Reloads for an edit that stat did not show.
    last_error: str | None
    serving_last_good: bool
    value_functions: tuple[str, ...] = ()  # The names of those given to `depends_on_value`.
    entries: int = 0
    errors: int = 0  # Loads that raised.
    load_seconds: float = 0.0  # Of all loads together.
    last_cause: str | None = None
    last_good_since: float | None = None  # As `time.time` gives it.
    calls: tuple[str, ...] = ()  # The names of the inner sites.
    loaded_at: float | None = None
    pid: int = 0


class _Listing(list[SiteInfo]):
    def __repr__(self) -> str:
        return table(("SITE", "STATE", "LOADED", "HITS", "LOADS", "CAUSE"), map(_cells, self))


def list_sites(tag: str | None = None) -> list[SiteInfo]:
    """Describe each loader and watcher in this process, or those with a *tag*.

    This runs no loader and opens no file. The result prints as a table.
    """
    return _Listing(describe(site) for site in live_subjects() if tag in (None, *site.tags))


def _cells(site: SiteInfo) -> tuple[object, ...]:
    state = "last-good" if site.serving_last_good else "failing" if site.last_error else "ok"
    state += f" ({site.last_error})" if site.last_error else ""
    loaded = time_of_day(site.loaded_at) if site.loaded_at else "-"
    return site.name, state, loaded, site.hits, site.loads, site.last_cause or "-"


def describe(site: Subject) -> SiteInfo:
    paths = {info.path: info for load in site.loads for info in _paths_of(load.deps)}
    described = (about for load in site.loads for about, _ in load.deps.described())
    functions = {about.name for about in described if about.kind == "function"}
    hits, loads, digest_catches, entries, errors = site.counts
    since = min((fallback.since for fallback in site.fallbacks()), default=None)
    calls = {inner.site_ref.name for load in site.loads for inner in load.deps.calls}
    return SiteInfo(
        name=site.name,
        file=site.file,
        line=site.line,
        doc=site.doc,
        tags=site.tags,
        sources=tuple(map(str, site.sources)),
        policy=site.policy,
        paths=tuple(paths[path] for path in sorted(paths)),
        hits=hits,
        loads=loads,
        digest_catches=digest_catches,
        last_error=site.last_error,
        serving_last_good=since is not None,
        value_functions=tuple(sorted(functions)),
        entries=entries,
        errors=errors,
        load_seconds=site.load_seconds,
        last_cause=site.latest[0],
        last_good_since=since,
        calls=tuple(sorted(calls)),
        loaded_at=site.latest[1],
        pid=os.getpid(),
    )


def _paths_of(deps: DependencySet) -> Iterator[PathInfo]:
    exceptions = deps.checker.notes()
    for about, path in deps.described():
        if about.state:
            is_covered = exceptions is not None and about.name not in exceptions
            way: Any = (
                "request" if not about.local_path else "events" if is_covered else about.check
            )
            yield PathInfo(deps.mask(path), about.state, way)
