"""What a loader opened or listed for itself, as Python's audit events tell it."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from .._files.paths import real_path, working_directory
from .._files.walk import Tree
from .._graph.basis import Basis
from .._graph.listing import ListingEdge

EVENTS = {"open", "sqlite3.connect", "os.listdir", "os.scandir", "os.mkdir"}

# Modules whose opens are not a loader's data: ours, importing, and the standard library's tables.
_MACHINERY = (
    *("filecache._files", "filecache._events", "filecache._store"),
    *("importlib._bootstrap", "importlib._bootstrap_external", "importlib.metadata", "zipimport"),
    *("linecache", "mimetypes", "pkgutil", "platform", "tempfile", "zoneinfo"),
)
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_INTERPRETER = tuple(
    os.path.join(os.path.realpath(sysconfig.get_path(name)), "")
    for name in ("stdlib", "platstdlib", "purelib", "platlib")
)
_ADVICE = {
    "opened": "Read it with read_text() or read_bytes(), call depends_on() first, or name it as "
    "a source.",
    "connected to": "Call depends_on() first, or name it as a source.",
    "listed": "Use list_dir() or Glob.paths(), or name a Glob as a source.",
}

Verb = Literal["opened", "connected to", "listed", "made"]


class Access(NamedTuple):
    verb: Verb
    # An event does not tell of ``dir_fd=``. So: what the name means in each folder that was open.
    alternatives: frozenset[str] = frozenset()


class Opens:
    """Those of one load."""

    def __init__(self) -> None:
        self._first: dict[str, Access] = {}

    def note(self, event: str, args: tuple[Any, ...]) -> None:
        if not isinstance(args[0], int):
            name = os.fsdecode(os.curdir if args[0] is None else args[0])
        elif event == "open" or not os.path.isdir(name := real_path(f"/dev/fd/{args[0]}")):
            return
        name = _database_file(name) if event == "sqlite3.connect" else name
        path = os.path.join(working_directory(), name)
        verb = _verb(event, args, path) if name else None
        if verb is None or (verb != "made" and _is_machinery(sys._getframe(1))):
            return
        may_have_dir_fd = verb == "opened" and not os.path.isabs(name)
        others = _in_open_folders(name) if may_have_dir_fd else frozenset()
        if os.path.exists(path) or not any(map(os.path.isdir, others)):
            self._first.setdefault(path, Access(verb, others))

    def undeclared(self, basis: Basis) -> Iterator[str]:
        # A watched link covers its target, but a watched target does not cover a link to it.
        names = [path for about, path in basis.described() if about.kind == "file"]
        watched = {*map(os.path.normpath, names), *map(real_path, names)}
        folders, trees = _listed_folders(basis)
        made = tuple(_below(path) for path, access in self._first.items() if access.verb == "made")
        for path, access in self._first.items():
            real = real_path(path)
            if access.verb == "made" or _below(real).startswith(_INTERPRETER + made):
                continue
            if access.verb == "listed":
                is_watched = real in folders or _below(real).startswith(trees)
            else:
                is_watched = os.path.normpath(path) in watched and real in watched
            if not is_watched and watched.isdisjoint(access.alternatives):
                yield (
                    f"{access.verb} {path!r} without depending on it, so an edit would be missed. "
                    f"{_ADVICE[access.verb]}"
                )


def _verb(event: str, args: tuple[Any, ...], path: str) -> Verb | None:
    exists = os.path.exists(path)
    if event in ("os.listdir", "os.scandir"):
        return "listed"
    if event == "os.mkdir":
        return None if exists else "made"
    if exists and not os.path.isfile(path):
        return None
    if event == "sqlite3.connect":
        return "connected to" if exists or re.search(r"[?&]mode=r[ow]\b", str(args[0])) else "made"
    if args[2] & getattr(os, "O_DIRECTORY", 0):
        return None
    return "made" if args[2] & _WRITES else "opened"


def _database_file(name: str) -> str:
    if name.startswith("file:"):
        uri = urlsplit(name)
        name = "" if "mode=memory" in uri.query else unquote(uri.path)
    return "" if name == ":memory:" else name


def _below(path: str) -> str:
    return os.path.join(real_path(path), "")


def _listed_folders(basis: Basis) -> tuple[set[str], tuple[str, ...]]:
    """Return the folders whose names are watched, and those that are watched at any depth."""
    folders, trees = set(), []
    for owner, edge in ((each, edge) for each in basis.bases() for edge in each.edges):
        if isinstance(edge, ListingEdge):
            folders |= {real_path(os.path.join(owner.cwd, p)) for p, _ in edge.record.folders[0]}
            if isinstance(edge.tree, Tree) and "**" in edge.tree.pattern:
                trees.append(_below(os.path.join(owner.cwd, edge.tree.root)))
    return folders, tuple(trees)


def _in_open_folders(name: str) -> frozenset[str]:
    numbers = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []
    folders = filter(os.path.isdir, (f"/dev/fd/{number}" for number in numbers))
    return frozenset(real_path(os.path.join(folder, name)) for folder in folders)


def _is_machinery(frame: FrameType | None) -> bool:
    """Look at the frames between the audit hook and the loader's caller."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module in _MACHINERY or module.rpartition(".")[0] in _MACHINERY:
            return True
        if module == "filecache._cache.load":
            break
        frame = frame.f_back
    return False
