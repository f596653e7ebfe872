"""Installed packages, which count by their distributions' versions.

A check lists a few folders and reads a line for each distribution. `importlib.metadata` would take
longer than most loads.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable

from .._base import clock
from .._base.interrupts import raise_unless_io_error
from .._files.version import try_stat
from .errors import Unfit

_OURS = "cached_by_file"
_TOP_NAME = re.compile(rb"\n(\w+)")
_REQUIREMENT = re.compile(rb"\nRequires-Dist: *([\w.-]+)(.*extra *==)?")
_VERSION = re.compile(rb"^Version: *(\S+)", re.MULTILINE)


def providers(root: str, top: str) -> list[str]:
    """The metadata folders in *root* of the distributions that have the module *top*."""
    return [path for path in _folders_in(root) if top in _modules_of(path)]


def with_requirements(folders: Iterable[str]) -> set[str]:
    """The names of those distributions, and of those that they require. An extra counts if used."""
    installed, pending = _installed(tuple(sys.path)), list(folders)
    names = {*map(_name_of, pending), _OURS}
    for folder in pending:  # It grows.
        for required, is_extra in _requirements_of(folder):
            if (name := _normal(required.decode())) in names or name not in installed:
                continue
            if not is_extra or not _modules_of(installed[name]).isdisjoint(sys.modules):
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
    if isinstance(st := try_stat(folder), str) or st.st_ctime_ns > clock.STARTED_NS:
        raise Unfit(f"the package {_name_of(folder)} has changed since this process started")
    found = _VERSION.search(_metadata(folder, 1024))
    return f"{os.path.basename(folder)} {found[1].decode('latin-1') if found else ''}"


@functools.lru_cache(1)
def _installed(path: tuple[str, ...]) -> dict[str, str]:
    return {_name_of(folder): folder for root in reversed(path) for folder in _folders_in(root)}


@functools.cache
def _folders_in(root: str) -> list[str]:
    try:
        names = os.listdir(root := root or os.curdir)
    except OSError as error:
        raise_unless_io_error(error)
        return []
    return sorted(f"{root}{os.sep}{n}" for n in names if n.endswith((".dist-info", ".egg-info")))


@functools.cache
def _modules_of(folder: str) -> set[str]:
    listed = _read(folder, "RECORD") or _read(folder, "top_level.txt")
    return {name.decode() for name in set(_TOP_NAME.findall(b"\n" + listed))} or {_name_of(folder)}


@functools.cache
def _requirements_of(folder: str) -> list[tuple[bytes, bytes]]:
    return _REQUIREMENT.findall(_metadata(folder))


def _name_of(folder: str) -> str:
    return _normal(folder.rpartition(os.sep)[2].rpartition(".")[0].partition("-")[0])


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
