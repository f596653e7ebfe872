"""A module's top-level statements: the syntax of each, and the names that it binds and uses."""

import ast
import functools
import re
import warnings
from collections.abc import Iterator
from typing import Any

from .bytecode import Import
from .spelling import digest

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_REFERENCE = re.compile(r"(?:[\w.]*[.:])?(\w+)")  # Such as "parse", or "app.formats:parse".
_FILE = "<filecache>"
_QUIET = ("ignore", None, Warning, re.compile(_FILE), 0)
_IS_MAIN = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)


class Statement:
    def __init__(self, node: ast.stmt) -> None:
        self.node = node
        self.line = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        self.order = (node.lineno, node.col_offset)
        # A function does nothing until something names it. `setups` looks at its decorators.
        self.is_function = isinstance(node, FUNCTIONS) and not node.name.startswith("__")
        self.is_loader = False
        if isinstance(node, FUNCTIONS):
            others = [each for each in node.decorator_list if not _is_ours(each)]
            self.is_loader = others != node.decorator_list
            node.decorator_list = others  # The options that bear on a result count by value.
        self.binds = {node.name} if isinstance(node, FUNCTIONS) else set(_bound_by(node))

    @functools.cached_property
    def digest(self) -> str:
        return digest(ast.dump(self.node))

    @functools.cached_property
    def changes(self) -> set[str]:
        """The globals that it may change in place, as by ``name.update(...)`` or ``name.x = 1``."""
        return set(_changed_by(self.node))

    def libraries(self) -> dict[str, str]:
        """For each name that it imports at the top level, the package that this comes from."""
        return {
            alias.asname or alias.name.partition(".")[0]: (
                getattr(each, "module", None) or alias.name
            ).partition(".")[0]
            for each in _at_top_level(self.node)
            if isinstance(each, ast.Import | ast.ImportFrom)
            for alias in each.names
        }

    @functools.cached_property
    def names(self) -> "Names":
        return Names(self.node)


class Names:
    """Those that a statement uses, at any depth."""

    def __init__(self, node: ast.stmt) -> None:
        self.reads: set[str] = set()  # Globals.
        self.mentions: set[str] = set()  # Attributes, strings, and names imported under another.
        self.imports: list[Import] = []
        self.rebinds: set[str] = set()  # From inside a function.
        local = set()
        for each in ast.walk(node):
            match each:
                case ast.Name(id=name, ctx=ast.Load()):
                    self.reads.add(name)
                case ast.Name(id=name) | ast.arg(arg=name):
                    local.add(name)
                case ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
                    self.mentions.add(name)
                case ast.Constant(value=str(text)) if found := _REFERENCE.fullmatch(text):
                    self.mentions.add(found[1])
                case ast.Import(names=names):
                    self.imports += (Import(alias.name, 0, ()) for alias in names)
                case ast.ImportFrom(module=module, names=names, level=level):
                    self.imports.append(Import(module or "", level, tuple(a.name for a in names)))
                case ast.Global(names=names):
                    self.rebinds.update(names)
        if isinstance(node, FUNCTIONS):
            outside = (each for part in _header_of(node) for each in ast.walk(part))
            self.reads -= local - self.rebinds - {n.id for n in outside if isinstance(n, ast.Name)}


def outline(text: bytes, is_main: bool) -> list[Statement]:
    """The body of ``if __name__ == "__main__":`` is part of a script, and no part of a module."""
    statements: list[Statement] = []
    for node in compile_quietly(text, ast.PyCF_ONLY_AST).body:
        if isinstance(node, ast.If) and ast.dump(node.test) == _IS_MAIN:
            statements += map(Statement, node.body if is_main else node.orelse)
        else:
            statements.append(Statement(node))
    return statements


def compile_quietly(source: bytes | ast.Module, flags: int = 0) -> Any:
    """The import has warned of any bad escape already."""
    # Not `catch_warnings`, which would put back the filters that another thread has just changed.
    if _QUIET not in warnings.filters:
        warnings.filterwarnings("ignore", module=_FILE)
    return compile(source, _FILE, "exec", flags, dont_inherit=True)


def _is_ours(decorator: ast.expr) -> bool:
    match decorator:
        case ast.Call(func=ast.Name(id="cached_by_file") | ast.Attribute(attr="cached_by_file")):
            return True
    return False


def _header_of(node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.expr]:
    return [*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)]


def _at_top_level(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _at_top_level(child)


def _bound_by(node: ast.stmt) -> Iterator[str]:
    for each in _at_top_level(node):
        match each:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                yield name
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                yield name
            case ast.ClassDef(name=name):
                yield name
            case ast.alias(name=name, asname=other):
                yield other or name.partition(".")[0]


def _changed_by(node: ast.stmt) -> Iterator[str]:
    for each in _at_top_level(node):
        match each:
            case (
                ast.Expr(value=ast.Call(func=ast.Attribute() as target))
                | (ast.Attribute(ctx=ast.Store()) as target)
                | (ast.Subscript(ctx=ast.Store()) as target)
            ):
                yield root_of(target)


def root_of(node: ast.expr) -> str:
    """The name with which an expression such as ``a.b(c)[d]`` starts, if any."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
