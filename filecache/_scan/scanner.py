"""One scan, from paths to findings."""

import dataclasses
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from . import markers, memos, notebooks, stat_caches
from .facts import Facts
from .files import MAX_NOTEBOOK_SIZE, MAX_SIZE, Skip, Unreadable, decode, read_bytes
from .index import Definition, Index, Module
from .traces import Read

T = TypeVar("T")

_FIELD_ORDER = ("mtime", "ctime", "size", "inode")
PAGE = "docs/recipes/replacing.md"
# For each shape of cache: its replacement, and the heading in PAGE that shows it.
REMEDIES = {
    "compared": ("put @cached_by_file(...) on the loader, or ask a Watcher", "a-remembered-time"),
    "key": ("put @cached_by_file(...) on the loader", "a-time-in-the-key"),
    "polled": ("ask a Watcher", "a-polling-loop"),
    "saved": ("save a Stamp", "a-time-saved-for-later"),
    "memo": ("use @cached_by_file(...) instead", "a-memo-that-reads-a-file"),
    "outer": ("use @cached_by_file() instead", "a-memo-over-a-loader"),
    "global": ("call the loader each time", "a-memo-over-a-loader"),
    "stacked": ("remove the memo", "a-memo-over-a-loader"),
}


@dataclasses.dataclass(frozen=True, order=True)
class ScanFinding:
    file: str
    cell: int | None  # In a notebook, and then the line is counted within it.
    line: int
    column: int
    function: str
    code: str
    message: str
    source: tuple[Module, int] = dataclasses.field(compare=False, repr=False)


class Scanner:
    def __init__(self, skip: Skip, progress: Callable[[str], None]) -> None:
        self._skip = skip
        self._progress = progress
        self._index = Index()
        self._too_deep: set[Module] = set()

    def scan(self, paths: Sequence[str]) -> list[ScanFinding]:
        with warnings.catch_warnings(action="ignore"):  # The compiler's, about others' code.
            for number, path in enumerate(paths, 1):
                self._progress(f"reading file {number:,} of {len(paths):,}")
                try:
                    self._index.add(self._read(path), stat_caches.CLUES | {b"lru_cache"})
                except Unreadable as why:
                    self._skip(path, str(why))
            facts = stat_caches.follow_reads(self._index, self._attempt)
            found = [*_stat_keyed(facts), *self._memos(facts)]
            silenced = {each: markers.silenced(each) for each in {s.module for s, _ in found}}
        for module in self._index.modules:
            if module.is_too_deep:
                self._skip(module.path, "it is nested more deeply than Python allows")
        kept = set()
        for scope, finding in found:
            lines = (finding.source[1], getattr(scope.node, "lineno", 0))  # Its own, and the def's.
            if silenced[scope.module].isdisjoint((line, finding.code) for line in lines):
                kept.add(finding)
        return sorted(kept)

    def _read(self, path: str) -> Module:
        if not notebooks.is_notebook(path):
            return Module(path, decode(read_bytes(path, MAX_SIZE)))
        content = read_bytes(path, MAX_NOTEBOOK_SIZE)
        return Module(path, *notebooks.code_of(content, partial(self._skip, path)))

    def _attempt(self, scope: Definition, work: Callable[[Definition], T]) -> T | None:
        module = scope.module
        self._progress(f"following {os.path.basename(module.path)}")
        try:
            return work(scope)
        except RecursionError:
            if module not in self._too_deep:
                self._too_deep.add(module)
                self._skip(module.path, f"only {scope.qualname}, which is nested too deeply")
            return None

    def _memos(self, facts: Facts) -> Iterator[tuple[Definition, ScanFinding]]:
        search = memos.Memos(self._index).in_scope
        has_loaders = any("cached_by_file" in module.text for module in self._index.modules)
        for module in self._index.modules:
            if not module.is_too_deep and (has_loaders or memos.CLUE.search(module.text)):
                for scope in module.top.outermost():
                    for memo in self._attempt(scope, search) or ():
                        if memo.function not in facts.keyed_by_stat:
                            yield memo.function, _describe_memo(memo)


