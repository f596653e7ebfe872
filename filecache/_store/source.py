"""Which of the program's source a result rests on, and which installed packages.

Each own module that the code reaches, by any import at any depth, counts as a syntax tree. Left out
are functions that nothing counted names, and what a script does below the loader, but for `setups`.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from . import modules, packages
from .bytecode import ANY, ENVIRONMENT
from .code import READS_ARGUMENTS, Code, variable_part
from .errors import Outdated
from .modules import Module
from .outline import Statement
from .setups import HARMLESS, setups_in
from .spelling import digest
from .texts import text_of

_INSTALLED = "installed"


class Source:
    """*loose* modules are those that a computed name may have imported. They count whole."""

    def __init__(self, codes: list[Code], loose: Iterable[str]) -> None:
        self._codes, self._own_package = codes, codes[0].own_package
        self._known = {name: each for code in codes for name, each in code.modules.items()}
        self._loose = sorted(loose)
        self._libraries = set().union(*(code.packages for code in codes)) - HARMLESS
        self.modified_ns = 0  # The latest of the counted files, once they have been selected.

    def write_down(self) -> dict[str, Any]:
        trees = self._trees()
        names = sorted(packages.with_requirements(self._distributions))
        versions = {name: packages.version_of(name) for name in names}
        return {
            "loose": self._loose,
            "texts": self._texts,
            "trees": trees,
            "packages": versions,
            "variables": {name: variable_part(name) for name in sorted(self._variables)},
        }

    def check(self, saved: dict[str, Any]) -> bool:
        """Raise `Outdated` if it differs. Return False if we had to parse it to know."""
        for name, version in saved["packages"].items():
            if packages.version_of(name) != version:
                raise Outdated(f"package {name}")
        for name, part in saved["variables"].items():
            if variable_part(name) != tuple(part):
                raise Outdated(part[0])
        texts = saved["texts"]
        if self._known.keys() <= texts.keys() and all(
            self._text_digest(name, text == _INSTALLED) == text for name, text in texts.items()
        ):
            return True
        then, now = saved["trees"], self._trees()
        for name in sorted(then.keys() | now.keys()):
            if then.get(name) != now.get(name):
                raise Outdated(f"module {name}")
        return False

    def _trees(self) -> dict[str, str]:
        self._select()
        trees = self._texts.copy()
        for name, counted in self._counted.items():
            digests = [each.digest for each in sorted(counted, key=attrgetter("order"))]
            trees[name] = digest((digests, self._setups.get(name)))
        if "__main__" not in self._known and not self._setups.get("__main__"):
            trees.pop("__main__", None)  # So that any script may share the entry.
        return trees

    def _text_digest(self, name: str, may_be_installed: bool) -> str:
        if (module := self._find(name)) is None:
            return ""
        if may_be_installed and module.kind(self._own_package) == "installed":
            return _INSTALLED
        return text.digest if (text := text_of(module)) else "no file"

    def _find(self, name: str) -> Module | None:
        return self._known.get(name) or modules.find(name)

    def _select(self) -> None:
        self._texts: dict[str, str] = {}
        self._distributions: set[str] = set()
        self._counted: dict[str, set[Statement]] = {}
        self._outlines: dict[str, tuple[Module, list[Statement]]] = {}
        self._setups: dict[str, list[str]] = {}
        self._variables: set[str] = set()
        self._named: set[str] = set()
        self._waiting: dict[str, list[tuple[Module, Statement]]] = defaultdict(list)
        self._pending: list[tuple[Module, Statement]] = []
        self._whole = set(self._loose).union(*(code.reflected for code in self._codes))
        for code in self._codes:
            self._name(code.globals, code.names)
            for name in sorted(code.modules.keys() | code.imports | code.libraries):
                self._reach(name)
        for name in self._loose:
            self._reach(name)
        self._count_pending()
        if self._libraries or any(code.opaque for code in self._codes):
            self._reach("__main__")
        for module, statements in self._outlines.copy().values():
            self._add_setups(module, statements)
        self._count_pending()

    def _count_pending(self) -> None:
        while self._pending:
            module, statement = self._pending.pop()
            if statement in self._counted[module.name]:
                continue
            self._counted[module.name].add(statement)
            names = statement.names
            # A class reads its methods' parameters too, which are no variables of the script.
            is_class = isinstance(statement.node, ast.ClassDef)
            self._name(set() if is_class else names.reads, names.reads | names.mentions)
            if module.name in self._loose:  # Its globals are not counted by value.
                self._add_inputs(names.reads | names.mentions, names.mentions)
            package = module.name if module.folders else module.name.rpartition(".")[0]
            package = (module.space or {}).get("__package__") or package
            for each in names.imports:
                for name in modules.names_in(each, package):
                    self._reach(name)

    def _add_setups(self, module: Module, statements: list[Statement]) -> None:
        imports = (each.libraries().items() for each in statements if not each.is_function)
        roots = {name for pairs in imports for name, package in pairs if package in self._libraries}
        roots |= {name for code in self._codes for name in code.opaque}
        if not roots:
            return
        loaders = {site.name.rpartition(".")[2] for code in self._codes for site in code.sites}
        steps = setups_in(statements, self._counted[module.name], roots, loaders)
        if steps:
            self._setups[module.name] = [ast.dump(node) for step in steps for node in step.nodes]
        for step in steps:
            self._name(step.reads, set())
            self._add_inputs(step.reads | step.attributes, step.strings)
            if step.takes_parameters():  # As in a command that click calls.
                self._variables.add("sys.argv")

    def _add_inputs(self, names: set[str], strings: set[str]) -> None:
        if names & READS_ARGUMENTS:
            self._variables.add("sys.argv")
        if names & ENVIRONMENT:
            self._variables |= {text for text in strings if text.isidentifier()} or {ANY}

    def _name(self, read: set[str], mentioned: set[str]) -> None:
        """A function may be called in any way. A script's variable matters only as a global."""
        for name in {*read, *mentioned, *(f"global {each}" for each in read)}:
            self._named.add(name)
            self._pending += self._waiting.pop(name, ())

    def _reach(self, name: str) -> None:
        if name in self._texts:
            return
        module = self._find(name)
        kind = module.kind(self._own_package) if module else "own"
        if kind == "standard":
            return
        found = packages.providers(module.root, module.top) if module and kind != "own" else []
        if module and found:  # One that belongs to no distribution goes by its source.
            self._distributions.update(found)
            self._texts[module.top] = _INSTALLED
            return
        if parent := name.rpartition(".")[0]:
            self._reach(parent)
            if self._texts.get(parent.partition(".")[0], _INSTALLED) == _INSTALLED and not module:
                return  # It is a library's function, or a part that the library lacks.
        self._texts[name] = self._text_digest(name, False)
        if module and (text := text_of(module)):
            self.modified_ns = max(self.modified_ns, text.modified_ns)
            if text.statements is not None:
                self._counted[name], self._outlines[name] = set(), (module, text.statements)
                self._add(module, text.statements)

    def _add(self, module: Module, statements: list[Statement]) -> None:
        line = max(code.lines.get(module.name, 0) for code in self._codes)
        is_bystander = module.name == "__main__" and module.name not in self._known
        for statement in statements:
            if statement.is_function:
                triggers = statement.binds
            elif module.name == "__main__" and statement.line > line:
                triggers = {f"global {name}" for name in statement.binds}
            else:
                triggers = None
            is_root = statement.line <= line <= (statement.node.end_lineno or 0)
            is_named = triggers is None or (triggers & self._named and not is_bystander)
            if is_named or is_root or module.name in self._whole:
                self._pending.append((module, statement))
            elif triggers:
                for name in triggers:
                    self._waiting[name].append((module, statement))
