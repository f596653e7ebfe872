"""Options that a loader shares with a `Watcher` or a command: seconds, bytes and tags."""

import math
import re
from collections.abc import Iterable

NUMBER = r"(\d+(?:\.\d*)?|\.\d+) ?"


def seconds_in(name: str, given: object) -> float:
    advice = f"write a number of seconds, such as {name}=5"
    if isinstance(given, bool) or not isinstance(given, int | float | None):
        raise TypeError(f"{name} cannot be a {type(given).__name__}: {advice}")
    if given and not 0 < given < math.inf:
        raise ValueError(f"{name} must be finite and not negative: {advice}")
    return given or 0


def bytes_in(given: object) -> float:
    if type(given) in (int, float) and 0 <= given < math.inf:  # type: ignore[operator]
        return given  # type: ignore[return-value]
    match = re.fullmatch(rf"{NUMBER}(?:([KMGT])(I?B)?|B?)", text := str(given).upper())
    if not match or ("." in text and not match[2]):  # Half a byte is a unit left out.
        raise ValueError(f"{given!r} is not a size, such as 500M or 2.5G")
    base = 1000.0 if match[3] == "B" else 1024.0
    return float(match[1]) * base ** " KMGT".index(match[2] or " ")


def tags_in(given: object) -> tuple[str, ...]:
    tags = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(tag, str) for tag in tags):
        raise TypeError("tags takes strings: tags=('secret',)")
    return tags
