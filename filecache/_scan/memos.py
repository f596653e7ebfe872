"""What keeps a result for good: a memo, such as ``lru_cache``, or a global that is set once."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from .file_reads import FileRead, FileReads, is_ours
from .index import Definition, Function, Index, last_name

CLUE = re.compile(r"lru_cache|functools[^@]{,200}(\bcache| as )|cachetools|asyncache|streamlit")
_MEMOIZER = re.compile(
    r"(functools\.)?lru_cache|functools\.cache(d_property)?|async_lru\.alru_cache"
    r"|(cachetools|asyncache)\.cached(method)?|cachetools\.func\.(lru|lfu|mru|rr|fifo)_cache"
    r"|streamlit\.(cache(_data|_resource)?|experimental_(memo|singleton))"
)
_FORGETS = re.compile(r"TTL|TLRU|Expiring|ttl=(?!None)|(maxsize=|cache\()0\b")
_CLEARS = re.compile(r"\b(\w++)\.(?:cache_clear|cache_invalidate|clear)\b")
_VERSION = re.compile(r"mtime|modified|stamp|signature|digest|revision|version|hash(?![a-z])")


class Memo(NamedTuple):
    function: Definition
    place: ast.expr  # The memoizer, or the global.
    read: FileRead | None  # None if it is stacked with our decorator.
    name: str = ""  # The global's.


class Memos:
    def __init__(self, index: Index) -> None:
        self._index, self._reads = index, FileReads(index)

    def in_scope(self, scope: Definition) -> list[Memo]:
        """Return those that are defined in *scope*, or that *scope* is."""
        found = [*self._set_once(scope)] if isinstance(scope.node, Function) else []
        for name, function, layers in self._wrapped(scope):
            for memoizer in (each for each in layers if self._keeps_for_good(each, scope)):
                if any(is_ours(layer, scope) for layer in layers):
                    found.append(Memo(function, memoizer, None))
                elif (read := self._reads.in_function(function)) and (
                    read.loader or not self._is_excused(name, function, memoizer)
                ):
                    found.append(Memo(function, memoizer, read))
        return found

    def _set_once(self, scope: Definition) -> Iterator[Memo]:
        """Yield each global that gets a loader's result only while it, or a flag, is unset."""
        kept = {target: name for name, target in _lasting_targets(scope)}
        names, reads = {*kept.values()}, dict[str, FileRead]()  # Those of the local variables.

        def read_in(node: ast.expr) -> FileRead | None:
            locals_ = (reads.get(last_name(each)) for each in ast.walk(node))
            found = filter(None, (self._reads.best_in([node], scope), *locals_))
            return next((read for read in found if read.loader), None)

        def visit(body: list[Any], is_guarded: bool, outer: FileRead | None) -> Iterator[Memo]:
            for node in body:
                if isinstance(node, ast.Assign | ast.AnnAssign) and (value := node.value):
                    first = last_name(value.values[0]) if isinstance(value, ast.BoolOp) else ""
                    if (read := read_in(value) or outer) is None:
                        continue
                    for target in _targets(node):
                        if target not in kept:
                            reads[last_name(target)] = read
                        elif is_guarded or first == kept[target]:
                            yield Memo(scope, target, read, kept[target])
                elif isinstance(node, ast.If):
                    asks, read = _asks_if_set(node.test, names, scope), read_in(node.test)
                    yield from visit(node.body + node.orelse, is_guarded or asks, read or outer)
                    is_guarded |= asks and isinstance(node.body[-1], ast.Return)
                elif not isinstance(node, Function | ast.ClassDef | ast.expr):
                    yield from visit([*ast.iter_child_nodes(node)], is_guarded, outer)

        memos = visit(scope.node.body, False, None) if kept else ()
        yield from {memo.name: memo for memo in memos}.values()

    def _wrapped(self, scope: Definition) -> Iterator[tuple[str, Definition, list[ast.expr]]]:
        """Yield the name that a wrapped function goes by, the function, and its wrappers."""
        if scope.decorators:
            yield scope.name, scope, scope.decorator_list
        if isinstance(scope.node, Function):
            if "cache" not in scope.text:
                return
            for child in scope.children:
                yield from self._wrapped(child)
        for name, values in scope.assigned.items():  # As in ``load = lru_cache(8)(read)``.
            for value in values:
                layers = []
                while isinstance(value, ast.Call) and value.args:
                    layers.append(value.func)
                    value = value.args[0]
                if any(_memoizer_in(layer, scope) for layer in layers):
                    for each in self._index.resolve(value, scope):
                        ours = (d for d in each.decorator_list if not _memoizer_in(d, each))
                        if each.module is scope.module:
                            yield name, each, [*layers, *ours]
                        elif any(is_ours(d, each) for d in ours):
                            yield name, scope, [*layers, ast.Name("filecache.cached_by_file")]

    def _keeps_for_good(self, layer: ast.expr, scope: Definition) -> bool:
        if not _memoizer_in(layer, scope):
            return False
        names = (each for each in ast.walk(layer) if isinstance(each, ast.Name))
        values = (value for name in names for _, value in self._index.values_of(name, scope))
        return not any(_FORGETS.search(ast.unparse(each)) for each in (layer, *values))

    def _is_excused(self, name: str, function: Definition, memoizer: ast.expr) -> bool:
        """For a plain read: the program may reload the file by other means."""
        parameters = (node.arg for node in ast.walk(function.node) if isinstance(node, ast.arg))
        names = {name, *map(last_name, ast.walk(memoizer))}
        is_cleared = not self._cleared.isdisjoint(names) or "cached_property" in names
        return is_cleared or any(map(_VERSION.search, parameters))

    @cached_property
    def _cleared(self) -> set[str]:
        return {name for module in self._index.modules for name in _CLEARS.findall(module.text)}


def _targets(node: ast.Assign | ast.AnnAssign) -> list[ast.expr]:
    given = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [each for target in given for each in getattr(target, "elts", [target])]


def _lasting_targets(scope: Definition) -> Iterator[tuple[str, ast.expr]]:
    """Yield what a function assigns to that outlives its call, with the name that holds it."""
    shared = {n for s in scope.statements if isinstance(s, ast.Global) for n in s.names}
    for node in (s for s in scope.statements if isinstance(s, ast.Assign | ast.AnnAssign)):
        for target in _targets(node):
            holder = target.value if isinstance(target, ast.Subscript | ast.Attribute) else None
            name = last_name(holder or target)
            is_outside = name == "cls" or (name in scope.module.top.assigned and holder)
            if name in shared or (is_outside and name not in scope.assigned):
                yield name, target


def _memoizer_in(layer: ast.expr, scope: Definition) -> object:
    function = layer.func if isinstance(layer, ast.Call) else layer
    return _MEMOIZER.fullmatch(scope.module.origin_of(function))


def _asks_if_set(test: ast.expr, names: set[str], scope: Definition) -> bool:
    """A test that also looks at a fresh value, or at a clock, may well lead to a reload."""
    used = {each.id for each in ast.walk(test) if isinstance(each, ast.Name)}
    calls = {last_name(each) for each in ast.walk(test) if isinstance(each, ast.Call)}
    is_plain = calls <= {"get", "hasattr"} and (used - names).isdisjoint(scope.assigned)
    return is_plain and not used.isdisjoint(names)
