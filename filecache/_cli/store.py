"""``filecache store``."""

import argparse
import re
import time
from typing import Any

from .._base.text import counted
from .._graph.external import external
from .._loader.amounts import NUMBER, bytes_in
from .._loader.plug_ins import store_upkeep
from .output import Refusal, as_json

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_to(commands: Any) -> None:
    parser = commands.add_parser("store", help="show or limit the size of a store's folder")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    listing = verbs.add_parser("list", help="show each loader's entries, bytes and last use")
    listing.set_defaults(run=_list)
    listing.add_argument("--json", action="store_true", help="print JSON instead of text")
    pruning = verbs.add_parser("prune", help="remove the least recently used entries")
    pruning.set_defaults(run=_prune)
    pruning.add_argument("--max-size", type=_size, metavar="SIZE", help="such as 500M or 2.5G")
    pruning.add_argument("--older-than", type=_age, metavar="AGE", help="such as 12h or 30d")
    for verb in (listing, pruning):
        verb.add_argument("directory", metavar="DIR", help="the folder given as store=")


def _list(arguments: argparse.Namespace) -> tuple[str, int]:
    found = _in_folder(store_upkeep().usage, arguments.directory)
    if arguments.json:
        return as_json(found), 0
    rows = [("LOADER", "ENTRIES", "SIZE", "LAST USE")]
    for each in found:
        used = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each.last_used))
        rows.append((each.loader, f"{each.entries:,}", _in_units(each.bytes), used))
    width = max(len(row[0]) for row in rows)
    lines = (f"{name:{width}}  {count:>7}  {size:>10}  {used}" for name, count, size, used in rows)
    return "\n".join(lines) if found else "The folder has no stored entries.", 0


def _prune(arguments: argparse.Namespace) -> tuple[str, int]:
    limits = arguments.max_size, arguments.older_than
    if limits == (None, None):
        raise Refusal("say what to remove, with --max-size or --older-than")
    count, leftovers, freed, left = _in_folder(store_upkeep().prune, arguments.directory, *limits)
    entries = "entry" if count == 1 else "entries"
    entries += f" and {counted(leftovers, 'unfinished file')}" if leftovers else ""
    return f"Removed {count:,} {entries} ({_in_units(freed)}). {_in_units(left)} is left.", 0


def _in_folder(work: Any, folder: str, *args: object) -> Any:
    if url := external(folder):
        raise Refusal(f"cannot use '{url}': give a local folder")
    try:
        return work(folder, *args)
    except OSError as error:
        raise Refusal(f"cannot use '{error.filename or folder}': {error.strerror}") from None


def _size(text: str) -> float:
    try:
        return bytes_in(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _age(text: str) -> float:
    if not (match := re.fullmatch(rf"{NUMBER}([smhdw])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an age, such as 90m, 12h or 30d")
    return float(match[1]) * _SECONDS[match[2]]


def _in_units(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{size} B"
