"""``never-invalidated``: ``lru_cache`` or ``cache`` on a function that reads a file."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import names
from .index import Definition, Function, Index, last_name

CLUE = re.compile(r"lru_cache|functools(\.cache\b| as )|functools import[^@]{,200}\bcache\b")

_MEMOIZERS = {f"functools.{name}" for name in names.MEMOIZERS} | {"lru_cache"}
_PATH_METHODS = {"open", "read_text", "read_bytes"}
_READERS = re.compile(
    r"((io|codecs|gzip|bz2|lzma|tarfile|tokenize|PIL\.Image)\.)?open|zipfile\.ZipFile"
    r"|(pandas|polars|geopandas)\.read_(?!sql|html|gbq|clipboard)\w+|(torch|joblib|numpy|toml)\.load"
    r"|numpy\.(loadtxt|genfromtxt|fromfile)|dotenv\.(dotenv_values|load_dotenv)|runpy\.run_path"
)
_OWN_DATA = re.compile(
    r"__file__|__path__|__spec__|importlib.resources|pkg_resources|pkgutil|\.getfile$"
)
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_VERSION_PARAMETER = re.compile(r"mtime|modified|stamp|signature|fingerprint|digest|hash(?![a-z])")
_MAX_DEPTH = 2  # Past this, the file is hardly what the function is about.


class Memoized(NamedTuple):
    function: Definition
    memoizer: ast.expr
    reader: Definition
    line: int  # Of the read.


def memoized_readers(index: Index, scope: Definition) -> list[Memoized]:
    """Return those that are defined in *scope*, or that *scope* is."""
    found = []
    for function, memoizer in _memoized(index, scope):
        parameters = (node.arg for node in ast.walk(function.node) if isinstance(node, ast.arg))
        is_versioned = any(map(_VERSION_PARAMETER.search, parameters))
        if not is_versioned and (read := next(_reads(index, function, set(), 0), None)):
            found.append(Memoized(function, memoizer, *read))
    return found


def _memoized(index: Index, scope: Definition) -> Iterator[tuple[Definition, ast.expr]]:
    def is_memoizer(node: ast.expr) -> bool:
        return (
            scope.module.origin_of(node.func if isinstance(node, ast.Call) else node) in _MEMOIZERS
        )

    if isinstance(scope.node, Function):
        if not (scope.decorators or "cache" in scope.text):
            return
        yield from ((scope, each) for each in scope.node.decorator_list if is_memoizer(each))
        for child in scope.children:
            yield from _memoized(index, child)
    for statement in scope.statements:
        call = getattr(statement, "value", None)  # As in ``load = lru_cache(8)(read)``.
        if isinstance(call, ast.Call) and call.args and is_memoizer(call.func):
            found = index.resolve(call.args[0], scope)
            yield from ((f, call) for f in found if f.module is scope.module and not f.is_class)


def _reads(
    index: Index, function: Definition, seen: set[Definition], depth: int
) -> Iterator[tuple[Definition, int]]:
    seen.add(function)
    body = (node for statement in function.node.body for node in ast.walk(statement))
    for call in (node for node in body if isinstance(node, ast.Call)):
        if (path := _path_read_by(call, function)) is not None:
            if not _is_own_data(index, path, function, set()):
                yield function, call.lineno
        elif depth < _MAX_DEPTH and _is_certain(call.func, function):
            for helper in index.resolve(call.func, function):
                arguments = (*call.args, *(each.value for each in call.keywords))
                if helper in seen or helper.is_class:
                    continue
                if not any(_is_own_data(index, each, function, set()) for each in arguments):
                    yield from _reads(index, helper, seen, depth + 1)


def _is_certain(function: ast.expr, scope: Definition) -> bool:
    """Leave out the methods of objects whose class we would have to guess."""
    owner = last_name(function.value) if isinstance(function, ast.Attribute) else "self"
    return owner in ("self", "cls") or owner in scope.module.imports


def _path_read_by(call: ast.Call, scope: Definition) -> ast.expr | None:
    function, arguments = call.func, [*call.args, *(each.value for each in call.keywords)]
    origin = scope.module.origin_of(function)
    if arguments and _READERS.fullmatch(origin):
        path, modes = arguments[0], call.args[1:2]
    elif not isinstance(function, ast.Attribute):
        return None
    elif function.attr in _PATH_METHODS and not _is_module(function.value, scope):
        path, modes = function.value, call.args[:1] if function.attr == "open" else []
        if not all(isinstance(mode, ast.Constant) for mode in modes):
            return None
    elif function.attr == "read" and arguments and "ConfigParser" in scope.text:
        path, modes = arguments[0], []
    else:
        return None
    modes += [each.value for each in call.keywords if each.arg == "mode"]
    writes = any(isinstance(m, ast.Constant) and set(str(m.value)) & set("wax") for m in modes)
    return None if writes else path


def _is_module(node: ast.expr, scope: Definition) -> bool:
    return isinstance(node, ast.Name) and node.id in scope.module.imports and node.id.islower()


def _is_own_data(index: Index, path: ast.AST, scope: Definition, seen: set[object]) -> bool:
    """Tell whether anything that *path* is made from leads to the package's own folder."""
    for node in ast.walk(path):
        if isinstance(node, ast.Constant) and str(node.value).startswith(_NOT_FILES):
            return True
        if isinstance(node, ast.Name | ast.Attribute):
            if _OWN_DATA.search(scope.module.origin_of(node) or last_name(node)):
                return True
            if (scope, last_name(node)) not in seen and len(seen) < 50:
                seen.add((scope, last_name(node)))
                for home, value in index.values_of(node, scope):
                    if _is_own_data(index, value, home, seen):
                        return True
    return False
