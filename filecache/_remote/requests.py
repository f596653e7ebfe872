"""Asking a server, past fsspec's caches. A *version* is text that differs if the content does."""

import errno
import os
import re
from collections.abc import Callable
from functools import partial, wraps
from hashlib import sha256
from itertools import islice
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar
from urllib.parse import unquote

from .._base.interrupts import raise_if_interruption, try_foreign
from .._files import walk
from .._graph.answer import unrecorded
from . import s3, web
from .access import Access

P = ParamSpec("P")
T = TypeVar("T")

_CODES = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    TimeoutError: errno.ETIMEDOUT,
}


class Download(NamedTuple):
    content: bytes | None  # None if there is no file, or if the server had no need to send it.
    version: str  # Of exactly that content. It is empty if there is no file.
    voucher: web.Voucher | None = None


def request(
    ask: Callable[Concatenate[Access, str, P], T],
) -> Callable[Concatenate[Access, str, P], T | None]:
    """Return None for what is not there. Else raise a plain `OSError`, which quotes no URL."""

    @wraps(ask)
    def guarded(access: Access, path: str, /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        access.fs.invalidate_cache()  # Also for a loader that goes on to read by itself.
        access.fs.dircache.clear()  # Some file systems, such as HTTP, leave that alone.
        try:  # The files that a client reads for its settings are none of the loader's.
            return unrecorded(partial(ask, access, path, *args, **kwargs))
        except Exception as error:
            raise_if_interruption(error)
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
            status = _status(error) or _status(error.__cause__)
            detail = f"{type(error).__name__}{f', HTTP {status}' if status else ''}"
        if code == errno.ENOENT or (access.is_web and status == 404):
            return None
        text = os.strerror(code) if code else "The request failed"
        raise OSError(code or errno.EIO, f"{text} ({detail})", access.name(path))

    return guarded


@request
def download(access: Access, path: str, known: Download | None = None) -> Download:
    """If the content is still that of the *known* download, a web server need not send it."""
    if access.is_s3:
        return Download(*s3.download(access.fs, path))
    if access.is_web:
        content, voucher = web.download(access.fs, access.full(path), known and known.voucher)
    else:
        content, voucher = access.fs.cat_file(path), None
    return known if content is None else Download(content, sha256(content).hexdigest(), voucher)  # type: ignore[return-value]


@request
def s3_version(access: Access, path: str) -> str:
    return str(s3.ask(access.fs, "head_object", path)["ETag"])


@request
def perform(access: Access, path: str, method: str, *content: bytes) -> bool:
    """Call a method of the file system's own."""
    limit = {"timeout": s3.patience(access.fs, sum(map(len, content)))} if access.is_s3 else {}
    return bool(getattr(access.fs, method)(path, *content, **limit))


def matches(access: Access, root: str, tree: walk.Tree) -> dict[str, str | None]:
    """Return the matching paths, each with its version if the listing tells that."""
    found, folders, budget = {}, [""], walk.MAX_ENTRIES
    is_deep = bool(re.search(r"/|\*\*", tree.pattern))
    start = re.split(r"[*?[{]|\./|//", tree.pattern)[0]
    for folder in folders:  # It grows.
        for name, version in entries(access, join(root, folder), start, is_deep, budget) or ():
            below = f"{folder}{name}"
            parts = below.rstrip("/").split("/")
            is_match, may_have_some = walk.judge_name(
                tree, [*map(unquote, parts)] if access.is_web else parts
            )
            budget -= 1
            if is_match and not name.endswith("/"):
                found[join(root, below)] = version
            elif may_have_some and name.endswith("/") and not access.is_s3:
                folders.append(below)
    return found


def entries(
    access: Access, folder: str, start: str = "", is_deep: bool = False, limit: int | None = None
) -> list[tuple[str, str | None]] | None:
    """Return names and versions, or None if there is no such folder. A folder's name ends in /.

    Only S3 heeds *start* and *is_deep*.
    """
    limit = walk.MAX_ENTRIES if limit is None else limit
    found = _entries(access, folder, start, is_deep, limit)
    if found and len(found) > limit:
        raise ValueError(
            f"listing {access.name(folder)!r} meets more than {walk.MAX_ENTRIES:,} entries: "
            "narrow the root or the pattern"
        )
    return found and [each for each in found if each[0]]  # An S3 object may mark the folder.


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


@request
def _entries(
    access: Access, folder: str, start: str, is_deep: bool, limit: int
) -> list[tuple[str, str | None]]:
    if access.is_s3:
        return list(islice(s3.entries(access.fs, folder, start, is_deep), limit + 1))
    if access.is_web:
        return [(name, None) for name in web.names(access.fs, access.full(folder))]
    return [
        (name + "/" * (info["type"] == "directory"), None)
        for info in access.fs.ls(folder, detail=True)
        for parent, _, name in [info["name"].strip("/").rpartition("/")]
        if parent == folder.strip("/")  # A file lists itself.
    ]


def _status(error: Any) -> int | None:
    """aiohttp, gcsfs, Azure's client and botocore each keep it in a place of their own."""
    places = (
        lambda: error.status,
        lambda: error.code,
        lambda: error.status_code,
        lambda: error.response["ResponseMetadata"]["HTTPStatusCode"],
    )
    return next((each for each in map(try_foreign, places) if each in range(300, 600)), None)
