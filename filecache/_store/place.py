"""Where a result was made, and whether it holds anywhere else."""

import os
from collections.abc import Iterable, Iterator

from .._cache.site import Site
from .._files.paths import working_directory
from .bytecode import facts_of
from .code import Code
from .encoding import digest
from .modules import module_of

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
        self._code, self._space = code, getattr(site.function, "__globals__", {})

    def digest(self) -> str:
        module, code = module_of(self._space), self._code
        which = module.file
        if code and module.name == "__main__" and code.co_filename != module.file:
            which = facts_of(code).digest  # Two notebooks have nothing else to tell them apart.
        others = sorted(each for each in os.environ.items() if each[0].startswith(_NAME_FOLDERS))
        return digest((self._folders[:2], others, which))

    def matters(self, codes: list[Code], arguments: set[str], paths: Iterable[str]) -> bool:
        """Tell whether the same code might have done otherwise in another place."""
        if any(code.names & _ASKS_WHERE for code in codes):
            return True
        # A relative path is looked up anew. Others may count as part of the code or the arguments.
        built = [path for path in paths if os.path.isabs(path) and path not in arguments]
        texts = arguments.union(*(code.strings for code in codes)) if built else ()
        given = {os.path.normpath(text) for text in texts if os.path.isabs(text)}
        # A path below one of these may as well have been built from the folder that it holds.
        narrow = (
            given - {each for folder in self._folders for each in _upwards(folder)}
            if built
            else given
        )
        return any(
            each not in given and narrow.isdisjoint(_upwards(each))
            for each in map(os.path.normpath, built)
        )


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := os.path.dirname(path)):
        yield path
