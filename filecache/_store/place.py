"""Where a result was made, and whether it holds anywhere else."""

import os
from collections.abc import Iterable, Iterator

from .._cache.site import Site
from .._files.paths import working_directory
from .bytecode import facts_of
from .code import Code
from .modules import module_of
from .spelling import digest

_ASKS_WHERE = {
    *("cwd", "getcwd", "getcwdb", "resolve", "absolute", "abspath", "realpath", "relpath"),
    *("home", "expanduser", "getfile", "getsourcefile"),
}
_NAME_FOLDERS = ("TMPDIR", "TEMP", "XDG_CONFIG", "XDG_DATA", "XDG_CACHE", "XDG_STATE", "APPDATA")


class Place:
    """The working directory, the home folder and the loader's own file."""

    def __init__(self, site: Site) -> None:
        code = getattr(site.function, "__code__", None)
        file = code.co_filename if code else ""
        self._folders = [working_directory(), os.path.expanduser("~"), os.path.dirname(file)]
        module = module_of(getattr(site.function, "__globals__", {}))
        which = module.file
        if code and module.name == "__main__" and file != module.file:
            which = facts_of(code).digest  # Two notebooks have nothing else to tell them apart.
        others = sorted(each for each in os.environ.items() if each[0].startswith(_NAME_FOLDERS))
        self.digest = digest((self._folders[:2], others, which))

    def matters(self, codes: list[Code], paths: Iterable[str]) -> bool:
        """Tell whether the same code might have done otherwise in another place."""
        given = given_paths(codes)
        # A path below one of these may as well have been built from the folder that it holds.
        broad = {each for folder in self._folders for each in _upwards(folder)}
        built = (path for path in paths if os.path.normpath(path) not in given)
        return asks_where(codes) or not all(is_below(path, given - broad) for path in built)


def asks_where(codes: list[Code]) -> bool:
    return any(code.names & _ASKS_WHERE for code in codes)


def given_paths(codes: list[Code]) -> set[str]:
    """Those that count as part of the code, its globals or its arguments."""
    return {os.path.normpath(s) for code in codes for s in code.strings if os.path.isabs(s)}


def is_below(path: str, folders: set[str]) -> bool:
    """A relative path is, wherever it is used: it is looked up anew."""
    return not os.path.isabs(path) or not folders.isdisjoint(_upwards(os.path.normpath(path)))


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path
