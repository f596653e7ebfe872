"""Users' text, as we show it."""

import re
import time
from collections.abc import Collection, Iterable, Sequence

from .clock import wall_ns


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def some_of(names: Collection[str]) -> str:
    """Name the first three files."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(map(repr, list(names)[:3])) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def without_secrets(url: str) -> str:
    """Drop the user, the password, the query and the fragment."""
    return re.split("[?#]", re.sub(r"(:[/\\]+).*@", r"\1", url, flags=re.DOTALL))[0]


def masked(text: str, secrets: Iterable[str]) -> str:
    """Put stars for each secret. A short one occurs by chance too, so prefer where it is a word."""
    for secret in map(re.escape, sorted(secrets, key=len, reverse=True)):
        word = rf"(?<![a-z0-9]){secret}(?![a-z0-9])"
        is_a_word = len(secret) < 4 and re.search(word, text, re.IGNORECASE)
        text = re.sub(word if is_a_word else secret, "***", text, flags=re.IGNORECASE)
    return text


def time_of_day(seconds: float) -> str:
    then = time.localtime(seconds)
    return time.strftime(
        "%H:%M:%S" if then[:3] == time.localtime(wall_ns() / 1e9)[:3] else "%Y-%m-%d %H:%M:%S", then
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
