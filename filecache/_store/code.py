"""A loader's code as it is in this process: all the functions, classes and globals that it reaches.

The result is a digest for each *part*, under a label such as ``global app.SCALE``.
"""

import ast
import os
import platform
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from types import FunctionType, ModuleType, NoneType
from typing import Any, TypeGuard

from .._cache.options import GUARDED_TAGS
from .._cache.site import Site
from . import modules
from .bytecode import ANY, ENVIRONMENT, Facts, Use, facts_of
from .errors import Unfit
from .modules import Module, Space, module_of, variables_of
from .outline import compile_quietly
from .portrait import Portrait, label_of, portrait_of
from .spelling import CODE, digest
from .texts import text_of

PYTHON = f"{sys.implementation.name} {platform.python_version()}"
READS_ARGUMENTS = {"argv", "orig_argv", "parse_args", "parse_known_args", "get_current_context"}

_TALLIES = (list, dict, set, deque, Counter, defaultdict, int, float, str, bool, NoneType)
_SHELL_NOISE = ("_", "OLDPWD", "SHLVL")
_READS_FILES = {"open", "read", "read_text", "read_bytes", "open_file", "list_dir", "depends_on"}
_FINDS_PLUG_INS = {"iter_modules", "walk_packages", "entry_points"}
_READS_ENVIRONMENT = {"pydantic_settings", "decouple", "environs", "dynaconf"}  # Libraries that do.
_COMPUTES_IMPORTS = {"import_module", "__import__", "import_string", "resolve_name", "modules"}


