"""``stat-keyed-cache``: telling a cache from the other uses of a file's times."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from . import names
from .calls import Calls
from .facts import Comparison, Facts, Position, Store
from .flow import is_clock
from .index import Definition, Index, Module, links_between, mentioning_in
from .traces import NOTHING, ON_DISK, Other, Read, Value, has, names_in, reads_in

CLUES = {word.encode() for word in (*names.FIELDS, *names.STAT_CALLS, names.QT_TIME)}

_MAX_ROUNDS = 6  # A read is followed out through five helpers.
_SMALL = 6  # Statements.
_MAX_STORES = 50  # Of one name, for one comparison.

Kind = Literal["compared", "polled", "saved", "key"]
# Applies a function to a definition, or gives None if that is nested too deeply.
Attempt = Callable[[Definition, Callable[[Definition], Value]], Value | None]


class Use(NamedTuple):
    """A place where reads decide whether something is reused."""

    place: Position
    kind: Kind
    reads: frozenset[Read]


def follow_reads(index: Index, attempt: Attempt) -> Facts:
    """Run each function that reads, then the callers of those that hand a read on, and so on."""
    calls = Calls(index)
    pending = index.mentioning(CLUES)
    stored: dict[Module, set[bytes]] = defaultdict(set)
    for scope in pending:
        stored[scope.module] |= calls.learn_stored(scope)
    pending = list(dict.fromkeys([*pending, *mentioning_in(stored)]))
    for _ in range(_MAX_ROUNDS):
        readers = [scope for scope in pending if _hands_on(scope, attempt(scope, calls.start))]
        for found in calls.facts.comparisons:
            both = found.left | found.right
            if has(both, Other.ARGUMENT) and any(read.is_time for read in reads_in(both)):
                readers.append(found.place.scope)
        new = {each for each in readers if each.can_be_called} - calls.readers
        calls.learn(new)
        pending = index.possible_callers(new)
    return calls.facts


def _hands_on(scope: Definition, result: Value | None) -> bool:
    """Sizes are returned for all sorts of reasons, so one counts only from a small helper."""
    reads = reads_in(result or NOTHING)
    is_small = len(scope.statements) <= _SMALL
    return any(read.field != "size" or (is_small and read.scope is scope) for read in reads)


class _Stores:
    """Where reads were put, arranged so that a common name such as ``mtime`` stays cheap."""

    def __init__(self, facts: Facts) -> None:
        self._by_home: dict[tuple[str, Module | Definition | None], list[Store]] = defaultdict(list)
        for store in facts.stores:
            if not names.HTTP.search(store.name):
                self._by_home[store.name, store.scope.module].append(store)
                self._by_home[store.name, store.scope.owner()].append(store)
        self._linked = links_between(
            {store.scope.module for store in facts.stores}
            | {comparison.place.scope.module for comparison in facts.comparisons}
        )

    def seen_from(self, scope: Definition, name: str) -> Iterator[Store]:
        if owner := scope.owner():
            yield from self._by_home.get((name, owner), ())
        yield from self._by_home.get((name, scope.module), ())
        for module in self._linked[scope.module] if name != ON_DISK.name else ():
            yield from (s for s in self._by_home.get((name, module), ()) if s.read.is_time)


def uses_as_cache(facts: Facts) -> Iterator[Use]:
    stores = _Stores(facts)
    for key in facts.keys:
        reads = reads_in(key.value)
        line = key.place.scope.module.lines[key.place.line - 1][:1000]
        is_timed = any(read.is_time for read in reads) and not has(key.value, Other.CONTENT)
        if is_timed and _is_plausible(key.place, reads, line):
            yield Use(key.place, "key", frozenset(reads))
    for comparison in facts.comparisons:
        scope = comparison.place.scope
        if scope in facts.content_checks or any(map(names.HTTP.search, comparison.texts)):
            continue
        both = reads_in(comparison.left | comparison.right)
        if not _is_plausible(comparison.place, both, " ".join(comparison.texts)):
            continue
        sides = comparison.left, comparison.right
        for (now, then), text in zip((sides, sides[::-1]), comparison.texts[::-1], strict=True):
            stored = [
                store
                for name in names_in(then)
                for store in islice(stores.seen_from(scope, name), _MAX_STORES)
            ]
            # Whether an argument is a limit or an earlier read, the callers have shown.
            is_guess = comparison.is_assumed and scope in facts.called and has(then, Other.ARGUMENT)
            if (comparison.is_equality or not is_guess) and _is_cache(
                comparison, now, then, text, stored
            ):
                fields = {read.field for read in reads_in(now)}
                reads = reads_in(now | then) | {
                    store.read
                    for store in stored
                    if store.read.field in fields
                    and (store.is_certain or (store.read.is_time and comparison.is_equality))
                }
                kind: Kind = "saved" if has(then, ON_DISK) else "compared"
                yield Use(
                    comparison.place, "polled" if comparison.is_polled else kind, frozenset(reads)
                )


def _is_plausible(place: Position, reads: set[Read], text: str) -> bool:
    """Far from the read, a trace may have strayed into another field. So a name must agree."""
    return (
        any(read.scope is place.scope or read.scope.name in text for read in reads)
        or names.VERSION.search(text) is not None
        or names.CHANGE.search(place.scope.name) is not None
    )


def _is_cache(
    comparison: Comparison, now: Value, then: Value, text: str, stored: list[Store]
) -> bool:
    """*now* is a side that may be fresh. *then* is the other, whose source is *text*."""
    reads, is_equality = reads_in(now), comparison.is_equality
    fields = {read.field for read in reads}
    is_timed = any(read.is_time for read in reads)
    is_stored = any(store.is_certain and store.read.field in fields for store in stored)
    if not reads or is_clock(then) or (has(now, Other.CONTENT) and not has(then, Other.CONTENT)):
        return False
    if any(read.is_fresh for read in reads_in(then)):  # As in make, or in finding the newest.
        is_apart = is_stored and reads.isdisjoint(reads_in(then))
        return is_timed and (comparison.is_polled or is_apart)
    if is_stored:
        return is_timed or is_equality
    if not is_timed or names.LIMIT.search(text):
        return False
    if is_equality:
        return True
    if has(then, Other.ARGUMENT) and not names.CHANGE.search(
        f"{comparison.place.scope.name} {text}"
    ):
        return False
    return any(read.is_fresh for read in reads) and bool(names.REMEMBERED.search(text))
