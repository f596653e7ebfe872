"""Asking a server, past fsspec's caches. A *version* is text that differs if the content does."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from functools import wraps
from hashlib import sha256
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import unquote

from fsspec.asyn import sync

from .._base.interrupts import raise_if_interruption, try_foreign
from .._files import walk
from .._files.walk import Tree, judge_name
from .access import Access

P = ParamSpec("P")
T = TypeVar("T")
Request = Callable[Concatenate[Access, str, P], T]

_CODES = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


def request(ask: Request[P, T]) -> Request[P, T]:
    """Raise a plain `OSError`, since a client's own error may quote a signed URL."""

    @wraps(ask)
    def guarded(access: Access, path: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        access.fs.invalidate_cache()  # Also for a loader that goes on to read by itself.
        try:
            return ask(access, path, *args, **kwargs)
        except Exception as error:
            raise_if_interruption(error)
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
            status = getattr(error, "status", None)
            detail = f"{type(error).__name__}{f' {status}' if type(status) is int else ''}"
        text = os.strerror(code) if code else f"The request failed ({detail})"
        raise OSError(code or errno.EIO, text, access.name(path))

    return guarded


def is_s3(access: Access) -> bool:
    """Its ETags are made from content, so they can be trusted at once."""
    return access.protocol in ("s3", "s3a")


@request
def download(access: Access, path: str) -> tuple[bytes, str]:
    """Return the content, and the version of exactly that."""
    if not is_s3(access):
        content = access.fs.cat_file(access.full(path))
        return content, sha256(content).hexdigest()
    answer = _call_s3(access, "get_object", path)
    try:
        return sync(access.fs.loop, answer["Body"].read), answer["ETag"]
    finally:
        access.fs.loop.call_soon_threadsafe(answer["Body"].close)


@request
def s3_version(access: Access, path: str) -> str:
    return str(_call_s3(access, "head_object", path)["ETag"])


@request
def is_folder(access: Access, path: str) -> bool:
    return bool(access.fs.isdir(access.full(path)))


def web_tag(access: Access, path: str) -> tuple[object, ...] | None:
    """A strong ETag, which may still be made from a coarse time. None if there is no answer."""
    if not access.is_web:
        return None
    info = try_foreign(access.fs.info, access.full(path)) or {}
    is_strong = not info.get("ETag", "W/").startswith("W/")
    return (info["ETag"], info["size"], info.get("Last-Modified")) if is_strong else None


def matches(access: Access, root: str, tree: Tree) -> dict[str, str | None]:
    """Return the matching paths, each with its version if the listing tells that."""
    found, folders, budget = {}, [""], walk.MAX_ENTRIES
    is_deep = is_s3(access) and bool(re.search(r"/|\*\*", tree.pattern))
    start = re.split(r"[*?[]|\./|//", tree.pattern)[0] if is_s3(access) else ""
    for folder in folders:  # It grows.
        for name, version in entries(access, join(root, folder), start, is_deep, budget) or ():
            below = f"{folder}{name}"
            parts = below.rstrip("/").split("/")
            is_match, may_have_some = judge_name(
                tree, [*map(unquote, parts)] if access.is_web else parts
            )
            budget -= 1
            if is_match and not name.endswith("/"):
                found[join(root, below)] = version
            elif may_have_some and name.endswith("/") and not is_s3(access):
                folders.append(below)
    return found


def entries(
    access: Access, folder: str, start: str = "", is_deep: bool = False, limit: int | None = None
) -> list[tuple[str, str | None]] | None:
    """Return names and versions, or None if there is no such folder. A folder's name ends in /."""
    limit = walk.MAX_ENTRIES if limit is None else limit
    try:
        found = _entries(access, folder, start, is_deep, limit)
    except FileNotFoundError as error:
        raise_if_interruption(error)
        return None
    if len(found) > limit:
        raise ValueError(
            f"listing {access.name(folder)!r} meets more than {walk.MAX_ENTRIES:,} entries: "
            "narrow the root or the pattern"
        )
    return [each for each in found if each[0]]  # S3 may have an object that marks the folder.


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


@request
def _entries(
    access: Access, folder: str, start: str, is_deep: bool, limit: int
) -> list[tuple[str, str | None]]:
    if is_s3(access):
        found = list(_list_s3(access, folder, start, is_deep, limit))
        if not found and folder.strip("/").partition("/")[2]:  # There are no empty folders.
            raise FileNotFoundError
        return found
    names: dict[str, None] = {}
    for info in access.fs.ls(access.full(folder), detail=True):
        path = access.bare(info["name"]).rstrip("/")
        if path.lstrip("/").rpartition("/")[0] == folder.strip("/"):  # A web page has other links.
            names[path.rpartition("/")[2] + "/" * (info["type"] == "directory")] = None
    return list(names.items())


def _list_s3(
    access: Access, folder: str, start: str, is_deep: bool, limit: int
) -> Iterator[tuple[str, str | None]]:
    bucket, _, prefix = join(folder, "").partition("/")
    query = {"Bucket": bucket, "Prefix": prefix + start, "Delimiter": "" if is_deep else "/"}
    while limit >= 0:
        page = access.fs.call_s3("list_objects_v2", **query, **access.fs.req_kw)
        files, folders = page.get("Contents", []), page.get("CommonPrefixes", [])
        yield from ((each["Key"].removeprefix(prefix), each["ETag"]) for each in files)
        yield from ((each["Prefix"].removeprefix(prefix), None) for each in folders)
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]
        limit -= len(files) + len(folders)


def _call_s3(access: Access, method: str, path: str) -> Any:
    bucket, key, version = access.fs.split_path(path)
    pinned = {"VersionId": version} if version else {}
    return access.fs.call_s3(method, Bucket=bucket, Key=key, **pinned, **access.fs.req_kw)
