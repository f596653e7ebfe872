"""One scan, from paths to findings."""

import contextlib
import dataclasses
import io
import os
import re
import tokenize
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from . import memoized, stat_caches
from .facts import Facts
from .files import Unreadable, find_files, read_source
from .index import Definition, Index, Module
from .traces import Read

T = TypeVar("T")

_IGNORE = re.compile(r"#\s*filecache:\s*ignore\b")
_FIELD_ORDER = ("mtime", "ctime", "size", "inode")
_DECORATOR = "put @cached_by_file(...) on the loader"
_REMEDIES = {
    "compared": f"{_DECORATOR}, or ask a Watcher",
    "key": _DECORATOR,
    "polled": "ask a Watcher",
    "saved": "save a Stamp",
}


@dataclasses.dataclass(frozen=True, order=True)
class ScanFinding:
    file: str
    line: int
    column: int
    function: str
    code: str
    message: str


class Scanner:
    def __init__(self, skip: Callable[[str, str], None], progress: Callable[[str], None]) -> None:
        """*skip* is told each path that is passed over, and why."""
        self._skip = skip
        self._progress = progress
        self._index = Index()
        self._too_deep: set[Module] = set()

    def scan(self, roots: Sequence[str], exclude: Sequence[str]) -> list[ScanFinding]:
        with warnings.catch_warnings(action="ignore"):  # The compiler's, about others' code.
            paths = find_files(roots, exclude, self._skip)
            for number, path in enumerate(paths, 1):
                self._progress(f"reading file {number:,} of {len(paths):,}")
                try:
                    self._index.add(
                        Module(path, read_source(path)), stat_caches.CLUES | {b"lru_cache"}
                    )
                except Unreadable as why:
                    self._skip(path, str(why))
            facts = stat_caches.follow_reads(self._index, self._attempt)
            found = [*_stat_keyed(facts), *self._never_invalidated(facts)]
        for module in self._index.modules:
            if module.is_too_deep:
                self._skip(module.path, "it is nested more deeply than Python allows")
        ignored = {module: _ignored_lines(module) for module in {module for module, _ in found}}
        return sorted({each for module, each in found if each.line not in ignored[module]})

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

    def _never_invalidated(self, facts: Facts) -> Iterator[tuple[Module, ScanFinding]]:
        search = partial(memoized.memoized_readers, self._index)
        scopes = (
            scope
            for module in self._index.modules
            if not module.is_too_deep and memoized.CLUE.search(module.text)
            for scope in module.top.outermost()
        )
        found = [each for scope in scopes for each in self._attempt(scope, search) or ()]
        for function, memoizer, reader, line in found:
            if function in facts.keyed_by_stat:
                continue
            where = _where(reader.module, line, function.module)
            message = (
                f"{function.qualname} is memoized and reads a file at {where}, so an edit is never "
                "seen; use @cached_by_file(...) instead"
            )
            yield (
                function.module,
                _finding(
                    function, memoizer.lineno, memoizer.col_offset, "never-invalidated", message
                ),
            )


def _stat_keyed(facts: Facts) -> Iterator[tuple[Module, ScanFinding]]:
    uses: dict[Definition, list[stat_caches.Use]] = defaultdict(list)
    for use in stat_caches.uses_as_cache(facts):
        reads = [read for read in use.reads if read.is_time] or use.reads
        for scope in {read.scope for read in reads}:
            uses[scope].append(use)
    for scope, its_uses in uses.items():
        if not _uses_filecache(scope):
            yield scope.module, _describe(scope, its_uses)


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
        f"{', '.join(places[:3])}{more}; {_REMEDIES[uses[0].kind]}"
    )
    return _finding(scope, first.line, first.offset, "stat-keyed-cache", message)


def _finding(scope: Definition, line: int, offset: int, code: str, message: str) -> ScanFinding:
    column = len(scope.module.lines[line - 1].encode()[:offset].decode()) + 1  # From bytes.
    return ScanFinding(scope.module.path, line, column, scope.qualname, code, message)


def _where(module: Module, line: int, seen_from: Module) -> str:
    return f"line {line}" if module is seen_from else f"{module.path}:{line}"


def _uses_filecache(scope: Definition) -> bool:
    ours = [
        name for name, origin in scope.module.imports.items() if origin.split(".")[0] == "filecache"
    ]
    return "cached_by_file" in scope.decorators or any(
        name.encode() in scope.words for name in ours
    )


def _ignored_lines(module: Module) -> set[int]:
    """A marker covers its statement up to there, since formatters move it to the last line."""
    ignored: set[int] = set()
    if not _IGNORE.search(module.text):
        return ignored
    first = 1
    with contextlib.suppress(SyntaxError, tokenize.TokenError):  # It is stricter than the parser.
        for token in tokenize.generate_tokens(io.StringIO(module.text).readline):
            if token.type == tokenize.NEWLINE:
                first = token.start[0] + 1
            elif token.type == tokenize.COMMENT and _IGNORE.search(token.string):
                ignored.update(range(first, token.start[0] + 1))
    return ignored
