"""Whether a function reads a file that someone may change while the program runs."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from .index import Definition, Function, Index, last_name

# Functions, by their dotted names, and methods of any object. The first argument is the path.
_READERS = re.compile(
    r"((io|codecs|gzip|bz2|lzma|tarfile|tokenize|aiofiles|PIL\.Image)\.)?open|zipfile\.ZipFile"
    r"|(pandas|polars|geopandas)\.read_(?!sql|html|gbq|clipboard)\w+|(torch|joblib|numpy|toml)\.load"
    r"|numpy\.(loadtxt|genfromtxt|fromfile)|dotenv\.(dotenv_values|load_dotenv)|runpy\.run_path"
    r"|filecache\.(read_text|read_bytes|open_file|list_dir|depends_on)|omegaconf\.OmegaConf\.load"
)
_READING_METHODS = {"load_cert_chain", "load_verify_locations", "from_service_account_file"}
_PATH_METHODS = {"open", "read_text", "read_bytes"}
_PATH_KEYWORDS = {"_env_file", "cafile"}
_CONSTRUCTORS = ("__init__", "__post_init__")

# What is fixed once the program is installed, or is no file at all.
_FIXED_NAMES = re.compile(
    r"__file__|__path__|__spec__|importlib.(resources|metadata)|pkg_resources|pkgutil|find_spec"
    r"|\.get(source)?file$|\.get_data_path$"
    r"|^(sysconfig|site|certifi)\.|^sys\.(\w*prefix|executable|path|_MEIPASS)$"
)
_FIXED_PATHS = re.compile(
    r"/(proc|sys|dev|usr/(local/)?(share|lib\w*|include))(/|$)|/\.dockerenv|/run/\.containerenv"
    r"|/etc/([\w-]*[-_](release|version)|hostname|issue|timezone|localtime|shells)$"
    r"|(.*/)?(os-release|machine-id|pyvenv\.cfg|direct_url\.json|METADATA|PKG-INFO|VERSION)$"
    r"|.*\.(h|cuh?|so)$"
)
_FIXED_OR_REMOTE = re.compile(f"https?://|{_FIXED_PATHS.pattern}")
_MAX_DEPTH = 2  # Past this, the file is hardly what the function is about.


class FileRead(NamedTuple):
    scope: Definition
    line: int
    loader: str = ""  # The name of a loader of ours, if the read is a call of one.


def is_ours(node: ast.expr, scope: Definition, name: str) -> bool:
    while isinstance(node, ast.Call):
        node = node.func
    return scope.module.origin_of(node) in (name, f"filecache.{name}")


class FileReads:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._first = cache(lambda scope, depth: next(self._reads(scope, depth), None))

    def first_in(self, function: Definition) -> FileRead | None:
        return self._first(function, 0)

    def _reads(self, scope: Definition, depth: int) -> Iterator[FileRead]:
        if scope.is_class:
            yield from self._constructor_reads(scope, depth, set())
            return
        body = (node for statement in scope.node.body for node in ast.walk(statement))
        for call in (_unthreaded(node) for node in body if isinstance(node, ast.Call)):
            if (path := _path_read_by(call, scope)) is not None:
                if not self._is_fixed(path, scope, _FIXED_OR_REMOTE):
                    yield FileRead(scope, call.lineno)
            elif _is_certain(call.func, scope):
                yield from self._callee_reads(call, scope, depth)

    def _callee_reads(self, call: ast.Call, scope: Definition, depth: int) -> Iterator[FileRead]:
        callees = self._index.resolve(call.func, scope)
        wrappers = [(callee, each) for callee in callees for each in callee.decorator_list]
        for home, wrapper in wrappers if callees else self._index.values_of(call.func, scope):
            if is_ours(wrapper, home, "cached_by_file") and not self._is_fixed(wrapper, home):
                found = [FileRead(scope, call.lineno, last_name(call))]
                break
        else:
            is_followed = depth < _MAX_DEPTH and all(k.arg != "_env_file" for k in call.keywords)
            found = [r for each in callees if is_followed and (r := self._first(each, depth + 1))]
        arguments = [*call.args, *(each.value for each in call.keywords)]
        if found and not any(self._is_fixed(each, scope) for each in arguments):
            yield from found

    def _constructor_reads(
        self, kind: Definition, depth: int, seen: set[Definition]
    ) -> Iterator[FileRead]:
        seen.add(kind)
        for name in _CONSTRUCTORS:
            if name in kind.members:
                yield from self._reads(kind.members[name], depth)
        if env_files := list(self._env_files(kind)):  # A subclass's setting replaces its base's.
            yield from (FileRead(home, v.lineno) for home, v in env_files if not _is_none(v))
            return
        for base in getattr(kind.node, "bases", ()):
            for each in self._index.resolve(base, kind):
                if each.is_class and each not in seen:
                    yield from self._constructor_reads(each, depth, seen)

    def _env_files(self, kind: Definition) -> Iterator[tuple[Definition, ast.expr]]:
        """Yield pydantic's ``env_file``, in each of the ways that it can be set."""
        if config := kind.members.get("Config"):
            yield from ((kind, each) for each in config.assigned.get("env_file", ()))
        places: list[tuple[Definition, ast.AST]] = [(kind, kind.node)]
        for value in kind.assigned.get("model_config", ()):
            places += [(kind, value), *self._index.values_of(value, kind)]
        for home, node in places:
            pairs = [(each.arg, each.value) for each in getattr(node, "keywords", ())]
            if isinstance(node, ast.Dict):
                keys = (getattr(key, "value", None) for key in node.keys)
                pairs = list(zip(keys, node.values, strict=True))
            yield from ((home, value) for key, value in pairs if key == "env_file")

    def _is_fixed(
        self, path: ast.AST, scope: Definition, texts: re.Pattern[str] = _FIXED_PATHS
    ) -> bool:
        """Tell whether anything that *path* is made from leads to the installation or the host."""
        pending = [(scope, path)]
        seen: set[object] = set()
        for home, value in pending:  # It grows.
            tails: set[ast.AST] = set()  # In ``f"{root}/dev"``, the text does not begin the path.
            for node in ast.walk(value):
                if isinstance(node, ast.JoinedStr | ast.BinOp):
                    tails.update(list(ast.iter_child_nodes(node))[1:])
                elif isinstance(node, ast.Constant):
                    if texts.match("_/" * (node in tails) + str(node.value)):
                        return True
                elif isinstance(node, ast.Name | ast.Attribute):
                    name = last_name(node)
                    if _FIXED_NAMES.search(home.module.origin_of(node) or name):
                        return True
                    if (home, name) not in seen and len(seen) < 50:
                        seen.add((home, name))
                        pending += self._index.values_of(node, home)
                        pending += [(home, each) for each in _other_values(home).get(name, ())]
        return False


