"""What becomes of a load's result."""

import enum

from .._base.interrupts import is_interruption
from .._files.paths import ABSENT
from .._graph.basis import Doubt


class Verdict(enum.Enum):
    """Each value is what the debug log says of it."""

    STORE = ""
    KEEP_LAST = "serving the last good value"
    REMEMBER = "uncached, but remembered"  # For keep_last_on or on_change to go back to.
    DISCARD = "uncached"
    IGNORE = "uncached, as it may belong to another key"


def decide(
    *, failed: bool, doubt: Doubt | None, can_keep_last: bool, has_past: bool, needs_past: bool
) -> Verdict:
    if doubt is Doubt.SWITCHED:
        return Verdict.IGNORE
    if not failed and doubt is None:
        return Verdict.STORE
    if failed and can_keep_last:
        return Verdict.KEEP_LAST
    return Verdict.REMEMBER if needs_past and (has_past or not failed) else Verdict.DISCARD


def is_transient(error: Exception, keeps_last: bool) -> bool:
    """Tell whether *error* says nothing about the content, so that the next call must try again."""
    if isinstance(error, OSError):
        return keeps_last or not isinstance(error, ABSENT) or is_interruption(error)
    return is_interruption(error)
