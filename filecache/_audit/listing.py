"""What can be shown about a site."""

import dataclasses
import inspect
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._cache.registry import live_sites
from .._cache.site import Site
from .._cache.table import total
from .._files.freshness import State
from .._graph.basis import Basis
from .._graph.edges import FileEdge
from .._graph.sources import Resolved


class LatestLoad(NamedTuple):
    basis: Basis
    picked: Resolved  # By the site's callable sources.
    masked_error: str | None  # The error that a last good value stands in for.


class Record:
    """A dataclass of plain values."""

    def to_json(self: Any) -> str:
        """Return this record as a JSON object."""
        return json.dumps(dataclasses.asdict(self))


@dataclasses.dataclass(frozen=True)
class Policy:
    """The options that a site was declared with. Functions and errors appear by name or flag."""

    always_digest: bool
    maxsize: int | None
    key: bool
    copy: bool
    keep_last_on: tuple[str, ...]
    on_change: bool


@dataclasses.dataclass(frozen=True)
class PathInfo:
    """A file in use, as the latest call found it."""

    path: str
    state: State


@dataclasses.dataclass(frozen=True)
class SiteInfo(Record):
    """One decorated loader. It holds no cached value, argument, digest or error message."""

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


def list_sites() -> list[SiteInfo]:
    """Describe every live site, by name. This runs no loader and touches no file."""
    return [describe(site) for site in live_sites()]


def describe(site: Site) -> SiteInfo:
    options, table = site.options, site.table
    code = getattr(site.function, "__code__", None)
    doc = inspect.cleandoc(getattr(site.function, "__doc__", None) or "")
    failures = [load.masked_error for load in latest_loads(site) if load.masked_error]
    setback, info = table.setback, table.info()
    states = {
        path: "unreadable" if file.is_unreadable() else file.record.state
        for path, file in files_in_use(site)
    }
    return SiteInfo(
        name=site.name,
        file=code.co_filename if code else None,
        line=code.co_firstlineno if code else None,
        doc=doc.partition("\n")[0].strip(),
        tags=options.tags,
        sources=tuple(map(str, options.sources)),
        policy=Policy(
            always_digest=options.always_digest,
            maxsize=options.maxsize,
            key=options.key is not None,
            copy=options.copy is not None,
            keep_last_on=tuple(error.__name__ for error in options.keep_last_on),
            on_change=options.on_change is not None,
        ),
        paths=tuple(PathInfo(*item) for item in sorted(states.items())),
        hits=info.hits,
        loads=info.misses,
        digest_catches=total(table.digest_catches),
        last_error=(setback.error if setback else None) or next(iter(failures), None),
        serving_last_good=bool(failures),
    )


def latest_loads(site: Site) -> list[LatestLoad]:
    """Return the latest load of each key, the most recent last."""
    entries = [(slot.key, entry) for slot in site.table.slots() if (entry := slot.entry)]
    loads = [LatestLoad(e.basis, site.keys.picked(key), e.masked_error) for key, e in entries]
    if setback := site.table.setback:
        loads.append(LatestLoad(setback.basis, setback.picked, None))
    return loads


def files_in_use(site: Site) -> Iterator[tuple[str, FileEdge]]:
    """Yield each file that *site* depends on, by absolute path, the latest sighting last."""
    for load in latest_loads(site):
        yield from load.basis.files().items()
