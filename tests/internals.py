"""The only private names that the tests use. Everything else goes through the public ones."""

from filecache import _flight, _locks, _mounts, _walk
from filecache._coarse import retimed
from filecache._compare import differs
from filecache._probe import probe

__all__ = ["differs", "probe", "retimed", "setting"]

_HOMES = {"PATIENCE": _flight, "lock_holder": _locks, "MOUNTINFO": _mounts, "MAX_ENTRIES": _walk}


def setting(name):
    """Where `monkeypatch.setattr` finds a limit, or a question to the kernel."""
    return _HOMES[name], name