@cache
def _other_values(scope: Definition) -> dict[str, list[ast.expr]]:
    """What names stand for without an assignment: defaults, and what comprehensions go through."""
    found = defaultdict(list, {name: [value] for name, value in scope.defaults.items()})
    for node in ast.walk(scope.node) if isinstance(scope.node, Function) else ():
        if isinstance(node, ast.comprehension):
            found[last_name(node.target)].append(node.iter)
    return found


def _unthreaded(call: ast.Call) -> ast.Call:
    """Take ``to_thread(read, path)`` for ``read(path)``."""
    if last_name(call) != "to_thread" or not call.args:
        return call
    return ast.copy_location(ast.Call(call.args[0], call.args[1:], call.keywords), call)


def _is_certain(function: ast.expr, scope: Definition) -> bool:
    """Leave out the methods of objects whose class we would have to guess."""
    owner = last_name(function.value) if isinstance(function, ast.Attribute) else "self"
    return (
        owner in ("self", "cls")
        or owner in scope.module.imports
        or owner in scope.module.top.members
    )


def _path_read_by(call: ast.Call, scope: Definition) -> ast.expr | None:
    function, arguments = call.func, [*call.args, *(each.value for each in call.keywords)]
    for each in call.keywords:
        if each.arg in _PATH_KEYWORDS and not _is_none(each.value):
            return each.value
    if arguments and _READERS.fullmatch(scope.module.origin_of(function)):
        path, modes = (
            arguments[0],
            call.args[1:2] if last_name(call).startswith(("open", "Zip")) else [],
        )
    elif not isinstance(function, ast.Attribute):
        return None
    elif function.attr in _PATH_METHODS and not _is_module(function.value, scope):
        path, modes = function.value, call.args[:1] if function.attr == "open" else []
        if not all(isinstance(mode, ast.Constant) for mode in modes):
            return None
    elif arguments and (
        function.attr in _READING_METHODS
        or (function.attr == "read" and "ConfigParser" in scope.text)
    ):
        path, modes = arguments[0], []
    else:
        return None
    modes += [each.value for each in call.keywords if each.arg == "mode"]
    writes = any(isinstance(m, ast.Constant) and set(str(m.value)) & set("wax") for m in modes)
    return None if writes else path


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _is_module(node: ast.expr, scope: Definition) -> bool:
    return isinstance(node, ast.Name) and node.id in scope.module.imports and node.id.islower()
