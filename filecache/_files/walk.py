"""Finding the files that match a pattern, and the folders that decide the answer."""

import fnmatch
import functools
import os
import re
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import islice, pairwise
from operator import attrgetter
from pathlib import PurePath
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from .._base.interrupts import raise_if_interruption
from .paths import ABSENT, means_absence

MAX_ENTRIES = 200_000
MAX_SEGMENTS = 1000  # Of a pattern, in all the alternatives that its braces give.

# A set of characters, in which a brace is plain text, or the innermost braces with a comma.
_BRACES = re.compile(r"\[!?.[^][]*\]|\{([^{},]*,[^{}]*)\}")

# A segment tests one name; None stands for "**". A tail is what is left of a pattern.
_Tail = tuple[re.Pattern[str] | None, ...]
_Tails = frozenset[_Tail]


class Tree(NamedTuple):
    """The plain data of a `Glob`."""

    root: str
    pattern: str
    exclude: tuple[str, ...]

    def __str__(self) -> str:
        excluded = f" except {', '.join(self.exclude)}" if self.exclude else ""
        return os.path.join(self.root, self.pattern) + excluded


class Folder(NamedTuple):
    """All the names in one folder."""

    root: str

    def __str__(self) -> str:
        return self.root


# Folders and links, each with its stat from before we looked inside (None if absent).
# While these stand still, the same files match.
FolderStats = list[tuple[str, os.stat_result | None]]

# For a name in one folder: whether a file so called matches, and whether a folder could have any.
NameTests = Callable[[str], tuple[bool, bool]]
# Is told of each folder and link before we look at it.
Visitor = Callable[[str, NameTests | None], None]


def walk(tree: Tree, visit: Visitor | None = None) -> tuple[tuple[str, ...], FolderStats]:
    """List the regular files in *tree*. Any error but absence is raised, not skipped."""
    matches: dict[tuple[Hashable, str], str] = {}
    folder_stats = []
    tried: dict[Hashable, _Tails] = {}
    budget = MAX_ENTRIES
    # Linked folders go last, so that a file is listed under its real name where it has one.
    folders = deque([(tree.root, *compile_tree(tree))])
    linked: deque[tuple[str, _Tails, _Tails]] = deque()
    while folders or linked:
        folder, wanted, unwanted = (folders or linked).popleft()
        if visit:
            visit(folder, functools.partial(_test_name, wanted, unwanted))
        st = stat_if_present(folder)
        folder_stats.append((folder, st))
        if st is None or not S_ISDIR(st.st_mode):
            continue
        identity = (st.st_dev, st.st_ino) if st.st_ino else os.path.realpath(folder)
        seen = tried.get(identity, frozenset())
        if not (wanted := wanted - seen):
            continue
        tried[identity] = seen | wanted
        entries = _entries(folder, budget + 1)
        if (budget := budget - len(entries)) < 0:
            raise ValueError(
                f"Glob {str(tree)!r} meets more than {MAX_ENTRIES:,} entries: "
                "narrow its root or pattern, or use exclude="
            )
        is_wanted, is_unwanted = _last_step(wanted), _last_step(unwanted)
        for entry in entries:
            if is_unwanted(name := entry.name):
                continue
            matched = is_wanted(name)
            path = name if folder == os.curdir else entry.path
            if entry.is_file(follow_symlinks=False):
                if matched:
                    matches.setdefault((identity, name), path)
                continue
            below = _below(wanted, name), _below(unwanted, name)
            if entry.is_symlink() and (matched or below[0]):
                if visit:
                    visit(path, None)
                target = stat_if_present(path)
                if matched:  # What it points to can change while this folder stands still.
                    folder_stats.append((path, target))
                if matched and target is not None and S_ISREG(target.st_mode):
                    matches.setdefault((identity, name), path)
                else:
                    linked.append((path, *below))
            elif below[0] and entry.is_dir():
                folders.append((path, *below))
    return tuple(sorted(matches.values())), folder_stats


def judge_name(tree: Tree, parts: Sequence[str]) -> tuple[bool, bool]:
    """As `NameTests`, for the *parts* of a path below the root."""
    wanted, unwanted = compile_tree(tree)
    for name in parts[:-1]:
        if _last_step(unwanted)(name):
            return False, False
        wanted, unwanted = _below(wanted, name), _below(unwanted, name)
    return _test_name(wanted, unwanted, parts[-1])


def stat_if_present(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        raise_if_interruption(error)
        if means_absence(error):
            return None
        raise


def _entries(folder: str, limit: int) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, limit), key=attrgetter("name"))
    except ABSENT as error:
        raise_if_interruption(error)
        return []


def compile_tree(tree: Tree) -> tuple[_Tails, _Tails]:
    """Return the tails to match and to exclude at the root, or refuse a bad pattern."""
    unwanted = (_compile(text.replace(os.sep, "/"), is_exclusion=True) for text in tree.exclude)
    return _compile(tree.pattern, is_exclusion=False), frozenset().union(*unwanted)


@functools.lru_cache(maxsize=256)
def _compile(pattern: str, *, is_exclusion: bool) -> _Tails:
    tails: list[_Tail] = []
    pending, budget = [pattern], MAX_SEGMENTS
    while pending:
        text = pending.pop()
        if braces := next((found for found in _BRACES.finditer(text) if found[1]), None):
            before, after = text[: braces.start()], text[braces.end() :]
            pending += (before + each + after for each in braces[1].split(",", budget + 1))
        else:  # As in .gitignore, a bare name is excluded at any depth.
            parts = _segments(text, anywhere=is_exclusion and "/" not in text.rstrip("/"))
            if (budget := budget - len(parts)) >= 0:
                segments = (None if p == "**" else re.compile(fnmatch.translate(p)) for p in parts)
                tails += _openings(tuple(segments))
        if len(pending) > budget:
            raise ValueError(
                f"a pattern gives over {MAX_SEGMENTS:,} names once its braces are expanded"
            )
    return frozenset(tails)


def _segments(pattern: str, anywhere: bool) -> list[str]:
    path = PurePath(pattern)
    if not path.parts or path.anchor or ".." in path.parts:
        raise ValueError(f"{pattern!r} must be a pattern below the root, such as '**/*.md'")
    if any("**" in part and part != "**" for part in path.parts):
        raise ValueError(f"in {pattern!r}, '**' must stand alone between slashes: '**/*.md'")
    parts = ("**",) * anywhere + path.parts + ("*",) * (path.name == "**")
    return [part for before, part in pairwise(("", *parts)) if not before == part == "**"]


def _openings(tail: _Tail) -> list[_Tail]:
    """*tail*, and what follows a leading ``**``, which may match no folder at all."""
    return [tail, tail[1:]] if tail[0] is None else [tail]


@functools.lru_cache(maxsize=256)
def _last_step(tails: _Tails) -> Callable[[str], object]:
    """Return a test of whether a name completes one of the patterns."""
    endings = [tail[0].pattern for tail in tails if len(tail) == 1 and tail[0]]
    return re.compile("|".join(endings) or "(?!)").match


def _test_name(wanted: _Tails, unwanted: _Tails, name: str) -> tuple[bool, bool]:
    if _last_step(unwanted)(name):
        return False, False
    return bool(_last_step(wanted)(name)), bool(_below(wanted, name))


def _below(tails: _Tails, name: str) -> _Tails:
    """Return what is left to match inside the folder *name*."""
    below = []
    for tail in tails:
        if tail[0] is None:
            below += _openings(tail)
        elif len(tail) > 1 and tail[0].match(name):
            below += _openings(tail[1:])
    return frozenset(below)
