"""Whether a function calls a loader of ours, or reads a file that someone may change."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from .index import Definition, Index, last_name

# Functions by their dotted names, whose first argument is the path, and methods of a path.
_READERS = re.compile(
    r"((io|codecs|gzip|bz2|lzma|tarfile|aiofiles)\.)?open|(torch|joblib|numpy|toml)\.load"
    r"|(pandas|polars)\.read_(?!sql|html|gbq|clipboard)\w+|dotenv\.(dotenv_values|load_dotenv)"
    r"|filecache\.(read_text|read_bytes|open_file|list_dir|depends_on)"
)
_PATH_METHODS = ("open", "read_text", "read_bytes")
# What is fixed once the program is installed, or is a fact of the host.
_FIXED = re.compile(
    r"__file__|__path__|importlib|pkg_resources|pkgutil|certifi|sys\.\w*prefix|os-release"
    r"|(?<!})/(proc|sys|dev|usr)\b"
)
_MAX_DEPTH = 2  # Past this many helpers, the file is hardly what the function is about.


class FileRead(NamedTuple):
    scope: Definition
    line: int
    loader: str = ""  # The name of a loader of ours, if the read is a call of one.


def is_ours(node: ast.expr, scope: Definition) -> bool:
    while isinstance(node, ast.Call):
        node = node.func
    return scope.module.origin_of(node) in ("cached_by_file", "filecache.cached_by_file")


class FileReads:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.in_function = cache(self._in_function)

    def best_in(self, nodes: list[ast.AST], scope: Definition, depth: int = 0) -> FileRead | None:
        """Return the first call of a loader, or else the first read."""
        calls = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call))
        found = (read for call in calls for read in self._reads(call, scope, depth))
        return max(found, key=lambda read: bool(read.loader), default=None)

    def _in_function(self, scope: Definition, depth: int = 0) -> FileRead | None:
        scope = scope.members.get("__init__", scope) if scope.is_class else scope
        return None if scope.is_class else self.best_in([*scope.node.body], scope, depth)

    def _reads(self, call: ast.Call, scope: Definition, depth: int) -> Iterator[FileRead]:
        if (path := _path_read_by(call, scope)) is not None:
            yield from () if self._is_fixed(path, scope) else [FileRead(scope, call.lineno)]
        elif _is_certain(call.func, scope):
            callees = self._index.resolve(call.func, scope)
            wrappers = [(callee, each) for callee in callees for each in callee.decorator_list]
            wrappers = wrappers if callees else self._index.values_of(call.func, scope)
            if any(is_ours(wrapper, home) for home, wrapper in wrappers):
                yield FileRead(scope, call.lineno, last_name(call))
            elif depth < _MAX_DEPTH:
                for read in filter(None, (self.in_function(each, depth + 1) for each in callees)):
                    if read.loader or not any(self._is_fixed(each, scope) for each in call.args):
                        yield read

    def _is_fixed(self, path: ast.expr, scope: Definition) -> bool:
        names = (node for node in ast.walk(path) if isinstance(node, ast.Name))
        values = [(scope, path), *(v for name in names for v in self._index.values_of(name, scope))]
        return any(_FIXED.search(home.module.text_of(value)) for home, value in values)


def _is_certain(function: ast.expr, scope: Definition) -> bool:
    """Leave out the methods of objects whose class we would have to guess."""
    owner = last_name(function.value) if isinstance(function, ast.Attribute) else "self"
    return owner in ("self", "cls", *scope.module.imports) or owner in scope.module.top.members


def _path_read_by(call: ast.Call, scope: Definition) -> ast.expr | None:
    function = call.func
    if call.args and _READERS.fullmatch(scope.module.origin_of(function)):
        path, modes = call.args[0], call.args[1:2] if last_name(call) == "open" else []
    elif isinstance(function, ast.Attribute) and function.attr in _PATH_METHODS:
        path, modes = function.value, call.args[:1] if function.attr == "open" else []
        if last_name(path) in scope.module.imports and last_name(path).islower():  # A module.
            return None
    else:
        return None
    modes += [each.value for each in call.keywords if each.arg == "mode"]
    writes = any(isinstance(m, ast.Constant) and set(str(m.value)) & set("wax") for m in modes)
    return None if writes else path
