"""The ``filecache`` command."""

import argparse
import os
import shutil
import signal
import sys
import threading
from dataclasses import replace

from .._audit.findings import audit_sites
from .._audit.listing import describe
from .._audit.rules import CODES
from .._audit.subjects import subject_of
from .._base.speedups import compiled
from . import report, scan, status, store
from .callables import call_sources, run_loader, spell_lambdas
from .discover import Discovery, UnknownPackage
from .output import Refusal, as_json, complain
from .probe import probe

_IMPORTS = (
    "The packages and all their submodules but __main__ are imported, which runs their "
    "top-level code. The current folder is importable. Sites made later, as by a factory, "
    "are seen only by list_sites() and audit() in the running process."
)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        build = "with the C accelerator" if compiled else "pure Python"
        print(f"filecache {version('cached-by-file')} ({build})")
        parser.exit()


def main() -> None:
    arguments = _parser().parse_args()
    # In a pipe, a wrapped path would hide from grep.
    arguments.width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    # The report gets stdout to itself. Whatever imported code prints, however and whenever it
    # does so, goes to stderr.
    stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    try:
        with stdout:
            text, exit_code = arguments.run(arguments)
            stdout.write(text and f"{text}\n")
        if "summary" in arguments:  # After the report, where a terminal leaves it in view.
            complain(arguments.summary)
    except Refusal as refusal:
        complain(str(refusal))
        exit_code = 2
    except BrokenPipeError:  # As under `| head`.
        exit_code = 1
    if any(not thread.daemon for thread in threading.enumerate()[1:]):
        os._exit(exit_code)  # A thread that an import started would keep us here for good.
    sys.exit(exit_code)


def _list(arguments: argparse.Namespace) -> tuple[str, int]:
    found = _discover(arguments)
    sites = [describe(spell_lambdas(site)) for site in found.sites]
    if arguments.tag:
        sites = [site for site in sites if set(site.tags) & set(arguments.tag)]
    text = as_json(sites) if arguments.json else report.sites_table(sites, arguments.width)
    return text, 1 if found.failures else 0


def _audit(arguments: argparse.Namespace) -> tuple[str, int]:
    from .._scan.settings import BadSetting, ignored_by_the_audit

    try:
        ignored = ignored_by_the_audit(arguments.ignore, CODES)
    except BadSetting as error:
        raise Refusal(str(error)) from None
    found, sites = _discover(arguments), []
    for site in found.sites if arguments.load else ():
        with found.in_place():
            run_loader(site)
    for site in found.sites:
        with found.in_place():
            sites.append(call_sources(spell_lambdas(subject_of(site.site) if site.site else site)))
    findings = [
        replace(each, severity="error") if arguments.load and each.code == "failing" else each
        for each in audit_sites(sites, in_service=arguments.load)
        if each.code not in ignored
    ]
    text = as_json(findings) if arguments.json else report.findings_text(findings, len(sites))
    return text, 1 if found.failures or any(each.severity == "error" for each in findings) else 0


def _probe(arguments: argparse.Namespace) -> tuple[str, int]:
    # As an exception, so that the scratch file is removed on the way out.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        result = probe(arguments.directory)
    except OSError as error:
        raise Refusal(f"cannot probe '{arguments.directory}': {error.strerror}") from None
    return as_json(result) if arguments.json else report.probe_text(result), 0


def _discover(arguments: argparse.Namespace) -> Discovery:
    try:
        found = Discovery(arguments.packages, arguments.exclude)
    except UnknownPackage as name:
        raise Refusal(f"no package named '{name}': give an importable name, not a path") from None
    for remark in found.remarks():
        complain(remark)
    return found


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="filecache", description="See what a program caches from disk, and what can go stale."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and build")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    listing = commands.add_parser(
        "list",
        help="show every cache site in some packages",
        description=f"Show every @cached_by_file site. {_IMPORTS}",
        epilog="Exit status: 1 if a module failed to import, 2 for an unknown package.",
    )
    listing.set_defaults(run=_list)
    listing.add_argument(
        "--tag", action="append", help="show only sites with this tag; repeat for any of several"
    )
    auditing = commands.add_parser(
        "audit",
        help="find the sites that can serve an old value",
        description=f"Report each risk with its site, cause and remedy. {_IMPORTS} "
        "Callable sources that need no arguments are called.",
        epilog="Exit status: 1 for an error finding or a failed import, 2 for an unknown package.",
    )
    auditing.set_defaults(run=_audit)
    auditing.add_argument(
        "--load", action="store_true", help="run each loader that takes no arguments"
    )
    auditing.add_argument(
        "--ignore",
        action="extend",
        type=lambda text: text.replace(",", " ").split(),
        default=[],
        metavar="CODE",
        help="do not report this; or set ignore under [tool.filecache.audit] in pyproject.toml",
    )
    status.add_to(commands)
    scan.add_to(commands)
    probing = commands.add_parser(
        "probe",
        help="measure whether stat misses edits on a file system",
        description="Rewrite a scratch file in DIR for a few seconds, then remove it. Report the "
        "timestamp resolution, the file clock's offset, and the share of edits missed.",
        epilog="Exit status: 2 if DIR cannot be written to.",
    )
    probing.set_defaults(run=_probe)
    probing.add_argument("directory", metavar="DIR", help="a writable folder on that file system")
    for command in (listing, auditing):
        command.add_argument("packages", nargs="+", metavar="PACKAGE", help="an importable name")
        command.add_argument(
            "--exclude",
            action="append",
            default=[],
            metavar="PATTERN",
            help="do not import modules like this: 'app.migrations', 'migrations' or '*_backend'; "
            "may be repeated",
        )
    for command in (listing, auditing, probing):
        command.add_argument("--json", action="store_true", help="print JSON instead of text")
    store.add_to(commands)
    return parser
