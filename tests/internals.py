"""The only private names that the tests use. Everything else goes through the public ones."""

from filecache._base import clock
from filecache._base.interrupts import try_foreign
from filecache._base.speedups import compiled
from filecache._cache import load, sharing, table
from filecache._cli.probe import probe
from filecache._files import descriptors, libc, locks, mounts, walk
from filecache._graph.dependency import Dependency
from filecache._graph.external import External
from filecache._graph.recording import record, records
from filecache._scan.scanner import PAGE, REMEDIES, Scanner
from filecache._store.entry import Reader
from filecache._testing.coarse import retimed
from filecache._testing.compare import differs

__all__ = [
    "PAGE",
    "REMEDIES",
    "TIMERS_OF_WAITING",
    "Dependency",
    "External",
    "Reader",
    "Scanner",
    "clock",
    "compiled",
    "differs",
    "listening",
    "probe",
    "record",
    "records",
    "retimed",
    "setting",
    "try_foreign",
]

TIMERS_OF_WAITING = load, sharing  # The modules whose `time` decides when a waiter gives up.

_HOMES = {
    "PATIENCE": sharing,
    "_PATIENCE": table,
    "lock_holder": locks,
    "_has_threads": descriptors,
    "file_system_of": libc,
    "MOUNTINFO": mounts,
    "MAX_ENTRIES": walk,
}


def setting(name):
    """Where `monkeypatch.setattr` finds a limit, or a question to the kernel."""
    return _HOMES[name], name


def listening():
    """The module that reads the kernel's queue, which only Linux can import."""
    from filecache._events import listener

    return listener
