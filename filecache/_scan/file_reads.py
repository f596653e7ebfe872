"""Whether a function reads a file that someone may change while the program runs."""

import ast
import re
from collections.abc import Iterator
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
    r"|/etc/([\w-]*[-_](release|version)|machine-id|hostname|issue|timezone|localtime|shells)$"
    r"|.*\.(h|cuh?|so)$|https?://|/var/lib/dbus/machine-id|(.*/)?(pyvenv\.cfg|direct_url\.json|METADATA|PKG-INFO|VERSION)$"
)
_MAX_DEPTH = 2  # Past this, the file is hardly what the function is about.


class FileRead(NamedTuple):
    scope: Definition
    line: int
    loader: str = ""  # The name of a loader of ours, if the read is a call of one.


def first_read(index: Index, function: Definition) -> FileRead | None:
    return next(_reads(index, function, set(), 0), None)


def is_ours(node: ast.expr, scope: Definition, name: str) -> bool:
    while isinstance(node, ast.Call):
        node = node.func
    return scope.module.origin_of(node) in (name, f"filecache.{name}")


def _reads(
    index: Index, scope: Definition, seen: set[Definition], depth: int
) -> Iterator[FileRead]:
    seen.add(scope)
    body = (node for statement in scope.node.body for node in ast.walk(statement))
    for call in (node for node in body if isinstance(node, ast.Call)):
        arguments = [*call.args, *(each.value for each in call.keywords)]
        if (path := _path_read_by(call, scope)) is not None:
            if not _is_fixed(index, path, scope, set()):
                yield FileRead(scope, call.lineno)
        elif _is_certain(call.func, scope):
            callees = [each for each in index.resolve(call.func, scope) if each not in seen]
            is_loader = _is_loader(index, call.func, callees, scope)
            if not (callees or is_loader) or any(
                _is_fixed(index, a, scope, set()) for a in arguments
            ):
                continue
            if is_loader:
                yield FileRead(scope, call.lineno, last_name(call))
            for callee in callees if depth < _MAX_DEPTH else ():
                if not callee.is_class:
                    yield from _reads(index, callee, seen, depth + 1)
                elif not any(each.arg == "_env_file" for each in call.keywords):
                    yield from _constructor_reads(index, callee, seen, depth + 1)


def _constructor_reads(
    index: Index, kind: Definition, seen: set[Definition], depth: int
) -> Iterator[FileRead]:
    assert isinstance(kind.node, ast.ClassDef)
    seen.add(kind)
    for name in _CONSTRUCTORS:
        if name in kind.members:
            yield from _reads(index, kind.members[name], seen, depth)
    if env_files := list(_env_files(kind)):  # A subclass's setting replaces its base's.
        yield from (FileRead(kind, each.lineno) for each in env_files if not _is_none(each))
        return
    for base in kind.node.bases:
        for each in index.resolve(base, kind):
            if each.is_class and each not in seen:
                yield from _constructor_reads(index, each, seen, depth)


def _env_files(kind: Definition) -> Iterator[ast.expr]:
    """Yield pydantic's ``env_file``, in each of the ways that it can be set."""
    if config := kind.members.get("Config"):
        yield from config.assigned.get("env_file", ())
    for node in [kind.node, *kind.assigned.get("model_config", ())]:
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            yield from (value for key, value in pairs if getattr(key, "value", "") == "env_file")
        yield from (each.value for each in getattr(node, "keywords", ()) if each.arg == "env_file")


def _is_loader(index: Index, name: ast.expr, callees: list[Definition], scope: Definition) -> bool:
    wrappers = [(home, value) for home, value in index.values_of(name, scope) if not callees]
    for callee in callees:
        if isinstance(callee.node, Function):
            wrappers += [(callee, each) for each in callee.node.decorator_list]
    return any(
        is_ours(each, home, "cached_by_file") and not _is_fixed(index, each, home, set())
        for home, each in wrappers
    )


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


def _is_fixed(index: Index, path: ast.AST, scope: Definition, seen: set[object]) -> bool:
    """Tell whether anything that *path* is made from leads to the installation or the host."""
    for node in ast.walk(path):
        if isinstance(node, ast.Constant) and _FIXED_PATHS.match(str(node.value)):
            return True
        if isinstance(node, ast.Name | ast.Attribute):
            if _FIXED_NAMES.search(scope.module.origin_of(node) or last_name(node)):
                return True
            if (scope, last_name(node)) not in seen and len(seen) < 50:
                seen.add((scope, last_name(node)))
                for home, value in index.values_of(node, scope):
                    if _is_fixed(index, value, home, seen):
                        return True
    return False
