"""When `on_change` is due, and calling it."""

import logging
from typing import Any, NamedTuple

from .._base.interrupts import raise_if_interruption
from .._files.walk import Folder
from .._graph.basis import Basis, Doubt
from .._graph.edges import FileEdge, TreeEdge, ValueEdge
from .._graph.values import is_equal
from .._loader.options import Options

log = logging.getLogger("filecache")


class Reported(NamedTuple):
    """The value and content that `on_change` was last told of, or would have been."""

    value: Any
    content: dict[object, object]
    is_certain: bool  # If not, the value may have come from later content.


def content_of(basis: Basis) -> dict[object, object]:
    """Return what differs after an edit, but not after a ``touch``."""
    content: dict[object, object] = {}
    answers = []
    for _, edge in basis.walk():
        if isinstance(edge, FileEdge):
            content[edge.path] = edge.content()
        elif isinstance(edge, TreeEdge) and isinstance(edge.tree, Folder):
            content[edge.tree] = (edge.record.paths, edge.record.problem)
        elif isinstance(edge, ValueEdge) and edge.name:
            answers.append(edge.answer)
    return {**content, None: answers}


def advance(past: Reported | None, value: Any, basis: Basis) -> tuple[Reported, bool]:
    """Return what to compare the next load with, and whether this one is a change."""
    now = Reported(value, content_of(basis), basis.doubt is None)
    if past is None:
        return now, False
    if basis.doubt is None:
        is_explained = past.is_certain or past.value is value or is_equal(past.value, value)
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
