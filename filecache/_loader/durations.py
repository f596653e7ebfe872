"""Options that are a number of seconds."""

import math


def seconds_in(name: str, given: object) -> float:
    advice = f"write a number of seconds, such as {name}=5"
    if isinstance(given, bool) or not isinstance(given, int | float | None):
        raise TypeError(f"{name} cannot be a {type(given).__name__}: {advice}")
    if given and not 0 < given < math.inf:
        raise ValueError(f"{name} must be finite and not negative: {advice}")
    return given or 0