class Code:
    def __init__(self, own_package: str) -> None:
        self.own_package = own_package  # It counts as the program's even if it is installed.
        self.parts: dict[str, str] = {"Python": PYTHON}
        self.sites: list[Site] = []
        self.modules: dict[str, Module] = {}  # The program's own, as far as they have source.
        self.lines: dict[str, int] = {}  # Of the loader and its arguments, by module.
        self.names: set[str] = set()  # Globals and attributes.
        self.strings: set[str] = set()
        self.globals: set[str] = set()
        self.imports: set[str] = set()  # From inside a function.
        self.libraries: set[str] = set()  # Installed modules.
        self.packages: set[str] = set()  # All that are not the program's own.
        self.reflected: set[str] = set()  # Modules in which any name may be looked up.
        self.reflects = False
        self.written: set[str] = set()  # Labels.
        self.opaque: set[str] = set()  # Globals that count by their source.
        self._variables = {"TZ"}  # Any use of the local time reads that.
        self._loose: dict[int, Space] = {}  # Modules that are passed around, or imported late.
        self._seen: dict[tuple[str, int], object] = {}
        self._digests: dict[str, set[str]] = defaultdict(set)
        self._pending: list[Portrait] = []
        self._memos: list[Any] = []

    @classmethod
    def of(cls, site: Site, arguments: Iterable[object] = ()) -> "Code":
        space = getattr(site.function, "__globals__", {})
        name = space.get("__package__") if site.caller == "__main__" else site.caller
        code = cls(str(name).partition(".")[0])
        code._add_whole(site)
        for argument in (site.function, *arguments):
            if type(argument) is FunctionType:
                name = module_of(argument.__globals__).name
                code.lines[name] = max(code.lines.get(name, 0), argument.__code__.co_firstlineno)
        for argument in arguments:
            code._add(f"argument {getattr(argument, '__qualname__', '')}", None, argument)
        return code._complete()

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
            raise Unfit(f"its code calls {min(found)}(), which may find other modules next time")
        for memo in self._memos:
            self._refuse_a_memo_of_files(memo)
        if self.names & READS_ARGUMENTS:
            self._variables.add("sys.argv")
            self.strings.update(sys.argv)
        if self.packages & _READS_ENVIRONMENT:
            self._variables.add(ANY)
        self.parts.update(map(variable_part, self._variables))
        self.strings.update(os.environ.get(name, "") for name in self._variables)
        self._seen, self._loose = {}, {}
        return self

    def _refuse_a_memo_of_files(self, memo: Any) -> None:
        """A load that takes a value from `functools.cache` does not learn which files gave it."""
        behind = Code(self.own_package)
        behind._add("argument ", None, memo.__wrapped__)
        while behind._pending:
            behind._take(behind._pending.pop())
        if behind.sites or behind.names & _READS_FILES:
            raise Unfit(
                f"{memo.__qualname__} reads a file under functools.cache, which hides edits"
            )

    def _look_further(self) -> bool:
        for space in list(self._loose.values()):
            if self.reflects:
                self._reflect(space)
            for name in (self.names | self.strings) & space.keys():
                self._use(space, Use([name], False))
        if "__subclasses__" in self.names:
            for thing in list(self._seen.values()):
                if self._is_own_class(thing):
                    kinds: list[type] = type.__subclasses__(thing)
                    for kind in kinds:
                        self._add_whole(kind)
        return bool(self._pending)

    def _is_own_class(self, thing: object) -> TypeGuard[type]:
        is_class = issubclass(type(thing), type)
        return is_class and modules.home_of(thing.__module__).kind(self.own_package) == "own"

    def _reflect(self, space: Space) -> None:
        self.reflected.add(module_of(space).name)
        for name in [name for name in space if not name.startswith("__")]:
            if not issubclass(type(space[name]), ModuleType):
                self._use(space, Use([name], False))

    def _take(self, portrait: Portrait) -> None:
        self.libraries |= portrait.libraries
        self.packages |= portrait.packages
        self._memos += portrait.memos
        self.strings |= portrait.paths
        self._variables |= portrait.variables
        for space, facts, file in portrait.functions:
            if file == (module := module_of(space)).file:  # A notebook may set __file__ too.
                self.modules[module.name] = module
            self._follow(space, facts)
        for other in portrait.others:
            if issubclass(type(other), ModuleType):
                self._note_module(space := variables_of(other))
                self._loose[id(space)] = space
            else:
                self._add_whole(other)

    def _follow(self, space: Space, facts: Facts) -> None:
        self.names |= facts.names
        self.strings |= facts.strings
        self.reflects |= facts.reflects
        self._variables |= facts.variables
        for name in map(space.get, facts.variables_in):
            self._variables.add(name if type(name) is str else ANY)
        for statement in facts.imports:
            self.imports.update(modules.names_in(statement, space.get("__package__")))
            self.packages.add(statement.module.partition(".")[0])
        for use in (*facts.uses, *(Use([name], False) for name in facts.looked_up)):
            self._use(space, use)
        if ANY in facts.looked_up:
            self._reflect(space)

    def _use(self, space: Space, use: Use) -> None:
        if use.names[0] not in space and not use.is_target:
            return
        home, names, value = _look_up(space, use.names, self.own_package)
        self.globals.add(names[0])
        if home is not space:
            self._note_module(home)
        if names[-1] in ENVIRONMENT and (value is os.environ or value is os.getenv):
            return  # The bytecode has told which variables.
        kind = "code" if issubclass(type(value), CODE) else "global"
        label = f"{kind} {module_of(home).name}.{'.'.join(names)}"
        if use.is_written:
            self.written.add(label)
            if type(value) in _TALLIES and use.names[-1] != "setdefault":
                return  # What is only added to, as a count of calls is, cannot change a result.
        self._add(label, (home, names[0]), value)

    def _add_whole(self, thing: Any) -> None:
        if self._is_new(label := label_of(thing), thing):
            where = None
            if type(thing) is Site:
                self.sites.append(thing)
                if tags := GUARDED_TAGS.intersection(thing.options.tags):
                    raise Unfit(f"it rests on {thing.name}, which is tagged {min(tags)}")
            else:
                is_function = type(thing) is FunctionType
                space = (
                    thing.__globals__ if is_function else modules.home_of(thing.__module__).space
                )
                where = (space or {}, thing.__qualname__.partition(".")[0])
                self.globals.add(where[1])
                if not is_function:
                    self._note_module(where[0])
            self._record(label, where, Portrait(thing, self.own_package, is_whole=True))

    def _add(self, label: str, where: tuple[Space, str] | None, value: object) -> None:
        if self._is_new(label, value):
            is_written = label in self.written
            self._record(label, where, portrait_of(value, label, self.own_package, is_written))

    def _record(self, label: str, where: tuple[Space, str] | None, portrait: Portrait) -> None:
        name = label.partition(" ")[2].partition("#")[0]
        if not portrait.digest:
            raise Unfit(f"its code names {name}, which is too large or deep to compare")
        if portrait.opaque and not (where and self._follow_source(*where)):
            kind = portrait.opaque[-1]
            raise Unfit(f"its code names {name}, which holds a {kind} that cannot be compared")
        if not label.startswith("argument "):  # Those are in the entry's name.
            self._digests[label].add(portrait.digest)
        self._pending.append(portrait)

    def _follow_source(self, space: Space, name: str) -> bool:
        """What cannot be described goes by the statements that made it, and what those name."""
        text = text_of(module := module_of(space))
        statements = (text and text.statements) or []
        makers = [each.node for each in statements if name in each.binds | each.changes]
        if not makers or any(name in each.names.rebinds for each in statements):
            return False
        facts = facts_of(compile_quietly(ast.Module(makers, [])))
        if facts.names & _READS_FILES:
            return False
        self.modules[module.name] = module
        self.opaque.add(name)
        self._follow(space, facts)
        for statement in facts.imports:
            for imported in modules.names_in(statement, space.get("__package__")):
                found = modules.find(imported)
                if found and found.space and found.kind(self.own_package) == "own":
                    self._loose[id(found.space)] = found.space
        return True

    def _note_module(self, space: Space) -> None:
        if (module := module_of(space)).file:
            self.modules.setdefault(module.name, module)

    def _is_new(self, label: str, thing: object) -> bool:
        is_new = (label, id(thing)) not in self._seen
        self._seen[label, id(thing)] = thing
        return is_new


def variable_part(name: str) -> tuple[str, str]:
    """The label and digest of one variable of the environment, of all, or of the command line."""
    if name == ANY:
        found = sorted(item for item in os.environ.items() if item[0] not in _SHELL_NOISE)
        return "variable os.environ", digest(found)
    return f"variable {name}", digest(sys.argv if name == "sys.argv" else os.environ.get(name))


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
