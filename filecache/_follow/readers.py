"""The entry points of libraries that open files in native code, where no audit event tells."""

import os
import re
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from .._files.paths import LOCAL_PATH
from .._files.version import is_folder, try_stat
from .._files.walk import Tree
from .callers import FILE_SCHEME, stack
from .follower import Follower
from .hooks import before, hook

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_WRITER = re.compile(r"write|sink|^_?serialize", re.IGNORECASE)
_SQL_TOKEN = re.compile(r"""--.*|/\*[\s\S]*?\*/|'((?:[^']|'')*)'|"([^"]*)"|([\w.$]+|\S)""")
_BEFORE_A_FILE = ("from", "join", "attach", "database")
_FILE_FUNCTION = re.compile(r"read_\w+|\w+_scan|parquet_\w+|sniff_csv|glob")


def _paths_in(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [path for each in value for path in _paths_in(each)]
    if not isinstance(value, str | bytes | LOCAL_PATH | os.DirEntry):
        return []
    path = FILE_SCHEME.sub("", given := os.fsdecode(value))
    # Some readers decode the escapes of a URI, and some take them as they stand.
    spellings = [given] if path == given else dict.fromkeys((given, path, unquote(path)))
    return [os.path.expanduser(each) for each in spellings if not ("://" in each or "\0" in each)]


def _read(follower: Follower, path: str) -> None:
    """A reader may take a folder or a pattern for all the files in it."""
    paths = [path]
    if is_folder(path):
        paths = [*follower.list(Tree(path, "**/*", ()))]
    elif _WILDCARD.search(path) and isinstance(try_stat(path), str):
        parts = PurePath(path).parts
        root = [*takewhile(lambda part: not _WILDCARD.search(part), parts)]
        pattern = "/".join(parts[len(root) :])
        paths = [*follower.list(Tree(str(PurePath(*root)), pattern, ()))]
    follower.read(paths)


def _reads(follower: Follower, *given: object) -> None:
    for path in _paths_in(given):
        _read(follower, path)


def _writes(follower: Follower, *given: object) -> None:
    for path in _paths_in(given):
        follower.write(path, replaces=True)


def _reads_or_writes(follower: Follower, path: object) -> None:
    """For the one function through which a library passes every path."""
    inside = takewhile(lambda each: each[0].startswith(("polars.", "pyarrow.")), stack())
    is_output = any(_WRITER.search(frame.f_code.co_qualname) for _, frame in inside)
    (_writes if is_output else _reads)(follower, path)


def _opens(follower: Follower, path: object, mode: object) -> None:
    (_writes if str(mode).startswith(("w", "x")) else _reads)(follower, path)


def _connects(follower: Follower, database: object) -> None:
    for path in _paths_in(database):
        if not path.startswith((":", "md:")):
            follower.read([path, f"{path}.wal"])


def _queries(follower: Follower, query: object, parameters: object = None) -> None:
    """Most text in a query is no path, and may be a secret. So go by where it stands."""
    values = [*parameters.values()] if isinstance(parameters, dict) else parameters
    last, is_copy, is_in_reader = "", False, False
    for text, name, word in _SQL_TOKEN.findall(query) if isinstance(query, str) else ():
        given = (text.replace("''", "'") or name or word,)
        if is_in_reader and word[:1] in ("?", "$"):
            _reads(
                follower,
                [path for path in _paths_in(values) if os.path.dirname(path) or "." in path],
            )
        elif text and is_copy and last == "to":
            _writes(follower, *given)
        elif (is_in_reader and text) or (last in _BEFORE_A_FILE and (text or _exists(given[0]))):
            _reads(follower, *given)
        if word == "(" and _FILE_FUNCTION.fullmatch(last):
            is_in_reader = True
        elif word in (")", "=", ":"):  # Its options follow the paths.
            is_in_reader = False
        last = word.lower() or (last if not (text or name) else "")
        is_copy = last == "copy" or (is_copy and last != ";")


def _exists(name: str) -> bool:
    return "." in name and not isinstance(try_stat(name), str)


def _calls_a_reader(follower: Follower, name: object, parameters: object) -> None:
    _queries(follower, f"{name}(?)", parameters)


_DUCKDB_READERS = {
    **dict.fromkeys(("read_csv", "from_csv_auto", "read_json"), "path_or_buffer"),
    **dict.fromkeys(("read_parquet", "from_parquet"), "path_or_buffer"),
}
_DUCKDB_WRITERS = ("write_parquet", "to_parquet", "write_csv", "to_csv")
_DUCKDB_QUERIES = {
    **dict.fromkeys(("sql", "query", "from_query"), "query _ params"),
    **dict.fromkeys(("execute", "executemany"), "query parameters"),
}
# For each function: what it does, and the names of its first parameters. A "_" is passed over.
ENTRY_POINTS: dict[str, tuple[Callable[..., None], str]] = {
    "pyarrow.util:_stringify_path": (_reads_or_writes, "path"),
    "pyarrow.lib:memory_map": (_opens, "path mode"),
    "pyarrow.lib:OSFile": (_opens, "path mode"),
    "pyarrow.csv:write_csv": (_writes, "_ output_file"),
    "polars._utils.various:normalize_filepath": (_reads_or_writes, "path"),
    "duckdb:connect": (_connects, "database"),
    **{f"duckdb:{name}": (_reads, rest) for name, rest in _DUCKDB_READERS.items()},
    **{f"duckdb:{name}": (_queries, rest) for name, rest in _DUCKDB_QUERIES.items()},
    **{f"duckdb:DuckDBPyConnection.{n}": (_reads, f"_ {r}") for n, r in _DUCKDB_READERS.items()},
    **{f"duckdb:DuckDBPyConnection.{n}": (_queries, f"_ {r}") for n, r in _DUCKDB_QUERIES.items()},
    "duckdb:table_function": (_calls_a_reader, "name parameters"),
    "duckdb:DuckDBPyConnection.table_function": (_calls_a_reader, "_ name parameters"),
    **{f"duckdb:DuckDBPyRelation.{name}": (_writes, "_ file_name") for name in _DUCKDB_WRITERS},
    "polars.sql.context:SQLContext.execute": (_queries, "_ query"),
    "safetensors.numpy:save_file": (_writes, "_ filename"),
    "safetensors.torch:save_file": (_writes, "_ filename"),
    "lxml.etree:ElementTree": (_reads, "_ file"),
    "lxml.etree:parse": (_reads, "source"),
    "lxml.etree:iterparse": (_reads, "source"),
    "lxml.etree:DTD": (_reads, "file"),
    "lxml.objectify:parse": (_reads, "f"),
    "h5py:File.__init__": (_opens, "_ name mode"),
    "ssl:SSLContext.load_cert_chain": (_reads, "_ certfile keyfile"),
    "ssl:SSLContext.load_verify_locations": (_reads, "_ cafile capath"),
    "safetensors:safe_open": (_reads, "filename"),
}


def install() -> None:
    for target, (handler, names) in ENTRY_POINTS.items():
        hook(target, before(partial(_tell, handler, names.split())))


def _tell(handler: Any, names: list[str], follower: Follower, args: Any, kwargs: Any) -> None:
    given = dict(zip(names, args, strict=False)) | kwargs
    handler(follower, *(given.get(name) for name in names if name != "_"))
