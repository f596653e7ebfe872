"""When `on_change` is due, and calling it."""

import logging
from typing import Any, NamedTuple

from .._files.interrupts import raise_if_interruption
from .._graph.basis import Basis, Doubt
from .._graph.values import is_same
from .options import Options

log = logging.getLogger("filecache")


class Reported(NamedTuple):
    """The value and content that `on_change` was last told of, or would have been."""

    value: Any
    content: dict[str, str]
    is_certain: bool  # If not, the value may have come from later content.


def content_of(basis: Basis) -> dict[str, str]:
    return {edge.path: edge.content() for edge in basis.files().values()}


def advance(past: Reported | None, value: Any, basis: Basis) -> tuple[Reported, bool]:
    """Return what to compare the next load with, and whether this one is a change."""
    now = Reported(value, content_of(basis), basis.doubt is None)
    if past is None:
        return now, False
    if basis.doubt is None:
        is_explained = past.is_certain or is_same(past.value, value)
        return now, now.content != past.content or not is_explained
    if basis.doubt is Doubt.CHANGED:
        is_change = now.content != past.content
    else:  # It may not have got to all its files. One that stays unreadable silences no other.
        readable = [edge for edge in basis.files().values() if not edge.is_unreadable()]
        is_change = any(past.content.get(e.path, e.content()) != e.content() for e in readable)
    return now if is_change else past, is_change


def notify(site_name: str, options: Options, old: Any, new: Any) -> None:
    on_change, copy = options.on_change, options.copy
    assert on_change is not None
    try:
        on_change(*((copy(old), copy(new)) if copy else (old, new)))
    except Exception as error:
        raise_if_interruption(error)
        log.error("%s: on_change raised %s", site_name, type(error).__name__)
