"""``recheck_after``: a guard that trusts its last check for a while."""

from collections.abc import Mapping

from .._base import clock
from .._graph.basis import Basis
from .._graph.edge import Job, Reason
from .._graph.guard import era, jobs_of
from .._graph.recording import current_recording


class TrustingGuard:
    """It still asks what picks the data, so that no caller gets another's value."""

    def __init__(self, basis: Basis, seconds: float, checked_ns: int) -> None:
        self._guard, self._selectors = (
            basis.own_guard or Basis(basis.edges, basis.calls),
            basis.selectors(),
        )
        self._trust_ns = round(seconds * 1e9)
        self._trusted = era.current, checked_ns + self._trust_ns

    def check(self, since: int) -> Reason | None:
        if self._is_trusted():
            return next(filter(None, (edge.change(since) for edge in self._selectors)), None)
        trusted = era.current, clock.steady_ns() + self._trust_ns
        if (reason := self._guard.check(since)) is None:
            self._trusted = trusted
        return reason

    def jobs(self, since: int) -> list[Job]:
        return jobs_of(self._selectors, since) if self._is_trusted() else self._guard.jobs(since)

    def proof(self) -> None:
        return None

    def notes(self) -> Mapping[str, str] | None:
        return self._guard.notes()

    def _is_trusted(self) -> bool:
        """An outer loader has not opted in, so it gets a real check."""
        then, until_ns = self._trusted
        return then is era.current and clock.steady_ns() < until_ns and not current_recording.get()
