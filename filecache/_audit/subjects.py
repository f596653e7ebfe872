"""One description of a cached loader or a `Watcher`, for the listing and the audit to work from."""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._cache.causes import broken_files
from .._cache.registry import live_sites
from .._cache.site import Site
from .._cache.table import Entry
from .._graph.dependency_set import DependencySet, Fallback
from .._graph.sources import Fixed, Picker, Resolved
from .._loader.watcher import Watcher, live_watchers


@dataclasses.dataclass(frozen=True)
class Policy:
    """The options that a site was declared with. Functions and errors appear by name or flag."""

    always_digest: bool
    maxsize: int | None
    key: bool
    copy: bool
    keep_last_on: tuple[str, ...]
    on_change: bool
    kernel_events: bool = False
    store: bool = False
    follow: bool = False
    recheck_after: float = 0
    ttl: float | None = None


class LatestLoad(NamedTuple):
    deps: DependencySet
    picked: Resolved  # By callable sources.
    fallback: Fallback | None  # If a last good value stands in for it.


@dataclasses.dataclass
class Subject:
    name: str
    modules: set[str]
    file: str | None
    line: int | None
    doc: str
    sources: tuple[Fixed | Picker, ...]
    policy: Policy
    loads: list[LatestLoad]  # One for each key, the most recent last.
    tags: tuple[str, ...] = ()
    warnings: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    counts: tuple[int, ...] = (0,) * 5  # Hits, loads, digest catches, entries and errors.
    load_seconds: float = 0.0
    latest: tuple[str, float] | tuple[None, None] = None, None  # A load's cause, and its end.
    failures: Sequence[Entry] = ()  # Of the keys whose last load raised, with nothing to stand in.
    last_error: str | None = None
    site: Site | None = None

    def mask(self, text: str) -> str:
        """Hide the secret arguments in a *text* that names its files."""
        for load in self.loads:
            text = load.deps.mask(text)
        return text

    def fallbacks(self) -> list[Fallback]:
        """Its own, and those of inner loaders that go on."""
        calls = (
            c for load in self.loads for each in load.deps.nested() for c in each.calls.items()
        )
        inner = (deps.fallback for deps, slot in calls if deps.fallback and _is_falling_back(slot))
        return [*filter(None, (load.fallback for load in self.loads)), *filter(None, inner)]

    def inner_sets(self) -> list[DependencySet]:
        return [deps for load in self.loads for deps in load.deps.nested()[1:]]


def _is_falling_back(slot: Any) -> bool:
    return (entry := slot.entry) is not None and entry.deps.fallback is not None


def live_subjects() -> list[Subject]:
    # A program may make a watcher for each of its files, so those of one line count as one.
    places: dict[object, list[Watcher]] = defaultdict(list)
    for watcher in live_watchers():
        places[
            *watcher._birthplace, watcher._always_digest, watcher._tags, watcher._kernel_events
        ].append(watcher)
    subjects = [*map(subject_of, live_sites()), *map(_of_watchers, places.values())]
    return sorted(subjects, key=lambda subject: subject.name)


def subject_of(site: Site) -> Subject:
    options, table = site.options, site.table
    code = getattr(site.function, "__code__", None)
    doc = inspect.cleandoc(getattr(site.function, "__doc__", None) or "")
    slots = table.all_slots()
    entries = [(slot.key, entry) for slot in slots if (entry := slot.entry)]
    loads = [LatestLoad(e.deps, site.keys.picked(key), e.deps.fallback) for key, e in entries]
    errors = [load.fallback and load.fallback.error for load in loads]
    uncached = [
        (slot.key, last) for slot in slots if (last := slot.uncached) and not last.deps.fallback
    ]
    # A call for a name that does not exist is no lasting fault of the site's.
    info = table.info()
    latest = table.latest_began if info.hits == table.hits_at_error else None
    uncached = [
        (key, last)
        for key, last in uncached
        if last.deps.began == latest or not last.deps.error or broken_files(last)[1]
    ]
    loads += (LatestLoad(last.deps, site.keys.picked(key), None) for key, last in uncached)
    errors[:0] = (last.deps.error for _, last in uncached[::-1])
    return Subject(
        name=site.name,
        modules=site.modules,
        file=code.co_filename if code else None,
        line=code.co_firstlineno if code else None,
        doc=doc.partition("\n")[0].strip(),
        sources=options.sources,
        policy=Policy(
            always_digest=options.always_digest,
            maxsize=options.maxsize,
            key=options.key is not None,
            copy=options.copy is not None,
            keep_last_on=tuple(error.__name__ for error in options.keep_last_on),
            on_change=options.on_change is not None,
            kernel_events=options.for_plug_ins["kernel_events"],
            store=options.for_plug_ins["store"] is not None,
            follow=options.for_plug_ins["follow"],
            recheck_after=options.recheck_after,
            ttl=options.ttl,
        ),
        loads=loads,
        tags=options.tags,
        warnings=site.warnings.found.copy(),
        counts=(
            info.hits,
            info.misses,
            table.digest_catches,
            len(entries),
            table.errors,
        ),
        load_seconds=table.seconds,
        latest=table.latest,
        failures=[last for _, last in uncached if last.deps.error],
        last_error=next(filter(None, errors), None),
        site=site,
    )


def _of_watchers(watchers: list[Watcher]) -> Subject:
    module, function, file, line = watchers[0]._birthplace
    scope = "" if function == "<module>" else f"{function}."
    changes = sum(watcher._changes for watcher in watchers)
    sources = {str(source): source for watcher in watchers for source in watcher._sources}
    views = [watcher._view for watcher in watchers]
    return Subject(
        name=f"{module}.{scope}<Watcher>",
        modules={module},
        file=file,
        line=line,
        doc="",
        sources=tuple(sources.values()),
        policy=Policy(
            watchers[0]._always_digest,
            None,
            False,
            False,
            (),
            False,
            watchers[0]._kernel_events,
            recheck_after=max(watcher._recheck_after for watcher in watchers),
        ),
        loads=[LatestLoad(view.deps, view.sources, None) for view in views],
        tags=watchers[0]._tags,
        counts=(sum(watcher._asks for watcher in watchers) - changes, changes, 0, 0, 0),
        latest=max((watcher._latest_change for watcher in watchers), key=lambda each: each[1] or 0),
    )
