"""The scanned modules, and what a name in one of them refers to.

A syntax tree costs far more time and memory than its text, so one is built only on demand.
"""

import ast
import os
import re
import symtable
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import PurePath

from .files import Unreadable

Function = ast.FunctionDef | ast.AsyncFunctionDef
Statement = ast.stmt | ast.ExceptHandler | ast.match_case

_DEFINED = re.compile(r"(?:def|class) +(\w+)")
_SEPARATORS = bytes(c if c > 127 or chr(c).isalnum() or chr(c) == "_" else 32 for c in range(256))
# On an object of unknown type, these are more likely a builtin's than the project's.
_COMMON_METHODS = {
    *(name for kind in (str, dict, list, set) for name in dir(kind)),
    *("close", "exists", "load", "open", "read", "run", "stat", "write"),
}
_MAX_CANDIDATES = 3


def words_in(text: str) -> set[bytes]:
    return set(text.encode(errors="replace").translate(_SEPARATORS).split())


def statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """Yield those of one scope, in order. A long ``elif`` chain is too deep for recursion."""
    pending = list(body)[::-1]
    while pending:
        yield (statement := pending.pop())
        if not isinstance(statement, Function | ast.ClassDef):
            for field in _blocks_of(statement._fields):
                pending += reversed(getattr(statement, field))


@cache
def _blocks_of(fields: tuple[str, ...]) -> list[str]:
    blocks = ("finalbody", "orelse", "handlers", "cases", "body")
    return [field for field in blocks if field in fields]


def last_name(node: ast.AST) -> str:
    """``c`` for ``a.b.c`` or ``a.b.c()``."""
    while isinstance(node, ast.Call):
        node = node.func
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class Definition:
    """A function or a class, or a module's top level."""

    def __init__(
        self,
        module: "Module",
        node: Function | ast.ClassDef | ast.Module,
        parent: "Definition | None" = None,
    ) -> None:
        self.module = module
        self.node = node
        self.parent = parent
        self.name: str = getattr(node, "name", "<module>")
        self.qualname: str = (
            f"{parent.qualname}.{self.name}" if parent and parent.parent else self.name
        )
        self.decorator_list: list[ast.expr] = getattr(node, "decorator_list", [])
        self.decorators = {last_name(each) for each in self.decorator_list}
        self.is_class = isinstance(node, ast.ClassDef)
        self.is_method = parent is not None and parent.is_class and not self.is_class
        self.can_be_called = isinstance(node, Function) and self.name != "_"

    @cached_property
    def statements(self) -> list[Statement]:
        return list(statements(self.node.body))

    @cached_property
    def children(self) -> list["Definition"]:
        found = (each for each in self.statements if isinstance(each, Function | ast.ClassDef))
        return [Definition(self.module, node, self) for node in found]

    @cached_property
    def members(self) -> dict[str, "Definition"]:
        return {child.name: child for child in self.children}

    @property
    def text(self) -> str:
        if isinstance(self.node, ast.Module):
            return self.module.text
        return "\n".join(self.module.lines[self.node.lineno - 1 : self.node.end_lineno])

    @cached_property
    def words(self) -> set[bytes]:
        """Those of its text. A module's or a class's leave out its definitions'."""
        if isinstance(self.node, Function):
            return words_in(self.text)
        own: set[int] = set()
        for each in self.node.body:
            if not isinstance(each, Function | ast.ClassDef):
                own.update(range(each.lineno - 1, each.end_lineno or each.lineno))
        return words_in("\n".join(self.module.lines[number] for number in own))

    @cached_property
    def assigned(self) -> dict[str, list[ast.expr]]:
        """What each name or attribute is given here. Under "return", what is returned."""
        found = defaultdict(list)
        for node in self.statements:
            pairs: list[tuple[ast.AST | None, ast.expr | None]] = []
            if isinstance(node, ast.Assign):
                pairs = [(target, node.value) for target in node.targets]
            elif isinstance(node, ast.AnnAssign | ast.For):
                pairs = [(node.target, node.iter if isinstance(node, ast.For) else node.value)]
            elif isinstance(node, ast.With):
                pairs = [(item.optional_vars, item.context_expr) for item in node.items]
            elif isinstance(node, ast.Return):
                pairs = [(ast.Name("return"), node.value)]
            for target, value in pairs:
                if target and value:
                    found[last_name(target)].append(value)
        return dict(found)

    @cached_property
    def defaults(self) -> dict[str, ast.expr]:
        """Those of its parameters."""
        if not isinstance(self.node, Function):
            return {}
        given = self.node.args
        pairs = zip(given.args[::-1], given.defaults[::-1], strict=False)
        keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
        return {each.arg: value for each, value in (*pairs, *keywords) if value}

    def owner(self) -> "Definition | None":
        """The class that ``self`` is an instance of here."""
        return self if self.is_class else self.parent.owner() if self.parent else None

    def outermost(self) -> Iterator["Definition"]:
        """Yield this and all below it, but for what is inside a function."""
        yield self
        if not isinstance(self.node, Function):
            for child in self.children:
                yield from child.outermost()


