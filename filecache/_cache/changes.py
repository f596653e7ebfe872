"""When `on_change` is due, and calling it."""

import logging
from typing import Any

from .._files.interrupts import raise_if_interruption
from .._graph.dependencies import Dependencies
from .site import Site
from .table import Reported

log = logging.getLogger("filecache")


def advance(past: Reported | None, value: Any, seen: Dependencies) -> Reported:
    """Return the state to compare future loads with, after one that returned *value*."""
    if past is None or not seen.spoiled or _edited_beside_an_unreadable_file(past[1], seen):
        return value, seen.content()
    return past  # We cannot say what this value came from. The next load will tell.


def notify(site: Site, old: Any, new: Any) -> None:
    on_change, copy = site.options.on_change, site.options.copy
    assert on_change is not None
    try:
        on_change(*((copy(old), copy(new)) if copy else (old, new)))
    except Exception as error:
        raise_if_interruption(error)
        log.error("%s: on_change raised %s", site.name, type(error).__name__)


def _edited_beside_an_unreadable_file(content: dict[str, str], seen: Dependencies) -> bool:
    # One optional file that stays unreadable must not silence the others for good.
    readable = [file for file in seen.files if file.state != "unreadable"]
    return (
        len(readable) < len(seen.files)
        and any(content.get(file.path, file.digest) != file.digest for file in readable)
        and all(file.holds() for file in readable)
    )
