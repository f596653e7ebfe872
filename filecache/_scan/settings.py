"""``[tool.filecache]`` in ``pyproject.toml``, and the flags that override it."""

import os
import re
import tomllib
from collections.abc import Collection, Sequence
from fnmatch import fnmatch
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from .._files.paths import working_directory

CODES = {
    "stat-keyed-cache": "A file's time, size or inode decides whether something is reused.",
    "memo-over-loader": "A memo or a global keeps a loader's result, so an edit is never seen.",
    "never-invalidated": "A memoized function reads a file, so an edit is never seen.",
}
_KEYS = ("select", "ignore", "exclude")


class BadSetting(Exception):
    """Names the setting, and where it is."""


class _Table(NamedTuple):
    folder: Path
    select: Collection[str] = ("stat-keyed-cache", "memo-over-loader")
    ignore: Collection[str] = ()
    exclude: Collection[str] = ()


class Settings:
    """As in ruff, each file follows the nearest ``pyproject.toml`` that has our table."""

    def __init__(
        self,
        select: Sequence[str] | None = None,
        ignore: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        _check("code", select or (), CODES, "--select")
        _check("code", ignore, CODES, "--ignore")
        self._select, self._ignore, self._exclude = select, ignore, exclude
        self._table_in = cache(lambda folder: _read_table(folder, "scan", _KEYS, CODES))
        self._here = Path.cwd()
        self._default = _Table(self._here)
        self._default = self._table_for(os.path.join(os.curdir, "any"))

    def codes_for(self, path: str) -> set[str]:
        table = self._table_for(path)
        codes = {*table.select} - {*table.ignore} if self._select is None else {*self._select}
        return codes - {*self._ignore}

    def excludes(self, path: str, is_named: bool = False) -> bool:
        """A flag's pattern holds below the working directory, and a table's below its folder."""
        table = self._table_for(path)
        for folder, patterns in ((self._here, self._exclude), (table.folder, table.exclude)):
            inside = PurePath(below(folder, path))
            names = [inside, *inside.parents] if is_named and not inside.is_absolute() else [inside]
            if any(_matches(folder / name, name, patterns) for name in names):
                return True
        return False

    def _table_for(self, path: str) -> _Table:
        tables = map(self._table_in, Path(os.path.abspath(path)).parents)
        return next(filter(None, tables), self._default)


def below(folder: Path, path: str) -> str:
    """Drop *folder* from the start of *path*, so that no pattern matches the names above."""
    return os.path.abspath(path).removeprefix(os.path.join(folder, ""))


def ignored_by_the_audit(flags: Sequence[str], codes: Collection[str]) -> set[str]:
    _check("code", flags, codes, "--ignore")
    tables = (
        _read_table(each, "audit", ("ignore",), codes)
        for each in Path(working_directory(), "_").parents
    )
    return {*flags, *next((table.ignore for table in tables if table), ())}


def _read_table(
    folder: Path, command: str, keys: Collection[str], codes: Collection[str]
) -> _Table | None:
    path = folder / "pyproject.toml"
    try:
        content = path.read_bytes() if path.is_file() else b""
        # Another project's faults are not ours to report.
        if not re.search(rb"tool\W+filecache", content):
            return None
        tool = tomllib.loads(content.decode("utf-8-sig")).get("tool")
    except OSError as error:
        raise BadSetting(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        place = "".join(str(error).rpartition(" (at ")[1:]) if " (at " in str(error) else ""
        raise BadSetting(f"{path} is not TOML in UTF-8{place}") from None
    if not isinstance(tool, dict) or "filecache" not in tool:
        return None
    ours = _checked(tool["filecache"], ("scan", "audit"), f"[tool.filecache] of {path}")
    if command not in ours:
        return None
    where = f"[tool.filecache.{command}] of {path}"
    lists = {}
    for key, value in _checked(ours[command], keys, where).items():
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            raise BadSetting(f"'{key}' in {where} must be a list of strings")
        _check("code", () if key == "exclude" else value, codes, where)
        lists[key] = value
    return _Table(folder, **lists)


def _checked(table: object, keys: Collection[str], where: str) -> dict[str, object]:
    if not isinstance(table, dict):
        raise BadSetting(f"{where} must be a table")
    _check("key", table, keys, where)
    return table


def _check(noun: str, given: Collection[str], known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            raise BadSetting(f"unknown {noun} '{name}' in {where}; choose from {', '.join(known)}")


def _matches(full: PurePath, path: PurePath, patterns: Collection[str]) -> bool:
    """A pattern is matched against as many of the path's last parts as it has itself."""
    for pattern in map(PurePath, patterns):
        parts = (full if pattern.is_absolute() else path).parts
        counts = range(1, len(parts) + 1) if "**" in pattern.parts else [len(pattern.parts)]
        texts = {pattern.as_posix(), pattern.as_posix().replace("**/", "")}
        if any(fnmatch(PurePath(*parts[-n:]).as_posix(), text) for n in counts for text in texts):
            return True
    return False