class Module:
    def __init__(self, path: str, text: str, places: Sequence[tuple[int, int]] = ()) -> None:
        self.path = path
        self.text = text
        self.places = places  # In a notebook, each line's cell and its number there.
        self.is_too_deep = False
        parts = PurePath(os.path.abspath(path)).with_suffix("").parts
        self.folder = parts[:-1]
        self.dotted = "." + ".".join(self.folder if parts[-1] == "__init__" else parts)

    def check(self, will_be_needed: bool) -> None:
        try:
            _ = self.top if will_be_needed else symtable.symtable(self.text, "source", "exec")
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None)
            place = f" at line {line}" if line else ""
            raise Unreadable(f"it does not parse{place} on this version of Python") from None
        except (RecursionError, MemoryError):
            self.is_too_deep = True

    @cached_property
    def top(self) -> Definition:
        try:
            return Definition(self, ast.parse(self.text))
        except RecursionError:  # Its limit is not quite that of `symtable`.
            self.is_too_deep = True
            return Definition(self, ast.Module([], []))

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def definitions(self) -> dict[str, list[Definition]]:
        found = defaultdict(list)
        for definition in self.top.outermost():
            found[definition.name].append(definition)
        return dict(found)

    @cached_property
    def imports(self) -> dict[str, str]:
        """Each imported name and its dotted origin, wherever in the module the import is."""
        found, pending = {}, [self.top]
        while pending:
            scope = pending.pop()
            pending += (each for each in scope.children if "import " in each.text)
            for node in scope.statements:
                if isinstance(node, ast.Import):
                    found.update({each.asname or each.name: each.name for each in node.names})
                elif isinstance(node, ast.ImportFrom):
                    above = self.folder[: len(self.folder) + 1 - node.level] if node.level else ()
                    origin = ".".join([*above, *filter(None, [node.module])])
                    found.update({n.asname or n.name: f"{origin}.{n.name}" for n in node.names})
        return found

    def origin_of(self, node: ast.expr) -> str:
        """``os.path.getmtime``, however it was imported. Empty for anything but a dotted name."""
        names = []
        while isinstance(node, ast.Attribute):
            names.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return ""
        return ".".join([self.imports.get(node.id, node.id), *reversed(names)])

    def is_named(self, origin: str) -> bool:
        """Tell whether ``import origin`` could mean this module, or a package that exports it."""
        return f".{origin}." in f"{self.dotted}."

    def place_of(self, line: int) -> tuple[int | None, int]:
        return self.places[line - 1] if self.places else (None, line)

    def text_of(self, node: ast.expr) -> str:
        """The first line of it."""
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return self._encoded_lines[node.lineno - 1][node.col_offset : end][:1000].decode(
            errors="ignore"
        )

    @cached_property
    def _encoded_lines(self) -> list[bytes]:
        return [line.encode() for line in self.lines]


