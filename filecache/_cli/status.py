"""``filecache status``: what the workers have noted, site by site."""

import argparse
import dataclasses
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._base.interrupts import try_foreign, try_io
from .._base.text import some_of, table, time_of_day
from .._files.freshness import moved
from .._loader.status import files_in
from .output import Refusal, as_json


@dataclasses.dataclass(frozen=True)
class Row:
    """One site in one process. The times and the cause are those of its worst or latest entry."""

    site: str
    pid: int
    state: str  # "ok", "last-good" or "failing".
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
        epilog="Exit status: 1 if a site is failing or serves a last good value, 2 for a bad DIR.",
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
    return as_json(rows) if arguments.json else text, int(any(row.state != "ok" for row in rows))


def _rows(path: str, pid: int) -> Iterator[Row]:
    if isinstance(content := try_io(Path(path).read_bytes), PermissionError):
        raise Refusal(f"cannot read '{path}': run this as the service's user")
    # The last line may be cut short, since it is being written or the disk is full.
    lines = (
        [try_foreign(json.loads, each) for each in content.split(b"\n")]
        if isinstance(content, bytes)
        else []
    )
    sets = {line["set"]: line for line in lines if line and "set" in line}
    by_site: dict[str, list[Any]] = defaultdict(list)
    for line in {line["slot"]: line for line in lines if line and "slot" in line}.values():
        by_site[line["site"]] += [line] * ("load" in line)
    for site, entries in by_site.items():
        entries.sort(key=lambda each: -each["load"])
        for entry in (each for each in entries if each["state"] == "failing"):
            # As in the audit: its file may be mended, or the key may have been a mistake.
            if _changed([entry], sets) or not (entry["is_certain"] or entry is entries[0]):
                entry.update(state="ok", error=None, broken=[])
        if worst := max(entries, key=lambda each: each["state"] != "ok", default=None):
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
