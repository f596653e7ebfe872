"""``filecache status``: what the workers have noted, site by site."""

import argparse
import dataclasses
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._base.interrupts import try_foreign, try_io
from .._base.text import some_of, table, time_of_day
from .._files.freshness import moved
from .._loader.status import files_in, stack_of
from .output import Refusal, as_json

_STATES = {"ok": 0, "untried": 0, "last-good": 1, "failing": 1, "unknown": 1}  # To exit statuses.


@dataclasses.dataclass(frozen=True)
class Row:
    """One site in one process. The times and the cause are those of its worst or latest entry."""

    site: str
    pid: int
    state: str  # One of `_STATES`.
    loaded_at: float
    cause: str
    error: str | None
    broken: list[str]
    value_loaded_at: float | None
    inherited: bool
    changed: list[str]


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "status",
        help="show each site in each worker of a running service",
        epilog="Exit status: 1 if a state is failing, last-good or unknown, 2 for a bad DIR.",
    )
    parser.set_defaults(run=_status)
    parser.add_argument("directory", metavar="DIR", help="the service's FILECACHE_STATUS_DIR")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def _status(arguments: argparse.Namespace) -> tuple[str, int]:
    try:
        files = [(path, pid) for path, pid in files_in(arguments.directory) if pid]
    except OSError as error:
        raise Refusal(f"cannot read '{arguments.directory}': {error.strerror}") from None
    rows = [row for path, pid in files if not path.endswith(".tmp") for row in _rows(path, pid)]
    rows.sort(key=lambda row: (row.site, row.pid))
    text = table(("SITE", "PID", "STATE", "LOADED", "FILES", "CAUSE"), map(_cells, rows))
    text = text if rows else "No live process has noted a load there."
    return as_json(rows) if arguments.json else text, int(any(_STATES[r.state] for r in rows))


def _rows(path: str, pid: int) -> Iterator[Row]:
    if isinstance(content := try_io(Path(path).read_bytes), PermissionError):
        raise Refusal(f"cannot read '{path}': run this as the service's user")
    if content == b"":
        yield Row(
            "*", pid, "unknown", time.time(), "its last write failed", None, [], None, False, []
        )
    # The last line may be cut short, since it is being written or the disk is full.
    texts = content.split(b"\n") if isinstance(content, bytes) else []
    lines = [line for each in texts if (line := try_foreign(json.loads, each))]
    if lines and len({lines[0].get("stack", 0), stack_of(pid)} - {0}) > 1:
        return  # It was forked only to run another program.
    sets = {line["set"]: line for line in lines if "set" in line}
    gone = {line.get("gone") for line in lines} | {None}
    cleared = {line.get("cleared"): number for number, line in enumerate(lines)}
    by_site: dict[str, list[Any]] = defaultdict(list)
    for number, line in {line.get("slot"): (n, line) for n, line in enumerate(lines)}.values():
        if line.get("load") not in gone and number > cleared.get(line["table"], -1):
            by_site[line["site"]].append(line)
    for site, entries in by_site.items():
        entries.sort(key=lambda each: -each["load"])
        if any(each["state"] != "failing" for each in entries):  # Such a key was likely mistyped.
            entries = [each for each in entries if each["state"] != "failing" or each["is_certain"]]
        for entry in entries:
            if entry["state"] == "failing" and _changed([entry], sets):
                entry["state"] = "untried"
        worst = max(entries, key=lambda each: [*_STATES].index(each["state"]))
        facts: Any = {field.name: worst.get(field.name) for field in dataclasses.fields(Row)}
        yield Row(**facts | {"site": site, "pid": pid, "changed": _changed(entries, sets)})


def _changed(entries: list[Any], sets: dict[int, Any]) -> list[str]:
    pending, seen, keys = [entry["load"] for entry in entries], set(), set[Any]()
    for number in pending:  # It grows.
        if number in sets and number not in seen:
            seen.add(number)
            pending += sets[number]["inner"]
            keys |= {(p, k if type(k) is int else tuple(k)) for p, k in sets[number]["files"]}
    found = tuple(keys)
    return sorted({found[index][0] for index in moved(found)})


def _cells(row: Row) -> tuple[object, ...]:
    state, cause = row.state + ", inherited" * row.inherited, row.cause
    if row.error:
        cause = f"{row.error} on {some_of(row.broken) or 'unchanged files'}"
    if row.state == "last-good" and row.value_loaded_at:
        cause += f"; its value is of {time_of_day(row.value_loaded_at)}"
    names = some_of([*map(os.path.basename, row.changed)])
    files = f"changed: {names}" if names else "same"
    return row.site, row.pid, state, time_of_day(row.loaded_at), files, cause
