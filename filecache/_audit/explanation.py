"""What `explain` returns, and how that reads."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from .._base.text import printable, time_of_day
from .listing import Record

State = Literal["fresh", "outdated", "last-good", "failing", "absent"]
SAME = "same"

_MAX_LINES = 20  # For the tree. With the heading, that is one screen.
_MAX_COLUMN = 50


@dataclasses.dataclass(frozen=True)
class Part:
    """A file, listing, function or inner loader. The deeper parts that follow one belong to it."""

    depth: int
    kind: str
    name: str
    status: str
    changed: bool


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation(Record):
    """One call's entry. It holds no cached value, argument, digest or error message.

    Attributes:
        site: The loader's name.
        state: ``fresh``, ``outdated``, ``last-good``, ``failing`` or ``absent``.
        cause: Why the last load ran.
        next_cause: Why a call would load now, if it would.
        loaded_at: When the last load ended, as `time.time` gives it.
        load_seconds: How long it took.
        error: The type of the error behind ``last-good`` or ``failing``.
        last_good_since: Since when a last good value has stood in.
        parts: All that the value depends on, as a tree in reading order.
    """

    site: str
    state: State
    cause: str | None = None
    next_cause: str | None = None
    loaded_at: float | None = None
    load_seconds: float | None = None
    error: str | None = None
    last_good_since: float | None = None
    parts: tuple[Part, ...] = ()

    def __repr__(self) -> str:
        heading = f"{self.site}: {self.state}"
        if self.state == "last-good" and self.last_good_since is not None:
            heading = f"{self.site}: last good since {time_of_day(self.last_good_since)}"
        heading += f" ({self.error})" if self.error else ""
        if self.loaded_at is not None and self.load_seconds is not None:
            heading += f"; loaded {time_of_day(self.loaded_at)} in {_duration(self.load_seconds)}"
        causes = {"last load": self.cause, "next call loads": self.next_cause}
        lines = [heading, *(f"{label}: {text}" for label, text in causes.items() if text)]
        return "\n".join(map(printable, [*lines, *_tree(self.parts)]))


def _tree(parts: tuple[Part, ...]) -> list[str]:
    children: dict[int, list[int]] = defaultdict(list)  # By index, with -1 for the root.
    ancestors = [-1]
    for index, part in enumerate(parts):
        children[ancestors[part.depth]].append(index)
        ancestors[part.depth + 1 :] = [index]

    def rows(parent: int, indent: str, most: int) -> Iterator[tuple[str, str]]:
        shown, rest = children[parent][:most], children[parent][most:]
        for index in shown:
            is_last = index == shown[-1] and not rest
            name = printable(parts[index].name)
            yield f"{indent}{'`' if is_last else '|'}- {name}", parts[index].status
            yield from rows(index, indent + ("   " if is_last else "|  "), most)
        if rest:
            changed = sum(parts[index].changed for index in rest)
            yield f"{indent}`- and {len(rest):,} more", f"{changed:,} changed" if changed else SAME

    for most in (_MAX_LINES, 12, 8, 5, 3):  # Of each part's children.
        if len(found := list(islice(rows(-1, "", most), _MAX_LINES + 1))) <= _MAX_LINES:
            break
    else:
        found[_MAX_LINES - 1 :] = [(f"... to_json() has all {len(parts):,} parts", "")]
    column = max((len(name) for name, status in found if status), default=0)
    return [f"{name:{min(column, _MAX_COLUMN)}}   {status}".rstrip() for name, status in found]


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.1f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"