class Index:
    def __init__(self) -> None:
        self.modules: list[Module] = []
        self._mentions: dict[bytes, list[Module]] = defaultdict(list)
        self._definers: dict[str, list[Module]] = defaultdict(list)

    def add(self, module: Module, clues: set[bytes]) -> None:
        words = words_in(module.text)
        module.check(will_be_needed=bool(module.places) or not clues.isdisjoint(words))
        self.modules.append(module)
        if module.is_too_deep:
            return
        for word in words:
            self._mentions[word].append(module)
        for name in set(_DEFINED.findall(module.text)):
            self._definers[name].append(module)

    def mentioning(self, words: set[bytes]) -> list[Definition]:
        modules = {module for word in words for module in self._mentions.get(word, ())}
        return mentioning_in(dict.fromkeys(modules, words))

    def possible_callers(self, callees: Iterable[Definition]) -> list[Definition]:
        names: dict[Module, set[bytes]] = defaultdict(set)
        for callee in callees:
            word = callee.name.encode()
            is_vague = callee.is_method and not self._is_distinctive(callee.name)
            for module in [callee.module] if is_vague else self._mentions.get(word, ()):
                if callee.is_method or module is callee.module or _names(module, callee.module):
                    names[module].add(word)
        return mentioning_in(names)

    def resolve(self, node: ast.expr, scope: Definition) -> list[Definition]:
        """Return what *node* may refer to. There are no types to go by, only names."""
        module, name = scope.module, last_name(node)
        if isinstance(node, ast.Name):
            outer: Definition | None = scope
            while outer is not None:
                if name in outer.members and not outer.is_class:
                    return [outer.members[name]]
                outer = outer.parent
            return self.imported(module.imports.get(name, ""))
        if not isinstance(node, ast.Attribute):
            return []
        receiver = last_name(node.value)
        owner = scope.owner() if receiver in ("self", "cls") else module.top.members.get(receiver)
        if owner is not None and name in owner.members:
            return [owner.members[name]]
        origin = module.origin_of(node)
        if found := self.imported(origin):
            return found
        for kind in self.imported(origin.rpartition(".")[0]):
            if name in kind.members:
                return [kind.members[name]]
        if name in _COMMON_METHODS or origin.partition(".")[0] in ("os", "time", "json"):
            return []
        homes = self._definers[name] if self._is_distinctive(name) else []
        homes = [module] if name in module.definitions else homes
        found = [
            each for home in homes for each in home.definitions.get(name, ()) if each.is_method
        ]
        return found if len(found) <= _MAX_CANDIDATES else []

    def values_of(self, node: ast.expr, scope: Definition) -> list[tuple[Definition, ast.expr]]:
        """Return what is assigned to the name *node*, or returned by it, and in which scope."""
        name, homes = last_name(node), [scope]
        while parent := homes[-1].parent:
            homes.append(parent)
        if isinstance(node, ast.Attribute) and (owner := scope.owner()):
            homes += owner.children
        places = [(home, name) for home in homes if name in home.assigned]
        origin, _, imported = scope.module.origin_of(node).rpartition(".")
        if not places and origin:
            for module in self._mentions.get(imported.encode(), ()):
                if module.dotted.endswith(f".{origin}"):
                    places.append((module.top, imported))
        if not isinstance(node, ast.Attribute) or last_name(node.value) in ("self", "cls"):
            places += [(function, "return") for function in self.resolve(node, scope)]
        return [(home, value) for home, key in places for value in home.assigned.get(key, ())]

    def imported(self, origin: str) -> list[Definition]:
        home, _, name = origin.rpartition(".")
        modules = [each for each in self._definers.get(name, ()) if home and each.is_named(home)]
        modules.sort(key=lambda module: len(module.dotted))
        return [each.top.members[name] for each in modules[:1] if name in each.top.members]

    def _is_distinctive(self, name: str) -> bool:
        return name not in _COMMON_METHODS and len(self._definers[name]) <= _MAX_CANDIDATES


def links_between(modules: set[Module]) -> dict[Module, set[Module]]:
    """Return, for each, those that it imports or is imported by."""
    by_name: dict[str, list[Module]] = defaultdict(list)
    for module in sorted(modules, key=lambda module: module.path):
        parts = module.dotted.split(".")
        for start in range(1, len(parts)):
            by_name[".".join(parts[start:])].append(module)
    links: dict[Module, set[Module]] = defaultdict(set)
    for module in modules:
        for origin in module.imports.values():
            for other in (by_name[origin] or by_name[origin.rpartition(".")[0]])[:_MAX_CANDIDATES]:
                links[module].add(other)
                links[other].add(module)
    return links


def mentioning_in(wanted: dict[Module, set[bytes]]) -> list[Definition]:
    """Return the definitions that have one of their module's words, or an alias of one."""
    found = []
    for module in sorted(wanted, key=lambda module: module.path):
        words = wanted[module] | {
            alias.encode()
            for alias, origin in module.imports.items()
            if origin.rpartition(".")[2].encode() in wanted[module]
        }
        found += [each for each in module.top.outermost() if not words.isdisjoint(each.words)]
    return found


def _names(importer: Module, home: Module) -> bool:
    """A cheap test that *importer* could import from *home*, or from the package above it."""
    return importer.folder == home.folder or any(
        part in importer.text for part in home.dotted.split(".")[-2:]
    )
