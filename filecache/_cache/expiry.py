"""``ttl``: a dependency on the time."""

from .._base import clock
from .._base.snapshot import Lookup, Snapshot
from .._graph.dependency import Dependency, Description, Reason


class Expiry(Dependency):
    """Its version is a time of day. The steady clock counts too, in case the date is set back."""

    kind = saved_as = "time"

    def __init__(self, name: str, version: int) -> None:
        super().__init__(name, version)
        self._steady_ns = clock.steady_ns() + version - clock.wall_ns()

    def holds(self) -> bool:
        return bool(clock.wall_ns() < self.version and clock.steady_ns() < self._steady_ns)

    def change(self, since: int) -> Reason | None:
        return None if self.holds() else Reason("expired")

    def as_snapshot(self) -> Snapshot:
        return Snapshot.of([Lookup(self.holds, (), True)])

    def content(self) -> object:
        return ()

    def describe(self) -> Description:
        return Description(self.kind, self.name)
