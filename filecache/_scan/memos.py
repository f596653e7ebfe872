"""``never-invalidated``: a memo, which keeps results for good, on a function that reads a file."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from .file_reads import FileRead, FileReads, is_ours
from .index import Definition, Function, Index, Module, last_name

CLUE = re.compile(
    r"lru_cache|functools(\.cache\b| as )|functools import[^@]{,200}\bcache\b"
    r"|cachetools|asyncache|streamlit"
)
_MEMOIZER = re.compile(
    r"(functools\.)?lru_cache|functools\.cache|async_lru\.alru_cache"
    r"|(cachetools|asyncache)\.cached(method)?|cachetools\.func\.(lru|lfu|mru|rr|fifo)_cache"
    r"|streamlit\.(cache(_data|_resource)?|experimental_(memo|singleton))"
)
_EXPIRING = re.compile(r"TTL|TLRU|Expiring")
_CLEARS = re.compile(r"\b(\w+)(?:\.cache)?\.(?:cache_clear|cache_invalidate|clear|pop)\b")
_VERSION_PARAMETER = re.compile(
    r"mtime|modified|stamp|signature|fingerprint|digest|revision|hash(?![a-z])"
)
# A function or a module so named asks about the host or the installation, whatever its path is.
_FIXED_SUBJECT = re.compile(
    r"(^|[_.])(version|supports|supported|cgroups?|cuda|rocm|nvidia|jit"
    r"|tokenizers?|vocab|grammar)([_.]|$)"
)


class Memo(NamedTuple):
    function: Definition
    memoizer: ast.expr
    read: FileRead | None  # None if it is stacked with our decorator.


class Memos:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._reads = FileReads(index)
        self._cleared_by = cache(_cleared_by)

    def in_scope(self, scope: Definition) -> list[Memo]:
        """Return those that are defined in *scope*, or that *scope* is."""
        found = []
        for name, function, layers in self._wrapped(scope):
            for memoizer in (each for each in layers if self._keeps_for_good(each, scope)):
                if any(is_ours(layer, scope, "cached_by_file") for layer in layers):
                    found.append(Memo(function, memoizer, None))
                elif (
                    not _takes_a_version(function)
                    and not _FIXED_SUBJECT.search(_subject_of(function))
                    and (read := self._reads.first_in(function))
                    and not self._is_cleared(name, function, memoizer)
                ):
                    found.append(Memo(function, memoizer, read))
        return found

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
                if any(_is_memoizer(layer, scope) for layer in layers):
                    for each in self._index.resolve(value, scope):
                        if each.module is scope.module:
                            ours = (d for d in each.decorator_list if not _is_memoizer(d, scope))
                            yield name, each, [*layers, *ours]

    def _keeps_for_good(self, layer: ast.expr, scope: Definition) -> bool:
        if not _is_memoizer(layer, scope):
            return False
        for value in self._settings_of(layer, scope):
            for call in (node for node in ast.walk(value) if isinstance(node, ast.Call)):
                named = {each.arg: each.value for each in call.keywords}
                size = named.get("maxsize", call.args[0] if call.args else None)
                sizes = [size, *(v for _, v in self._index.values_of(size, scope))] if size else []
                if (
                    _EXPIRING.search(last_name(call))
                    or any(getattr(each, "value", None) == 0 for each in sizes)
                    or getattr(named.get("ttl", ast.Constant(None)), "value", 1) is not None
                ):
                    return False
        return True

    def _settings_of(self, memoizer: ast.expr, scope: Definition) -> Iterator[ast.expr]:
        """Yield it, and what a name in it stands for, as ``CACHE`` does in ``cached(CACHE)``."""
        yield memoizer
        for name in _names_given_to(memoizer):
            yield from (value for _, value in self._index.values_of(name, scope))

    def _is_cleared(self, name: str, function: Definition, memoizer: ast.expr) -> bool:
        home = function.module
        origin = home.origin_of(memoizer.func if isinstance(memoizer, ast.Call) else memoizer)
        wanted = {(name, "cache_clear")} | {
            (last_name(n), "clear") for n in _names_given_to(memoizer)
        }
        if origin.startswith("streamlit."):
            wanted |= {(name, "clear"), (origin.rpartition(".")[2], "clear")}
        for last, method in wanted:
            for module in self._clearers.get(last, ()):
                for owner in self._cleared_by(module).get((last, method), ()):
                    is_near = module is home or function.is_method or owner == "streamlit"
                    if is_near or (owner and home.is_named(owner)):
                        return True
        return False

    @cached_property
    def _clearers(self) -> dict[str, list[Module]]:
        """The modules that may clear something of each name, going by their text."""
        found = defaultdict(list)
        for module in self._index.modules:
            names = set(_CLEARS.findall(module.text))
            if "cache_clear" in module.text:  # Perhaps under an alias, or in a loop.
                names |= {name for name, _ in self._cleared_by(module)}
            for name in names:
                found[name].append(module)
        return found


def _cleared_by(module: Module) -> dict[tuple[str, str], set[str]]:
    """By a cleared thing's name, and whether it is a memo or a mapping: where it comes from."""
    found = defaultdict(set)
    for node in ast.walk(module.top.node):
        things, method = [], "cache_clear"
        match node:
            case ast.Attribute(value=thing, attr="cache_clear" | "cache_invalidate"):
                things = [thing]
            case ast.Attribute(
                value=ast.Attribute(value=thing, attr="cache"), attr="clear" | "pop"
            ):
                things = [thing]
                found["cache", "clear"].add("")
            case ast.Attribute(value=thing, attr="clear" | "pop"):
                things, method = [thing], "clear"
            case ast.For(iter=ast.Tuple(elts=items) | ast.List(elts=items)):
                if any(last_name(each) == "cache_clear" for each in ast.walk(node)):
                    things = items
        for thing in things:
            owner, _, name = (module.origin_of(thing) or last_name(thing)).rpartition(".")
            found[name, method].add(owner)
    return found


def _is_memoizer(layer: ast.expr, scope: Definition) -> bool:
    function = layer.func if isinstance(layer, ast.Call) else layer
    return _MEMOIZER.fullmatch(scope.module.origin_of(function)) is not None


def _names_given_to(memoizer: ast.expr) -> Iterator[ast.expr]:
    """Yield the cache that it is given, also as ``lambda self: self.cache``."""
    if isinstance(memoizer, ast.Call):
        for each in [*memoizer.args[:1], *(k.value for k in memoizer.keywords if k.arg == "cache")]:
            each = each.body if isinstance(each, ast.Lambda) else each
            if isinstance(each, ast.Name | ast.Attribute):
                yield each


def _subject_of(function: Definition) -> str:
    return f"{function.module.dotted.rpartition('.')[2]}.{function.name}"


def _takes_a_version(function: Definition) -> bool:
    names = " ".join(node.arg for node in ast.walk(function.node) if isinstance(node, ast.arg))
    has_ours = "version" in names and "file_cache_version" in function.module.text
    return has_ours or _VERSION_PARAMETER.search(names) is not None
