"""What a hit asks."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

from .._base.snapshot import Snapshot
from .._files.freshness import PathKey, moved
from .dependency import SLOW, Dependency, Job, Reason

_SMALL = 8  # An inner plan of more dependencies is linked to, so that no outer one copies it.


class Generation:
    """It ends whenever an inner entry is cleared, and with it every plan made so far."""

    __slots__ = ("current",)

    def __init__(self) -> None:
        self.current = object()

    def end(self) -> None:
        self.current = object()


generation = Generation()


class FastCheck(NamedTuple):
    """What compiled code can check in place of a checker."""

    generation: object
    stat_keys: tuple[tuple[PathKey, ...], ...]
    snapshots: tuple[Snapshot, ...] = ()
    queue: object = None  # If a plug-in's has one to ask.


class Checker(Protocol):
    def check(self, since: int) -> Reason | None:
        """Say why a call that began at the moment *since* cannot be served, if so."""

    def jobs(self, since: int) -> list[Job]:
        """What `check` would have to read. Once that is done, it costs little."""

    def fast_check(self) -> FastCheck | None: ...

    def notes(self) -> Mapping[str, str] | None:
        """None if it asks every dependency. Otherwise, by name, why it asks some all the same."""


class Clearable(Protocol):
    """An inner call's slot."""

    is_inner: bool
    voided: int  # Loads that began before this moment were cleared or refreshed.


class Plan:
    """A graph of dependencies, flattened: each distinct question once, the mere stats first."""

    __slots__ = (
        "cleared",
        "dependencies",
        "generation",
        "keyed",
        "links",
        "others",
        "owners",
        "stat_keys",
    )

    def __init__(self, generation: object, stat_keys: Mapping[PathKey, Dependency]) -> None:
        self.generation = generation
        self.stat_keys, self.owners = tuple(stat_keys), tuple(stat_keys.values())
        self.keyed: tuple[Dependency, ...] = ()  # All that have stat keys. Several may share one.
        self.others: tuple[Dependency, ...] = ()
        self.links: tuple[StatChecker, ...] = ()
        self.cleared = ""  # The name of an inner loader that was.
        self.dependencies: tuple[Dependency, ...] | None = None  # If it is small enough to copy.


_NO_PLAN = Plan(None, {})


