"""Users' text, as we show it."""

import re
from collections.abc import Collection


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
