"""A file system with its credentials, which stay in this object."""

import itertools
import json
import os
import selectors
import weakref
from collections import deque
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

from fsspec import asyn
from upath import UPath

from .._base.text import without_secrets

# The options that may be written down, if their values are plain.
_PUBLIC = {"anon", "client_kwargs", "endpoint_url", "region_name", "requester_pays", "use_ssl"}
_WEB = ("http", "https")
_THIS_PROCESS = os.urandom(8).hex()

_accesses = weakref.WeakValueDictionary[str, "Access"]()
# So that a saved dependency finds its call's arguments.
_recent: "deque[Access]" = deque(maxlen=64)
_serials = itertools.count(1)
_loop_at_fork: list[Any] = [None]


class Access:
    """A *path* here is one as fsspec has it, but for what `extras` holds."""

    def __init__(self, sample: UPath, options: dict[str, Any], extras: tuple[str, str]) -> None:
        self.protocol, self.options, self._sample = sample.protocol, options, sample
        self.extras = extras  # Of a URL on the web: the user with the password, and the query.
        self.is_web, self.is_s3 = self.protocol in _WEB, self.protocol in ("s3", "s3a")
        self.serial = next(_serials)
        self.token = _token(self.protocol, options, extras)
        self.is_public = not any(extras) and _is_public(options)
        # A copy or an archive in between has caches of its own, which we cannot empty.
        self.is_direct = not {"target_protocol", "fo"} & options.keys()
        self.resources = weakref.WeakValueDictionary[object, Any]()
        # By process, since a connection and its event loop do not survive a fork.
        self._file_systems: dict[int, Any] = {}

    @property
    def fs(self) -> Any:
        if (pid := os.getpid()) not in self._file_systems:  # The UPath's own may be a parent's.
            made = self._sample._fs_factory(str(self._sample), self.protocol, self.options)
            self._file_systems.setdefault(pid, made)
        return self._file_systems[pid]

    def server(self, path: str) -> object:
        """It is equal for the paths that hang together: those of a host, endpoint or bucket."""
        options = self.options | (self.options.get("client_kwargs") or {})
        return options.get("endpoint_url") or options.get("host") or self.name(path).split("/")[:3]

    def full(self, path: str) -> str:
        user, query = self.extras
        return path.replace("://", f"://{user}@" if user else "://", 1) + (query and f"?{query}")

    def upath(self, path: str) -> UPath:
        return _upath(self.full(path), self.protocol, self.options)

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
            new = cls(upath, options, extras)
            access = _accesses.setdefault(new.token, new)
        if access not in _recent.copy():
            _recent.append(access)
        return access, path


def find_again(saved: list[Any]) -> tuple[Access, str]:
    protocol, options, path = saved
    if isinstance(options, dict):
        return Access.of(_upath(path, protocol, options))[0], path
    if (access := _accesses.get(options)) is None:
        raise LookupError("a UPath with credentials that is no argument, source or global")
    return access, path


def _upath(path: str, protocol: str, options: dict[str, Any]) -> UPath:
    """In a UPath's first argument, and only there, ``::`` would chain file systems."""
    cut = path.rfind("/", 0, max(path.find("::"), 0)) + 1
    return UPath(*[path[:cut], path[cut:]] if cut else [path], protocol=protocol, **options)


def _split(protocol: str, full_path: str) -> tuple[str, tuple[str, str]]:
    if protocol not in _WEB:
        return full_path, ("", "")
    url = urlsplit(full_path)
    user, _, host = url.netloc.rpartition("@")
    return f"{url.scheme}://{host}{url.path}", (user, url.query)


def _token(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda each: f"{_THIS_PROCESS} {id(each)}")
    return sha256(text.encode()).hexdigest()


def _disown_loop() -> None:
    """A forked child shares the epoll of fsspec's event loop, which it no longer runs.

    As it exits, fsspec would take the parent's connections out of that, and they would hang.
    """
    if loop := _loop_at_fork[0]:
        loop._selector, loop._thread_id = selectors.SelectSelector(), None


def _is_public(value: object) -> bool:
    if isinstance(value, dict):
        return value.keys() <= _PUBLIC and all(map(_is_public, value.values()))
    return value is None or type(value) is bool or value == without_secrets(str(value))


if hasattr(os, "register_at_fork"):  # fsspec forgets its loop in the child before we are called.
    os.register_at_fork(
        before=lambda: _loop_at_fork.__setitem__(0, asyn.loop[0]), after_in_child=_disown_loop
    )