class StatChecker:
    """The default: it asks every dependency, by a bare ``stat`` where that will do."""

    plan = _NO_PLAN
    _suspect: "StatChecker | None" = None  # A linked one that has been found changed.

    def __init__(self, dependencies: tuple[Dependency, ...], calls: dict[Any, Clearable]) -> None:
        """*calls* has the dependency set of each inner call, and its slot."""
        self.dependencies, self.calls = dependencies, calls

    def check(self, since: int, follows_links: bool = True) -> Reason | None:
        if (plan := self.plan).generation is not generation.current:
            plan = self._make_plans()
        if plan.cleared:
            return Reason("cleared", plan.cleared)
        if plan.links and follows_links:
            return self._check_linked(plan, since)
        if found := moved(plan.stat_keys):
            if reason := plan.owners[found[0]].change(since):
                return _with_others(reason, [plan.owners[index] for index in found], plan, since)
            self.plan = _NO_PLAN  # As when a file that does not match came into a folder.
            if reason := next(filter(None, (dep.change(since) for dep in plan.keyed)), None):
                return reason
        return self._check_others(plan, since) if plan.others else None

    def jobs(self, since: int) -> list[Job]:
        others = (dep for checker in self.linked() for dep in checker.current_plan().others)
        return jobs_of(others, since)

    def fast_check(self) -> FastCheck | None:
        if (own := self.plan).generation is None:
            return None
        plans = [checker.plan for checker in self.linked()] if own.links else [own]
        snapshots: dict[int, Any] = {}
        for plan in plans:
            for dep in plan.others:
                # Many files are read in a thread, if the caller is async.
                is_few = len(snapshots) < _SMALL
                if (check := dep.as_snapshot() if is_few else dep.snapshot) is None:
                    return None
                snapshots[id(dep)] = check
        if any(plan.cleared or plan.generation is not own.generation for plan in plans):
            return None
        return FastCheck(
            own.generation, tuple(plan.stat_keys for plan in plans), tuple(snapshots.values())
        )

    def notes(self) -> None:
        return None

    def current_plan(self) -> Plan:
        return plan if (plan := self.plan).generation is generation.current else self._make_plans()

    def linked(self) -> dict["StatChecker", "StatChecker | None"]:
        """This one and all that it links to, each with the one that led to it."""
        found: dict[StatChecker, StatChecker | None] = {self: None}
        pending = [self]
        for checker in pending:  # It grows.
            for link in checker.current_plan().links:
                if link not in found:
                    found[link] = checker
                    pending.append(link)
        return found

    def _check_others(self, plan: Plan, since: int) -> Reason | None:
        for dep in plan.others:
            if reason := dep.change(since):
                return _with_others(reason, [], plan, since)
            if dep.stat_keys() is not None:
                self.plan = _NO_PLAN  # From now on a stat will do for it.
        return None

    def _check_linked(self, plan: Plan, since: int) -> Reason | None:
        # As a chain reloads, each level is checked in turn. They need not all search it again.
        for suspect in {checker._suspect for checker in (self, *plan.links)}:
            if suspect and (reason := suspect.check(since, follows_links=False)):
                return reason
        for checker in (linked := self.linked()):
            if reason := checker.check(since, follows_links=False):
                above = linked[checker]
                while above is not None:
                    above._suspect, above = checker, linked[above]
                return reason
        return None

    def _make_plans(self) -> Plan:
        """Inner ones first, and with no recursion, since a chain may be deeper than the stack."""
        now = generation.current  # First, so that a clear meanwhile is not lost.
        pending = [self]
        plans: dict[StatChecker, Plan] = {}
        while pending:
            checker, size = pending[-1], len(pending)
            for inner in checker.calls if checker not in plans else ():
                if inner.calls and inner not in plans:
                    if (plan := inner.plan).generation is now:
                        plans[inner] = plan
                    else:
                        pending.append(inner)
            if len(pending) == size and pending.pop() not in plans:
                plans[checker] = checker.plan = checker._flatten(now, plans)
        return plans[self]

    def _flatten(self, now: object, plans: dict["StatChecker", Plan]) -> Plan:
        dependencies, cleared = list(self.dependencies), ""
        links: dict[StatChecker, None] = {}
        for inner, slot in self.calls.items():
            cleared = inner.site_ref.name if slot.voided > inner.began else cleared
            plan = plans[inner] if inner.calls else None
            copied = plan.dependencies if plan else inner.dependencies
            if copied is None or len(copied) + len(plan.links if plan else ()) > _SMALL:
                links[inner] = None
                continue
            dependencies += copied
            if plan:
                links.update(dict.fromkeys(plan.links))
                cleared = cleared or plan.cleared
        stat_keys: dict[PathKey, Dependency] = {}
        keyed: list[Dependency] = []
        others: dict[Hashable, Dependency] = {}
        for dep in dependencies:
            if (found := dep.stat_keys()) is None:
                others.setdefault(dep.identity(), dep)
            else:
                keyed.append(dep)
                for each in found:
                    stat_keys[each] = dep
        plan = Plan(now, stat_keys)
        plan.keyed, plan.others = tuple(keyed), tuple(others.values())
        plan.links, plan.cleared = tuple(links), cleared
        if len(dependencies) <= 4 * _SMALL:  # Many may be alike.
            plan.dependencies = tuple({dep.identity(): dep for dep in dependencies}.values())
        return plan


def _with_others(reason: Reason, changed: list[Dependency], plan: Plan, since: int) -> Reason:
    if reason.is_touch is None:
        return reason
    quick = (d for d in chain(changed, plan.others) if not d.selects and d.cost(since) < SLOW)
    return reason._replace(others=filter(None, (dep.change(since) for dep in quick)))


def jobs_of(dependencies: Iterable[Dependency], since: int) -> list[Job]:
    costed = ((dep, dep.cost(since)) for dep in dependencies)
    return [
        # Each caller needs a selector's answer for itself, so they do not take turns at that.
        Job(since if dep.selects else dep.describe().name, cost, partial(dep.change, since))
        for dep, cost in costed
        if cost
    ]
