"""What a load does beside returning: it draws random numbers, and lends its value to others."""

import pickle
import sys
from copy import deepcopy
from importlib import import_module
from typing import Any

from .._base.interrupts import try_foreign
from .._base.snapshot import Lookup, Snapshot
from .._cache.data import PLAIN
from .._cache.load import Load
from .._graph.recording import current_recording
from . import entry
from .encoding import digest
from .errors import Outdated

# The modules with a global generator, and how to get and set its state.
_GENERATORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


def random_states() -> dict[str, object]:
    """They can be compared with ``==``, which numpy's array cannot be until it is pickled."""
    found = ((n, getattr(sys.modules.get(n), get, None)) for n, (get, _) in _GENERATORS.items())
    return {name: get() if name == "random" else pickle.dumps(get()) for name, get in found if get}


def draws_since(before: dict[str, object], seeds: bool) -> dict[str, tuple[str, str]]:
    """For each generator that has been used: a digest of its state before, and its state now."""
    # One that the load imported has a state that is worth repeating only if the load *seeds*.
    return {
        name: (digest(before.get(name)), (now if type(now) is bytes else pickle.dumps(now)).hex())
        for name, now in random_states().items()
        if now != before.get(name, None if seeds else now)
    }


def check_draws(draws: dict[str, list[str]]) -> None:
    now = random_states() if draws else {}
    for name, (then, _) in draws.items():
        if digest(now.get(name)) != then:
            raise Outdated(f"the state of {name}, from which the loader draws")


def repeat_draws(draws: dict[str, Any]) -> None:
    for name, (_, state) in draws.items():
        getattr(import_module(name), _GENERATORS[name][1])(pickle.loads(bytes.fromhex(state)))


def extend_snapshot(load: Load, checksums: object = None) -> None:
    """Extend the snapshot of a load's value to all of the value."""
    is_shared = type(load.value) not in PLAIN and load.site.options.copy is not deepcopy
    if is_shared and load.recording.follower:
        check = Lookup(ChangeCheck(load.value, load.recording.is_inner, checksums), (), True)
        lookups, contents, *_ = load.snapshot or ((), ())
        load.snapshot = Snapshot.of((check, *lookups), contents)


class ChangeCheck:
    """It tells whether a value has been changed in place, at any depth and of any type.

    That takes a pass over the value. So it looks only as a loader takes the value, and once after.
    """

    def __init__(self, value: object, is_lent: bool, checksums: object = None) -> None:
        self._value, self._is_lent = value, is_lent
        self._checksums = checksums if checksums and not is_lent else self._sum()

    def __call__(self) -> bool:
        is_lending = current_recording.get() is not None
        if (is_lending or self._is_lent) and self._sum() != self._checksums:
            self._is_lent = True
            return False
        self._is_lent = is_lending
        return True

    def _sum(self) -> object:
        return try_foreign(lambda: entry.checksums(entry.pickle_value(self._value)))
