"""What every command's output has in common."""

import dataclasses
import json
import sys

from .._base.text import printable


class Refusal(Exception):
    """One line on stderr, and status 2."""


def as_json(records: object) -> str:
    return json.dumps(records, default=dataclasses.asdict, indent=2)


def complain(message: str) -> None:
    print(f"filecache: {printable(message)}", file=sys.stderr)
