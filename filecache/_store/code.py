"""A loader's code as it is in this process: all the functions, classes and globals that it reaches.

The result is a digest for each *part*, under a label such as ``global app.SCALE``.
"""

import os
import platform
import re
import sys
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from types import FunctionType, ModuleType, NoneType
from typing import Any, TypeGuard

from .._cache.data import PLAIN
from .._cache.options import GUARDED_TAGS
from .._cache.site import Site
from . import modules
from .bytecode import ANY, Facts, Use
from .encoding import CODE, digest
from .errors import Unstorable
from .modules import Space, module_of, variables_of
from .source import READS, READS_ARGUMENTS
from .texts import text_of
from .value_digest import ValueDigest, digest_of_global, label_of

PYTHON = f"{sys.implementation.name} {platform.python_version()}"

_TALLIES = (list, dict, set, deque, Counter, defaultdict, int, float, str, bool, NoneType)
_FINDS_PLUG_INS = {"iter_modules", "walk_packages", "entry_points"}
_COMPUTES_IMPORTS = {"import_module", "__import__", "import_string", "resolve_name", "modules"}

# Each is used again while it holds. It keeps its site and arguments, so their ids stay theirs.
_known = weakref.WeakValueDictionary[tuple[int, ...], "Code"]()


class Code:
    def __init__(self, own_package: str) -> None:
        self.own_package = own_package  # It counts as the program's even if it is installed.
        self.parts: dict[str, str] = {"Python": PYTHON}
        self.sites: list[Site] = []
        self.names: set[str] = set()  # Globals and attributes.
        self.strings: set[str] = set()
        self.globals: set[str] = set()
        self.imports: set[str] = set()  # From inside a function.
        self.reflects = False
        self.written: set[str] = set()  # Labels.
        self.opaque: set[str] = set()  # Modules with a global that only their source can speak for.
        self._checks: list[Callable[[], bool]] = []  # All are true while it describes the process.
        self._docstrings: list[object] = []
        self._loose: dict[int, Space] = {}  # Modules that are passed around, or imported late.
        self._seen: dict[tuple[str, int], object] = {}
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._pending: list[ValueDigest] = []
        self._memos: list[Any] = []

    @classmethod
    def of(cls, site: Site, arguments: Iterable[object] = ()) -> "Code":
        given = {id(each): each for each in arguments}
        if (code := _known.get(key := (id(site), *given))) and code.holds():
            return code
        space = getattr(site.function, "__globals__", {})
        name = space.get("__package__") if site.caller == "__main__" else site.caller
        code = cls(str(name).partition(".")[0])
        code._add_whole(site)
        for argument in given.values():
            code._add(f"argument {getattr(argument, '__qualname__', '')}", None, argument)
        _known[key] = code._complete()
        return code

    def holds(self) -> bool:
        return all(check() for check in self._checks)

    @classmethod
    def of_modules(cls, spaces: Iterable[Space], users: "list[Code]") -> "Code":
        """What the code of *users* could take from those modules."""
        code = cls(users[0].own_package)
        code._loose = {id(space): space for space in spaces}
        for user in users:
            code.names |= user.names
            code.strings |= user.strings
            code.reflects |= user.reflects
        return code._complete()

    def computes_imports(self) -> bool:
        return bool(self.names & _COMPUTES_IMPORTS)

    def _complete(self) -> "Code":
        while self._pending or self._look_further():
            self._take(self._pending.pop())
        for label, digests in self._digests.items():
            self.parts[label] = min(digests) if len(digests) == 1 else digest(sorted(digests))
        if found := self.names & _FINDS_PLUG_INS:
            raise Unstorable(
                f"its code calls {min(found)}(), which may find other modules next time"
            )
        for memo in self._memos:
            self._refuse_a_memo_of_files(memo)
        if self._loose or "__subclasses__" in self.names or self.reflects:
            self._checks.append(bool)  # What it reaches can grow, so it never holds.
        if "__doc__" in self.names:
            self.parts["docstrings"] = digest(sorted(map(str, self._docstrings)))
        if self.names & READS_ARGUMENTS:
            self.parts["the command line"] = digest(argv := sys.argv.copy())
            self._checks.append(lambda: sys.argv == argv)
            self.strings.update(argv)
        # Following sees these too, but not for a loader that has it turned off.
        words = {
            word for text in self.strings for word in re.findall(r"[A-Z][A-Z0-9_]+", text[:200])
        }
        variables = {name: os.environ.get(name) for name in words}
        self.parts |= {f"variable {n}": digest(v) for n, v in variables.items() if v is not None}
        self._checks.append(lambda: all(os.environ.get(n) == v for n, v in variables.items()))
        self.strings.update(filter(None, variables.values()))
        self.digest = digest(sorted(self.parts.items()))
        return self

    def _refuse_a_memo_of_files(self, memo: Any) -> None:
        """A load that takes a value from `functools.cache` does not learn which files gave it."""
        behind = Code(self.own_package)
        behind._add("argument ", None, memo.__wrapped__)
        while behind._pending:
            behind._take(behind._pending.pop())
        if behind.sites or any(map(READS.search, behind.names)):
            raise Unstorable(
                f"{memo.__qualname__} reads a file under functools.cache, which hides edits"
            )

    def _look_further(self) -> bool:
        for space in list(self._loose.values()):
            if self.reflects:
                self._reflect(space)
            for name in (self.names | self.strings) & space.keys():
                self._use(space, Use([name], False))
        if "__subclasses__" in self.names:
            subclasses: Callable[[Any], list[type]] = type.__subclasses__
            for kind in chain(*map(subclasses, filter(self._is_own_class, self._seen.values()))):
                self._add_whole(kind)
        return bool(self._pending)

    def _is_own_class(self, thing: object) -> TypeGuard[type]:
        is_class = issubclass(type(thing), type)
        return is_class and modules.home_of(thing.__module__).kind(self.own_package) == "own"

    def _reflect(self, space: Space) -> None:
        self._checks.append(bool)
        for name in [name for name in space if not name.startswith("__")]:
            if not issubclass(type(space[name]), ModuleType):
                self._use(space, Use([name], False))

    def _take(self, value_digest: ValueDigest) -> None:
        self._memos += value_digest.memos
        self._docstrings += value_digest.docstrings
        self.strings |= value_digest.paths
        for space, facts, _ in value_digest.functions:
            self._follow(space, facts)
        for other in value_digest.others:
            if issubclass(type(other), ModuleType):
                self._loose[id(variables_of(other))] = variables_of(other)
            else:
                self._add_whole(other)

    def _follow(self, space: Space, facts: Facts) -> None:
        self.names |= facts.names
        self.strings |= facts.strings
        self.reflects |= facts.reflects
        for statement in facts.imports:
            self.imports.update(modules.names_in(statement, space.get("__package__")))
        for use in (*facts.uses, *(Use([name], False) for name in facts.looked_up)):
            self._use(space, use)
        if ANY in facts.looked_up:
            self._reflect(space)

    def _use(self, space: Space, use: Use) -> None:
        if use.names[0] not in space and not use.is_target:
            self._checks.append(lambda: use.names[0] not in space)
            return
        home, names, value = _look_up(space, use.names, self.own_package)
        self.globals.add(names[0])
        kind = "code" if issubclass(type(value), CODE) else "global"
        label = f"{kind} {module_of(home).name}.{'.'.join(names)}"
        if use.is_written:
            self.written.add(label)
            if type(value) in _TALLIES and use.names[-1] != "setdefault":
                return  # What is only added to, as a count of calls is, cannot change a result.
        self._checks.append(lambda: _look_up(space, use.names, self.own_package)[2] is value)
        self.strings.update([value] if type(value) is str else ())
        self._add(label, home, value)

    def _add_whole(self, thing: Any) -> None:
        if self._is_new(label := label_of(thing), thing):
            where = None
            if type(thing) is Site:
                self.sites.append(thing)
                if tags := GUARDED_TAGS.intersection(thing.options.tags):
                    raise Unstorable(f"it rests on {thing.name}, which is tagged {min(tags)}")
            else:
                is_function = type(thing) is FunctionType
                where = (
                    thing.__globals__ if is_function else modules.home_of(thing.__module__).space
                )
                self.globals.add(thing.__qualname__.partition(".")[0])
            self._record(label, where, thing, partial(ValueDigest, thing, self.own_package, True))

    def _add(self, label: str, where: Space | None, value: object) -> None:
        if self._is_new(label, value):
            # A class or a loader is described whole elsewhere, and a library's function by name.
            is_named = issubclass(type(value), CODE) and not _is_made_here(value)
            compute = partial(
                digest_of_global, value, label, self.own_package, label in self.written
            )
            self._record(label, where, None if is_named else value, compute)

    def _record(
        self, label: str, where: Space | None, thing: Any, compute: Callable[[], ValueDigest]
    ) -> None:
        name, value_digest = label.partition(" ")[2].partition("#")[0], compute()
        if not value_digest.digest:
            raise Unstorable(f"its code names {name}, which is too large or deep to compare")
        if value_digest.opaque:
            if not (where and text_of(home := module_of(where))):
                kind = value_digest.opaque[-1]
                raise Unstorable(
                    f"its code names {name}, which holds a {kind} that cannot be compared"
                )
            self.opaque.add(home.name)
        if not label.startswith("argument "):  # Those are in the entry's name.
            self._digests[label].add(value_digest.digest)
        self._pending.append(value_digest)
        function = thing.loader if type(thing) is Site else thing
        if _is_only_code(function):
            code = function.__code__
            self._checks.append(lambda: function.__code__ is code and _is_only_code(function))
        elif type(thing) not in PLAIN:
            found = value_digest.digest
            self._checks.append(
                lambda: (now := compute()).digest == found and now.memos == value_digest.memos
            )

    def _is_new(self, label: str, thing: object) -> bool:
        is_new = (label, id(thing)) not in self._seen
        self._seen[label, id(thing)] = thing
        return is_new


def _is_made_here(code: Any) -> bool:
    is_ours = str(getattr(code, "__module__", "")).startswith("filecache")
    return not is_ours and (
        type(code) is FunctionType or "<" in str(getattr(code, "__qualname__", ""))
    )


def _is_only_code(function: Any) -> bool:
    if type(function) is not FunctionType or function.__closure__ or vars(function):
        return False
    return not (function.__defaults__ or function.__kwdefaults__)


def _look_up(space: Space, names: list[str], own_package: str) -> tuple[Space, list[str], Any]:
    """Follow ``config.args.sep`` as far as it is plain data, so that the rest does not count.

    Return the last module on the way, the names from there on, and the value.
    """
    found, value = names[:1], space.get(names[0])
    for name in names[1:]:
        variables = variables_of(value)
        if name not in variables:
            break
        if issubclass(type(value), ModuleType):
            if module_of(variables).kind(own_package) != "own":
                break
            space, found = variables, []
        elif issubclass(type(value), CODE) or hasattr(type(value), name):
            break
        found, value = [*found, name], variables[name]
    return space, found, value
