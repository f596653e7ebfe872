"""``recheck_after``: a checker that trusts its last check for a while."""

from collections.abc import Mapping

from .._base import clock
from .._graph.checker import generation, jobs_of
from .._graph.dependency import Job, Reason
from .._graph.dependency_set import DependencySet
from .._graph.recording import current_recording


class TrustingChecker:
    """It still asks what picks the data, so that no caller gets another's value."""

    def __init__(self, deps: DependencySet, seconds: float, checked_ns: int) -> None:
        self._checker = deps.own_checker or DependencySet(deps.dependencies, deps.calls)
        self._selectors = deps.selectors()
        self._selectors += (dep for dep in deps.all_dependencies() if dep.kind == "time")
        self._trust_ns = round(seconds * 1e9)
        self._trusted = generation.current, checked_ns + self._trust_ns

    def check(self, since: int) -> Reason | None:
        if self._is_trusted():
            return next(filter(None, (dep.change(since) for dep in self._selectors)), None)
        trusted = generation.current, clock.steady_ns() + self._trust_ns
        if (reason := self._checker.check(since)) is None:
            self._trusted = trusted
        return reason

    def jobs(self, since: int) -> list[Job]:
        return jobs_of(self._selectors, since) if self._is_trusted() else self._checker.jobs(since)

    def fast_check(self) -> None:
        return None

    def notes(self) -> Mapping[str, str] | None:
        return self._checker.notes()

    def _is_trusted(self) -> bool:
        """An outer loader has not opted in, so it gets a real check."""
        then, until_ns = self._trusted
        return (
            then is generation.current
            and clock.steady_ns() < until_ns
            and not current_recording.get()
        )
