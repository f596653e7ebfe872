"""``filecache scan``."""

import argparse
import functools
import gc
import os
from pathlib import Path
from typing import Any

from .._base.text import counted
from .output import Refusal, complain
from .progress import Progress


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "scan",
        help="find hand-written caches that can serve an old value",
        description="Read Python source and notebooks, and never run them. Report each function "
        "that lets a file's time, size or inode decide whether to reload (stat-keyed-cache), and "
        "each memo or global that keeps a loader's result (memo-over-loader). If selected, also "
        "report each memo on a function that reads a file (never-invalidated). Tests, "
        "hidden folders, virtual environments and what git ignores are left out unless named. "
        "select, ignore and exclude can also be set under [tool.filecache.scan] in pyproject.toml.",
        epilog="Exit status: 1 if anything was found, 2 for a bad path or setting.",
    )
    parser.set_defaults(run=_scan, output_format="text")
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a file or a folder; the current folder if none")
    codes = {"action": "extend", "type": lambda text: text.replace(",", " ").split()}
    add("--select", **codes, metavar="CODE", help="report only these codes")
    add("--ignore", **codes, default=[], metavar="CODE", help="do not report these codes")
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out paths like this: 'vendor', '*_pb2.py' or 'app/legacy'; may be repeated",
    )
    add("--output-format", choices=("text", "json", "github", "sarif"), help="text by default")
    add("--json", dest="output_format", action="store_const", const="json", help="print JSON")
    add("--add-ignore", action="store_true", help="silence each finding with a comment in its file")
    add("--strict", action="store_true", help="exit 1 if a file had to be skipped")
    # For the pre-commit hook: read the whole tree, but report only on the paths that it passes.
    add("--pre-commit", action="store_true", help=argparse.SUPPRESS)


def _scan(arguments: argparse.Namespace) -> tuple[str, int]:
    from .._scan import files, formats, scanner
    from .._scan.settings import BadSetting, Settings

    roots = arguments.paths or [os.curdir]
    for path in roots:
        if not os.path.exists(path):
            raise Refusal(f"no file or folder named '{path}'")
    named, progress, skipped = {Path(root).absolute() for root in roots}, Progress(), set()

    def is_reported(path: str) -> bool:
        full = Path(path).absolute()
        return not arguments.pre_commit or not named.isdisjoint([full, *full.parents])

    def skip(path: str, reason: str) -> None:
        if is_reported(path):
            skipped.add(path)
            progress.clear()
            complain(f"skipped {path}: {reason}")

    gc.disable()  # Syntax trees have no cycles, and searching them for some doubles the time.
    try:
        settings = Settings(arguments.select, arguments.ignore, arguments.exclude)
        read = [os.curdir, *roots] if arguments.pre_commit else roots
        paths = files.find_files(read, settings, skip, functools.cache(complain))
        found = scanner.Scanner(skip, progress.show).scan(paths)
        found = [f for f in found if is_reported(f.file) and f.code in settings.codes_for(f.file)]
    except BadSetting as error:
        raise Refusal(str(error)) from None
    finally:
        progress.clear()
    gc.freeze()  # The same goes for the search at exit.

    scanned = sum(map(is_reported, {*paths} - skipped))
    summary = f"{counted(scanned, 'file')} scanned, {len(skipped):,} skipped"
    summary += f", {counted(len(found), 'finding')}"
    if arguments.add_ignore:
        left = scanner.silence(found, lambda path, why: complain(f"cannot change {path}: {why}"))
        summary, found = f"{summary}, {len(found) - len(left):,} now ignored", left
    arguments.summary = summary
    text = formats.FORMATS[arguments.output_format](found)
    return text, 1 if found or (arguments.strict and skipped) else 0