def silence(findings: list[ScanFinding], fail: Skip) -> list[ScanFinding]:
    """Write a marker for each finding. Return those whose file could not be changed."""
    by_module, left = defaultdict(list), []
    for finding in findings:
        by_module[finding.source[0]].append(finding)
    for module, own in by_module.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                markers.silence(module, [(each.source[1], each.code) for each in own])
        except (Unreadable, RecursionError) as why:
            fail(module.path, str(why))
            left += own
    return left


def _describe_memo(memo: memos.Memo) -> ScanFinding:
    function, place, read, name = memo
    cause, remedy = "has @cached_by_file too", "stacked"
    if read is not None:
        action = f"calls the loader {read.loader}" if read.loader else "reads a file"
        cause = f"{action} at {_where(read.scope.module, read.line, function.module)}"
        remedy = "global" if name else "outer" if read.loader else "memo"
    keeps = f"sets {name} once" if name else "is memoized"
    message = f"{function.qualname} {keeps} and {cause}, so an edit is never seen"
    code = "never-invalidated" if remedy == "memo" else "memo-over-loader"
    return _finding(function, place.lineno, place.col_offset, code, message, remedy)


def _stat_keyed(facts: Facts) -> Iterator[tuple[Definition, ScanFinding]]:
    uses: dict[Definition, list[stat_caches.Use]] = defaultdict(list)
    for use in stat_caches.uses_as_cache(facts):
        reads = [read for read in use.reads if read.is_time] or use.reads
        for scope in {read.scope for read in reads}:
            uses[scope].append(use)
    for scope, its_uses in uses.items():
        if not _uses_filecache(scope):
            yield scope, _describe(scope, its_uses)


def _describe(scope: Definition, uses: list[stat_caches.Use]) -> ScanFinding:
    def nearness(use: stat_caches.Use) -> tuple[object, ...]:
        there = use.place.scope
        return (
            there is not scope,
            there.module is not scope.module,
            there.module.path,
            use.place.line,
            use.kind,
        )

    uses = sorted(uses, key=nearness)
    own: set[Read] = {read for use in uses for read in use.reads if read.scope is scope}
    first = min(
        own, key=lambda read: (not read.is_time, read.field == "stat", read.line, read.offset)
    )
    fields = [field for field in _FIELD_ORDER if any(read.field == field for read in own)]
    places = list(
        dict.fromkeys(_where(u.place.scope.module, u.place.line, scope.module) for u in uses)
    )
    more = f" and {len(places) - 3} more" if len(places) > 3 else ""
    verb = "used as a key" if uses[0].kind == "key" else "compared"
    message = (
        f"{scope.qualname} trusts {' + '.join(fields) or 'stat'}, {verb} at "
        f"{', '.join(places[:3])}{more}"
    )
    return _finding(scope, first.line, first.offset, "stat-keyed-cache", message, uses[0].kind)


def _finding(
    scope: Definition, line: int, offset: int, code: str, cause: str, shape: str
) -> ScanFinding:
    remedy, heading = REMEDIES[shape]
    message = f"{cause}; {remedy} (see filecache's {PAGE}#{heading})"
    module = scope.module
    column = len(module.lines[line - 1].encode()[:offset].decode()) + 1  # From bytes.
    place = module.place_of(line)
    return ScanFinding(module.path, *place, column, scope.qualname, code, message, (module, line))


def _where(module: Module, line: int, seen_from: Module) -> str:
    cell, line = module.place_of(line)
    if module is seen_from:
        return f"cell {cell} line {line}" if cell else f"line {line}"
    return f"{module.path}:cell {cell}:{line}" if cell else f"{module.path}:{line}"


def _uses_filecache(scope: Definition) -> bool:
    ours = [
        name for name, origin in scope.module.imports.items() if origin.split(".")[0] == "filecache"
    ]
    return "cached_by_file" in scope.decorators or any(
        name.encode() in scope.words for name in ours
    )
