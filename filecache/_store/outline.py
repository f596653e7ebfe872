"""A module's source as steps, in the order in which they run, and the names that each mentions."""

import ast
import functools
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from .encoding import digest

EVERY = "?"  # Among the mentions: it looks up a name that it computes.

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# What may run many times, or later, is one step.
_REPEATING = (
    *(ast.For, ast.AsyncFor, ast.While, ast.Lambda, ast.ClassDef, *_FUNCTIONS),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp),
)
_REFLECTION = {"globals", "eval", "exec", "getmembers", "attrgetter", "methodcaller", "__dict__"}
_REFERENCE = re.compile(r"(?:[\w.]*[.:])?(\w+)")  # Such as "parse", or "app.formats:parse".
_FILE = "<filecache>"
_QUIET = ("ignore", None, Warning, re.compile(_FILE), 0)
_IS_MAIN = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)


class Step:
    """A statement or a call, without the calls and statements in it, which are steps too."""

    def __init__(self, node: Any, depth: int) -> None:
        self.node = node
        self.mentions: Counter[str] = Counter()  # 1 for a plain call of the name, else more.
        self.texts: set[str] = set()
        self.binds: set[str] = set()
        self.is_whole = isinstance(node, _REPEATING)
        self.digest = digest((depth, self._encode(node)))

    def covers(self, start: tuple[int, int], end: tuple[int, int]) -> bool:
        node = self.node
        return bool((node.lineno, node.col_offset) <= start and end <= _end_of(node))

    def _encode(self, node: Any, weight: int = 2) -> object:
        if type(node) is list:
            return [self._encode(each) for each in node]
        if not isinstance(node, ast.AST):
            return node
        if node is not self.node and (_is_loader(node) or (_is_step(node) and not self.is_whole)):
            return None
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                self.binds.add(name)
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                for each in [EVERY] if name in _REFLECTION else name.split("."):
                    self.mentions[each] += weight
            case ast.Constant(value=str(text)):
                self.texts.add(text)
                self.mentions.update(
                    2 * [found[1]] if (found := _REFERENCE.fullmatch(text)) else ()
                )
            case ast.Call(func=ast.Name(id="getattr"), args=[_, given, *_]):
                self.mentions.update([EVERY] * (type(given) is not ast.Constant))
            case ast.Call(func=ast.Name(id="input")):
                self.mentions["stdin"] += 2
            case ast.ImportFrom(module=str(module)):
                self.mentions.update(module.split("."))
        fields = dict(ast.iter_fields(node))
        if isinstance(node, _FUNCTIONS) and ast.get_docstring(node, clean=False) is not None:
            fields["body"] = node.body[1:]
        is_called = isinstance(node, ast.Call) and not self.is_whole
        encoded = (
            self._encode(part, 2 - (is_called and name == "func")) for name, part in fields.items()
        )
        return type(node).__name__, *encoded


class Unit:
    """A function, or a name that is imported. It does nothing until something mentions it."""

    def __init__(self, header: Any, body: Iterable[Any] = (), is_loader: bool = False) -> None:
        self._header, self._body, self.is_loader = header, body, is_loader

    @functools.cached_property
    def steps(self) -> list[Step]:
        return [Step(self._header, 0), *(s for each in self._body for s in _steps_of(each, 1))]


class Outline:
    def __init__(self, text: bytes, is_main: bool) -> None:
        self.steps: list[Step] = []
        self.units: dict[str, list[Unit]] = defaultdict(list)
        for node in compile_quietly(text, ast.PyCF_ONLY_AST).body:
            is_guard = isinstance(node, ast.If) and ast.dump(node.test) == _IS_MAIN
            for each in [node] if not is_guard else node.body if is_main else node.orelse:
                self._add(each)

    def _add(self, node: Any) -> None:
        if isinstance(node, ast.ImportFrom):
            for alias in [each for each in node.names if each.name != "*"]:
                node.names.remove(alias)
                unit = Unit(ast.ImportFrom(node.module, [alias], node.level))
                unit.steps[0].mentions = Counter([alias.name] * 2 if alias.asname else ())
                self.units[alias.asname or alias.name].append(unit)
        elif isinstance(node, _FUNCTIONS):
            body, is_loader = node.body[ast.get_docstring(node) is not None :], _is_loader(node)
            # The options that bear on a result count by value.
            node.body, node.decorator_list = [], [d for d in node.decorator_list if not _is_ours(d)]
            self.units[node.name].append(unit := Unit(node, body, is_loader))
            is_handed_on = node.decorator_list or node.name.startswith("__")
            if not is_loader and (is_handed_on or ast.Call in map(type, ast.walk(node.args))):
                unit.steps[0].mentions[node.name] += 2
                self.steps.append(unit.steps[0])
            return
        self.steps += _steps_of(node, 0)


def has_effect(step: Step) -> bool:
    """Tell whether it may do more than work out a value."""
    targets = getattr(step.node, "targets", ())
    is_stored = any(isinstance(each, ast.Attribute | ast.Subscript) for each in targets)
    return is_stored or isinstance(step.node, ast.Expr | ast.With | ast.Call)


def compile_quietly(source: bytes, flags: int = 0) -> Any:
    """The import has warned of any bad escape already."""
    # Not `catch_warnings`, which would put back the filters that another thread has just changed.
    if _QUIET not in warnings.filters:
        warnings.filterwarnings("ignore", module=_FILE)
    return compile(source, _FILE, "exec", flags, dont_inherit=True)


def _steps_of(node: Any, depth: int) -> Iterator[Step]:
    """A compound statement comes after the calls in its header, and before its body."""
    children = [] if isinstance(node, _REPEATING) else list(ast.iter_child_nodes(node))
    blocks = [
        each for each in children if isinstance(each, ast.stmt | ast.ExceptHandler | ast.match_case)
    ]
    for child in children:
        if child not in blocks:
            yield from _steps_of(child, depth)
    if _is_step(node) and not _is_loader(node):
        yield Step(node, depth)
    for child in blocks:
        yield from _steps_of(child, depth + 1 + (child in getattr(node, "orelse", ())) * 100)


def _is_step(node: ast.AST) -> bool:
    return isinstance(node, (ast.stmt, ast.Call, ast.ExceptHandler, *_REPEATING))


def _end_of(node: Any) -> tuple[int, int]:
    """That of its header, if its body has steps of its own."""
    body = None if isinstance(node, _REPEATING) else getattr(node, "body", None)
    return (body[0].lineno, body[0].col_offset) if body else (node.end_lineno, node.end_col_offset)


def _is_loader(node: ast.AST) -> bool:
    return isinstance(node, _FUNCTIONS) and any(map(_is_ours, node.decorator_list))


def _is_ours(decorator: ast.expr) -> bool:
    match decorator:
        case ast.Call(func=ast.Name(id="cached_by_file") | ast.Attribute(attr="cached_by_file")):
            return True
    return False
