"""What a hit asks."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

from .._base.snapshot import Snapshot
from .._files.freshness import Marked, moved
from .edge import SLOW, Edge, Job, Reason

_SMALL = 8  # An inner plan of more edges is linked to, so that no outer one copies it.


class Era:
    """It ends whenever an inner entry is cleared, and with it every plan made so far."""

    __slots__ = ("current",)

    def __init__(self) -> None:
        self.current = object()

    def end(self) -> None:
        self.current = object()


era = Era()


class Proof(NamedTuple):
    """What compiled code can check in place of a guard."""

    era: object
    marks: tuple[tuple[Marked, ...], ...]
    snapshots: tuple[Snapshot, ...] = ()
    queue: object = None  # If a plug-in's has one to ask.


class Guard(Protocol):
    def check(self, since: int) -> Reason | None:
        """Say why a call that began at the moment *since* cannot be served, if so."""

    def jobs(self, since: int) -> list[Job]:
        """What `check` would have to read. Once that is done, it costs little."""

    def proof(self) -> Proof | None: ...

    def notes(self) -> Mapping[str, str] | None:
        """None if it asks every edge. Otherwise, by name, why it asks some all the same."""


class Clearable(Protocol):
    """An inner call's slot."""

    is_inner: bool
    voided: int  # Loads that began before this moment were cleared or refreshed.


class Plan:
    """A graph of edges, flattened: each distinct question once, the mere stats first."""

    __slots__ = ("cleared", "edges", "era", "links", "marked", "marks", "others", "owners")

    def __init__(self, era: object, marks: Mapping[Marked, Edge]) -> None:
        self.era, self.marks, self.owners = era, tuple(marks), tuple(marks.values())
        self.marked: tuple[Edge, ...] = ()  # All that have marks. Several may share one.
        self.others: tuple[Edge, ...] = ()
        self.links: tuple[StatGuard, ...] = ()
        self.cleared = ""  # The name of an inner loader that was.
        self.edges: tuple[Edge, ...] | None = None  # If it is small enough to copy.


_NO_PLAN = Plan(None, {})


