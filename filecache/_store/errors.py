"""Nothing that goes wrong in the store reaches the caller. It costs a load, and one warning."""

import errno
from collections.abc import Callable
from typing import TypeVar

from .._base.interrupts import raise_if_interruption
from .._cache.site import Site
from .._files.private import Unsafe
from .._graph.answer import unrecorded

T = TypeVar("T")

_IF_UNSTORABLE = "use plain arguments and a result that pickles, or remove store="
_IF_FAILED = "mend the store; until then, each process loads for itself"


class Outdated(Exception):
    """An entry does not describe things as they are now. Its text names what differs."""


class Damaged(Exception):
    """An entry is cut, foreign or newer."""


class Unstorable(Exception):
    """Why a result must stay in memory. It names types and sites, never a value."""


def attempt(site: Site | None, work: Callable[..., T], *args: object) -> T | None:
    """Return None if *work* fails, and tell the *site* why."""
    try:
        return unrecorded(work, *args)
    except Exception as error:
        raise_if_interruption(error)
        if site and isinstance(error, Unstorable):
            site.warnings.report(
                "not-stored", f"a result stays in memory only: {error}", _IF_UNSTORABLE
            )
        elif site and not isinstance(error, Outdated | Damaged):
            site.warnings.report("store-failed", _cause_of(error), _IF_FAILED)
    return None


def or_unstorable(verb: str, work: Callable[..., T], *args: object) -> T:
    try:
        return work(*args)
    except (Unstorable, Outdated):
        raise
    except Exception as error:  # Its message may quote the value.
        raise_if_interruption(error)
        raise Unstorable(f"something in it cannot be {verb} ({type(error).__name__})") from None


def _cause_of(error: Exception) -> str:
    if isinstance(error, Unsafe):
        return str(error)
    code = errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else None
    return f"the store raised {type(error).__name__}" + (f" ({code})" if code else "")
