"""A file system with its credentials, which stay in this object."""

import itertools
import json
import os
import weakref
from collections import deque
from functools import cached_property
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from upath import UPath

from .._graph.external import without_secrets

# The options that may be written down, if their values are plain.
_PUBLIC = {"anon", "client_kwargs", "endpoint_url", "region_name", "requester_pays", "use_ssl"}
_WEB = ("http", "https")
_THIS_PROCESS = os.urandom(8).hex()

_accesses = weakref.WeakValueDictionary[str, "Access"]()
_recent: "deque[Access]" = deque(maxlen=64)  # So that a saved edge finds its call's arguments.
_serials = itertools.count(1)


class Access:
    """A *path* here is one as fsspec has it, but for what `extras` holds."""

    def __init__(self, protocol: str, options: dict[str, Any], extras: tuple[str, str]) -> None:
        self.protocol, self.options = protocol, options
        self.extras = extras  # Of a URL on the web: the user with the password, and the query.
        self.is_web = protocol in _WEB
        self.serial = next(_serials)
        self.token = _token(protocol, options, extras)
        self.is_public = not any(extras) and _is_public(options)
        # A copy or an archive in between has caches of its own, which we cannot empty.
        self.is_direct = not {"target_protocol", "fo"} & options.keys()
        self.subjects = weakref.WeakValueDictionary[object, Any]()

    @cached_property
    def fs(self) -> Any:
        return self._sample.fs

    def full(self, path: str) -> str:
        user, query = self.extras
        return path.replace("://", f"://{user}@" if user else "://", 1) + (query and f"?{query}")

    def bare(self, full_path: str) -> str:
        return _split(self.protocol, full_path)[0]

    def upath(self, path: str) -> UPath:
        return UPath(self.full(path), protocol=self.protocol, **self.options)

    def name(self, path: str) -> str:
        if self.is_web:
            return path
        path = without_secrets(path) if "://" in path else path  # As after ``simplecache::``.
        return f"{self.protocol}://{path.removeprefix('/')}"

    def saved(self, path: str) -> list[Any]:
        """What another process needs to find this again. It holds no credential."""
        return [self.protocol, self.options if self.is_public else self.token, path]

    @classmethod
    def of(cls, upath: UPath) -> "tuple[Access, str]":
        path, extras = _split(upath.protocol, upath.path)
        options = dict(upath.storage_options)
        if (access := _accesses.get(_token(upath.protocol, options, extras))) is None:
            new = cls(upath.protocol, options, extras)
            new._sample = upath
            access = _accesses.setdefault(new.token, new)
        if access not in _recent.copy():
            _recent.append(access)
        return access, path

    _sample: UPath


def find_again(saved: list[Any]) -> tuple[Access, str]:
    protocol, options, path = saved
    if isinstance(options, dict):
        return Access.of(UPath(path, protocol=protocol, **options))[0], path
    if (access := _accesses.get(options)) is None:
        raise LookupError("a UPath with credentials that is no argument, source or global")
    return access, path


def _split(protocol: str, full_path: str) -> tuple[str, tuple[str, str]]:
    if protocol not in _WEB:
        return full_path, ("", "")
    url = urlsplit(full_path)
    user, _, host = url.netloc.rpartition("@")
    return f"{url.scheme}://{host}{url.path}", (user, url.query)


def _token(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda each: f"{_THIS_PROCESS} {id(each)}")
    return sha256(text.encode()).hexdigest()


def _is_public(value: object) -> bool:
    if isinstance(value, dict):
        return value.keys() <= _PUBLIC and all(map(_is_public, value.values()))
    return value is None or type(value) is bool or value == without_secrets(str(value))