class StatGuard:
    """The default: it asks every edge, by a bare ``stat`` where that will do."""

    plan = _NO_PLAN
    _suspect: "StatGuard | None" = None  # A linked one that has been found changed.

    def __init__(self, edges: tuple[Edge, ...], calls: dict[Any, Clearable]) -> None:
        """*calls* has the basis of each inner call, and its slot."""
        self.edges, self.calls = edges, calls

    def check(self, since: int, follows_links: bool = True) -> Reason | None:
        if (plan := self.plan).era is not era.current:
            plan = self._make_plans()
        if plan.cleared:
            return Reason("cleared", plan.cleared)
        if plan.links and follows_links:
            return self._check_linked(plan, since)
        if found := moved(plan.marks):
            if reason := plan.owners[found[0]].change(since):
                return _with_others(reason, [plan.owners[index] for index in found], plan, since)
            self.plan = _NO_PLAN  # As when a file that does not match came into a folder.
            if reason := next(filter(None, (edge.change(since) for edge in plan.marked)), None):
                return reason
        return self._check_others(plan, since) if plan.others else None

    def jobs(self, since: int) -> list[Job]:
        others = (edge for guard in self.linked() for edge in guard.current_plan().others)
        return jobs_of(others, since)

    def proof(self) -> Proof | None:
        if (own := self.plan).era is None:
            return None
        plans = [guard.plan for guard in self.linked()] if own.links else [own]
        snapshots: dict[int, Any] = {}
        for plan in plans:
            for edge in plan.others:
                # Many files are read in a thread, if the caller is async.
                is_few = len(snapshots) < _SMALL
                if (check := edge.quick_check() if is_few else edge.snapshot) is None:
                    return None
                snapshots[id(edge)] = check
        if any(plan.cleared or plan.era is not own.era for plan in plans):
            return None
        return Proof(own.era, tuple(plan.marks for plan in plans), tuple(snapshots.values()))

    def notes(self) -> None:
        return None

    def current_plan(self) -> Plan:
        return plan if (plan := self.plan).era is era.current else self._make_plans()

    def linked(self) -> dict["StatGuard", "StatGuard | None"]:
        """This one and all that it links to, each with the one that led to it."""
        found: dict[StatGuard, StatGuard | None] = {self: None}
        pending = [self]
        for guard in pending:  # It grows.
            for link in guard.current_plan().links:
                if link not in found:
                    found[link] = guard
                    pending.append(link)
        return found

    def _check_others(self, plan: Plan, since: int) -> Reason | None:
        for edge in plan.others:
            if reason := edge.change(since):
                return _with_others(reason, [], plan, since)
            if edge.marks() is not None:
                self.plan = _NO_PLAN  # From now on a stat will do for it.
        return None

    def _check_linked(self, plan: Plan, since: int) -> Reason | None:
        # As a chain reloads, each level is checked in turn. They need not all search it again.
        for suspect in {guard._suspect for guard in (self, *plan.links)}:
            if suspect and (reason := suspect.check(since, follows_links=False)):
                return reason
        for guard in (linked := self.linked()):
            if reason := guard.check(since, follows_links=False):
                above = linked[guard]
                while above is not None:
                    above._suspect, above = guard, linked[above]
                return reason
        return None

    def _make_plans(self) -> Plan:
        """Inner ones first, and with no recursion, since a chain may be deeper than the stack."""
        now, pending = era.current, [self]  # The era first, so that a clear meanwhile is not lost.
        plans: dict[StatGuard, Plan] = {}
        while pending:
            guard, size = pending[-1], len(pending)
            for inner in guard.calls if guard not in plans else ():
                if inner.calls and inner not in plans:
                    if (plan := inner.plan).era is now:
                        plans[inner] = plan
                    else:
                        pending.append(inner)
            if len(pending) == size and pending.pop() not in plans:
                plans[guard] = guard.plan = guard._flatten(now, plans)
        return plans[self]

    def _flatten(self, now: object, plans: dict["StatGuard", Plan]) -> Plan:
        edges, cleared = list(self.edges), ""
        links: dict[StatGuard, None] = {}
        for inner, slot in self.calls.items():
            cleared = inner.author.name if slot.voided > inner.began else cleared
            plan = plans[inner] if inner.calls else None
            copied = plan.edges if plan else inner.edges
            if copied is None or len(copied) + len(plan.links if plan else ()) > _SMALL:
                links[inner] = None
                continue
            edges += copied
            if plan:
                links.update(dict.fromkeys(plan.links))
                cleared = cleared or plan.cleared
        marks: dict[Marked, Edge] = {}
        marked: list[Edge] = []
        others: dict[Hashable, Edge] = {}
        for edge in edges:
            if (found := edge.marks()) is None:
                others.setdefault(edge.identity(), edge)
            else:
                marked.append(edge)
                for each in found:
                    marks[each] = edge
        plan = Plan(now, marks)
        plan.marked, plan.others = tuple(marked), tuple(others.values())
        plan.links, plan.cleared = tuple(links), cleared
        if len(edges) <= 4 * _SMALL:  # Many may be alike.
            plan.edges = tuple({edge.identity(): edge for edge in edges}.values())
        return plan


def _with_others(reason: Reason, changed: list[Edge], plan: Plan, since: int) -> Reason:
    if reason.is_touch is None:
        return reason
    edges = (e for e in chain(changed, plan.others) if not e.selects and e.weight(since) < SLOW)
    return reason._replace(others=filter(None, (edge.change(since) for edge in edges)))


def jobs_of(edges: Iterable[Edge], since: int) -> list[Job]:
    weighed = ((edge, edge.weight(since)) for edge in edges)
    return [
        # Each caller needs a selector's answer for itself, so they do not take turns at that.
        Job(since if edge.selects else edge.describe().name, weight, partial(edge.change, since))
        for edge, weight in weighed
        if weight
    ]
