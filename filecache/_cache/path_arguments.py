"""Noticing an argument that names a file on which the load does not depend."""

import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

from .._base.interrupts import try_foreign
from .._files.freshness import mark_if_any
from .._files.paths import LOCAL_PATH, real_path
from .._files.version import try_stat
from .._graph.basis import Basis
from .._graph.external import remote, unfetched
from .data import PLAIN
from .flaws import Flaws
from .keys import Args, Keys, Kwargs

_MAX_JUDGED = 64
_MAX_LENGTH = 4096
_FILE_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}


class PathArgument(NamedTuple):
    kind: tuple[str, str]  # The parameter and the suffix. A loader tends to treat all such alike.
    path: str
    found: os.stat_result | str | None  # Before the load. None for a remote path.
    is_field: bool = False  # Of data, such as settings, whose paths may be for other loaders.


class PathArguments:
    """Each kind is judged once, so that a site with many files pays next to nothing."""

    def __init__(self, keys: Keys, flaws: Flaws) -> None:
        self._named, self._flaws = keys.named, flaws
        self._judged: set[tuple[str, str]] = set()

    def before(self, args: Args, kwargs: Kwargs) -> list[PathArgument]:
        found = []
        for name, value in self._named(args, kwargs) if len(self._judged) < _MAX_JUDGED else ():
            is_data = type(value).__hash__ is None and type(value) is not list and name != "self"
            items = value[:1] if type(value) in (list, tuple) else [value]
            for each in list((try_foreign(vars, value) or {}).values()) if is_data else items:
                external = type(each) not in PLAIN and (remote(each) or unfetched(each))
                if path := str(external) if external else _path_in(each):
                    kind = name, os.path.splitext(path)[1]
                    if kind not in self._judged:
                        before = None if external else try_stat(path)
                        found.append(PathArgument(kind, path, before, is_data))
        return found

    def after(self, arguments: Sequence[PathArgument], basis: Basis) -> None:
        for kind, path, found, is_field in arguments:
            what = ""
            if found is None:
                if not any(about.name.startswith(path) for about, _ in basis.described()):
                    what = "" if basis.doubt else "remote path"
            elif mark_if_any(found) == mark_if_any(try_stat(path)):  # If not, the loader writes it.
                if isinstance(found, str):
                    continue
                if not _is_watched(path, basis):
                    what = _FILE_TYPES.get(stat.S_IFMT(found.st_mode), "")
            self._judged.add(kind)
            if what and not (is_field and basis.has_edges):
                cause = f"its argument {kind[0]!r} names a {what} that the load does not rest on"
                self._flaws.report("unwatched-path", cause)


def _path_in(value: object) -> str:
    """A bare word, such as a profile's name, is no path, whatever happens to be so called."""
    if issubclass(type(value), LOCAL_PATH):
        return str(value)
    if type(value) is not str or len(value) > _MAX_LENGTH:
        return ""
    has_suffix = os.path.splitext(value)[1][1:2].isalpha()
    has_folder = os.path.dirname(value.strip("/\\")) or value.startswith(("./", "~/"))
    path = os.path.expanduser("~") + value[1:] if value.startswith("~/") else value
    return path if has_suffix or has_folder else ""


def _is_watched(path: str, basis: Basis) -> bool:
    """It is, if the load rests on it, on something in it, or on its namesake elsewhere."""
    watched = {about.local_path for about, _ in basis.described()} - {""}
    ending = os.sep + os.path.normpath(path).lstrip(os.sep)
    if path in watched or any(os.path.normpath(each).endswith(ending) for each in watched):
        return True
    return any(
        os.path.join(spell(each), "").startswith(os.path.join(spell(path), ""))
        for spell in (os.path.normpath, real_path)
        for each in watched
    )
