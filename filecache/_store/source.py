"""Which of the program's source a result rests on, and which installed packages.

Each own module that the code reaches, by any import at any depth, counts as a syntax tree. Left out
are plain functions and loaders that nothing counted names, and what a script does below the loader.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from . import modules, packages
from .code import Code
from .errors import Outdated
from .modules import Module
from .outline import Statement
from .spelling import digest
from .texts import text_of

_INSTALLED = "installed"


class Source:
    """*loose* modules are those that a computed name may have imported. They count whole."""

    def __init__(self, codes: list[Code], loose: Iterable[str]) -> None:
        self._codes, self._own_package = codes, codes[0].own_package
        self._known = {name: each for code in codes for name, each in code.modules.items()}
        self._loose = sorted(loose)
        self.modified_ns = 0  # The latest of the counted files, once they have been selected.

    def write_down(self) -> dict[str, Any]:
        trees = self._trees()
        names = sorted(packages.with_requirements(self._distributions))
        versions = {name: packages.version_of(name) for name in names}
        return {"loose": self._loose, "texts": self._texts, "trees": trees, "packages": versions}

    def check(self, saved: dict[str, Any]) -> bool:
        """Raise `Outdated` if it differs. Return False if we had to parse it to know."""
        for name, version in saved["packages"].items():
            if packages.version_of(name) != version:
                raise Outdated(f"package {name}")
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
        return self._texts | {
            name: digest([each.digest for each in sorted(counted, key=attrgetter("order"))])
            for name, counted in self._counted.items()
        }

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
        while self._pending:
            module, statement = self._pending.pop()
            if statement not in self._counted[module.name]:
                self._counted[module.name].add(statement)
                self._name(statement.names.reads, statement.names.mentions)
                package = module.name if module.folders else module.name.rpartition(".")[0]
                package = (module.space or {}).get("__package__") or package
                for each in statement.names.imports:
                    for name in modules.names_in(each, package):
                        self._reach(name)

    def _name(self, read: set[str], mentioned: set[str]) -> None:
        """A function may be called in any way. A script's variable matters only as a global."""
        for name in {*read, *mentioned, *(f"global {each}" for each in read)} - self._named:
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
                self._counted[name] = set()
                self._add(module, text.statements)

    def _add(self, module: Module, statements: list[Statement]) -> None:
        is_script = module.name == "__main__"
        line = max(code.lines.get(module.name, 0) for code in self._codes)
        below = {each for each in statements if is_script and each.line > line}
        results = set().union(*(each.binds for each in statements if _gives_results(each, below)))
        for statement in statements:
            if statement.kind != "other":
                triggers = statement.binds
            elif statement in below:
                # It may set a library up, unless it works on what the loaders gave.
                changed = statement.changes if results.isdisjoint(statement.names.reads) else set()
                triggers = {f"global {name}" for name in statement.binds | changed}
            else:
                triggers = None
            is_root = statement.line <= line <= (statement.node.end_lineno or 0)
            if triggers is None or is_root or triggers & self._named or module.name in self._whole:
                self._pending.append((module, statement))
            else:
                for name in triggers:
                    self._waiting[name].append((module, statement))


def _gives_results(statement: Statement, below: set[Statement]) -> bool:
    is_variable = statement in below and statement.kind == "other" and not statement.names.imports
    return is_variable or statement.kind == "loader"
