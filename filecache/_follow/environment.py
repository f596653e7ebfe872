"""Hooks on `os.environ`, through which `getenv`, `expandvars` and `expanduser` go too."""

import os
from typing import Any

from .follower import Follower
from .hooks import Function, before, hook, in_loads
from .selectors import ENVIRONMENT


def install() -> None:
    hook("os:_Environ.__getitem__", before(_read))
    for name in ("__iter__", "__len__"):
        hook(f"os:_Environ.{name}", before(lambda follower, *_: follower.use_setting(ENVIRONMENT)))
    for name in ("__setitem__", "__delitem__"):
        hook(f"os:_Environ.{name}", in_loads(_write))


def _read(follower: Follower, args: Any, kwargs: Any) -> None:
    if name := _name_in(args):
        follower.use_setting(name)


def _write(follower: Follower, real: Function, args: Any, kwargs: Any) -> None:
    real(*args, **kwargs)
    follower.change_setting(_name_in(args))


def _name_in(args: Any) -> str:
    name = os.fsdecode(args[1]) if args[1:] and isinstance(args[1], str | bytes) else ""
    return "" if name.startswith("=") else name
