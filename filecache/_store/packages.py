"""Installed distributions, which count by the list of their files and hashes.

`importlib.metadata` would take longer to tell which provides a module than most loads take.
"""

import functools
import os
import re
from hashlib import sha256
from pathlib import Path

from .._base import clock
from .._base.interrupts import try_io
from .._files.version import try_stat
from .errors import Unstorable

_TOP_NAME = re.compile(rb"\n(\w+)")
# Scripts have the interpreter's path in them, and these records say how it was installed.
_PER_INSTALL = re.compile(rb"^(\.\./|.*(\.pyc|/INSTALLER|/REQUESTED|/direct_url\.json),).*\n", re.M)


def providers(root: str, top: str) -> list[str]:
    """The metadata folders in *root* of the distributions that have the module *top*."""
    return [path for path in folders_in(root).values() if top in _modules_of(path)]


def name_of(folder: str) -> str:
    return os.path.basename(folder).rpartition(".")[0].partition("-")[0].lower()


@functools.cache  # So it stays that of the code which this process runs.
def digest_of(folder: str) -> str:
    if isinstance(st := try_stat(folder), str) or st.st_ctime_ns > clock.STARTED_NS:
        raise Unstorable(f"the package {name_of(folder)} has changed since this process started")
    listed = _PER_INSTALL.sub(b"", _read(folder, "RECORD")) or _read(folder, "PKG-INFO")
    return sha256(os.fsencode(os.path.basename(folder)) + listed).hexdigest()[:16]


@functools.cache
def folders_in(root: str) -> dict[str, str]:
    names = try_io(os.listdir, root or os.curdir)
    found = sorted(names) if isinstance(names, list) else ()
    paths = (
        os.path.join(root, each) for each in found if each.endswith((".dist-info", ".egg-info"))
    )
    return {name_of(path): path for path in paths}


@functools.cache
def _modules_of(folder: str) -> set[str]:
    listed = _read(folder, "RECORD") or _read(folder, "top_level.txt")
    return {name.decode() for name in set(_TOP_NAME.findall(b"\n" + listed))} or {name_of(folder)}


def _read(folder: str, name: str) -> bytes:
    content = try_io(Path(folder, name).read_bytes)
    return content if isinstance(content, bytes) else b""
