"""Installed packages, which count by their distributions' versions.

A check lists a few folders and reads a line for each distribution. `importlib.metadata` would take
longer than most loads.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable

from ..._files import clock
from ..._files.interrupts import raise_unless_io_error
from .errors import Unfit

_OURS = "cached_by_file"
_TOP_NAME = re.compile(rb"^\w+", re.MULTILINE)
_REQUIREMENT = re.compile(rb"^Requires-Dist: *([\w.-]+)", re.MULTILINE)
_VERSION = re.compile(rb"^Version: *(\S+)", re.MULTILINE)


def providers(root: str, top: str) -> list[str]:
    """The metadata folders in *root* of the distributions that have the module *top*."""
    return [path for path in _folders_in(root) if top in _modules_of(path)]


def with_requirements(folders: Iterable[str]) -> set[str]:
    """The names of those distributions, and of the installed ones that they can use."""
    installed, pending = _installed(tuple(sys.path)), list(folders)
    names = {*map(_name_of, pending), _OURS}
    for folder in pending:  # It grows.
        for required in _REQUIREMENT.findall(_metadata(folder)):
            if (name := _normal(required.decode())) not in names and name in installed:
                names.add(name)
                pending.append(installed[name])
    return names - {_OURS}


def version_of(name: str) -> str:
    folder = _installed(tuple(sys.path)).get(name)
    return "" if folder is None else _version_in(folder)


def changed_ns(name: str) -> int:
    folder = _installed(tuple(sys.path)).get(name)
    return 0 if folder is None else os.stat(folder).st_mtime_ns


@functools.cache  # So it stays the version that this process runs.
def _version_in(folder: str) -> str:
    if not os.path.exists(folder) or os.stat(folder).st_ctime_ns > clock.STARTED_NS:
        raise Unfit(f"the package {_name_of(folder)} has changed since this process started")
    found = _VERSION.search(_metadata(folder, 1024))
    return f"{os.path.basename(folder)} {found[1].decode('latin-1') if found else ''}"


@functools.lru_cache(1)
def _installed(path: tuple[str, ...]) -> dict[str, str]:
    return {_name_of(folder): folder for root in reversed(path) for folder in _folders_in(root)}


@functools.cache
def _folders_in(root: str) -> list[str]:
    try:
        names = os.listdir(root or os.curdir)
    except OSError as error:
        raise_unless_io_error(error)
        return []
    return [os.path.join(root, n) for n in sorted(names) if n.endswith((".dist-info", ".egg-info"))]


@functools.cache
def _modules_of(folder: str) -> set[str]:
    listed = _read(folder, "RECORD") or _read(folder, "top_level.txt")
    return {name.decode() for name in set(_TOP_NAME.findall(listed))} or {_name_of(folder)}


def _name_of(folder: str) -> str:
    return _normal(os.path.basename(folder).rpartition(".")[0].partition("-")[0])


def _normal(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def _metadata(folder: str, size: int = -1) -> bytes:
    return _read(folder, "METADATA" if folder.endswith(".dist-info") else "PKG-INFO", size)


def _read(folder: str, name: str, size: int = -1) -> bytes:
    try:
        with open(os.path.join(folder, name), "rb", buffering=0) as file:
            return file.read(size)
    except OSError as error:
        raise_unless_io_error(error)
        return b""
