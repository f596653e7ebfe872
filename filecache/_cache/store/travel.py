"""Sending a loader that no worker can import, as one from a script or a notebook, by cloudpickle.

It arrives cached, and as the same site however many tasks carry it.
"""

import logging
import os
import sys
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..._files.interrupts import raise_if_interruption
from ..._files.walk import Tree
from ..._graph.glob import Glob
from ..._graph.sources import Picker
from ..options import Options
from ..registry import register
from ..site import Site
from ..wrapper import CachedFunction
from .code import Code
from .spelling import is_importable

log = logging.getLogger("filecache")

MAX_GUESTS = 256


class Passport(NamedTuple):
    site: str
    version: str  # A worker's copy of the globals will not do once they have changed.


_passports = weakref.WeakKeyDictionary[Site, Passport]()
_left_behind = weakref.WeakKeyDictionary[Site, frozenset[str]]()
_sites = weakref.WeakValueDictionary[Passport, Site]()
_loaders = weakref.WeakValueDictionary[tuple[Passport, type], CachedFunction]()
# Those that came from elsewhere must outlast the task that brought them.
_guests: dict[tuple[str, type], CachedFunction] = {}
_is_on_trial = ContextVar("filecache.trial", default=False)


def can_go(loader: CachedFunction, cloudpickle: Mapping[str, Any]) -> bool:
    """*cloudpickle* is the globals of the copy that is asking: joblib and Ray have their own."""
    module = str(loader.__module__)
    by_value = cloudpickle.get("list_registry_pickle_by_value", set)()
    is_registered = any(f"{module}.".startswith(f"{name}.") for name in by_value)
    if module != "__main__" and not is_registered and is_importable(loader):
        return False
    return not _is_on_trial.get() and _unpicklable(loader._self_site, cloudpickle) <= {"store"}


def pack(loader: CachedFunction) -> tuple[Any, ...]:
    """In two steps, so that a loader may refer to itself."""
    site = loader._self_site
    options = _options_of(site) | dict.fromkeys(_left_behind[site])
    passport = _passport_of(site)
    _sites[passport] = site
    _loaders[passport, type(loader)] = loader
    state = (passport, loader.__wrapped__, site.loader, options, site.keys.is_method, site.caller)
    return _make_room, (passport, type(loader)), state, None, None, _arrive


def _make_room(passport: Passport, kind: type[CachedFunction]) -> CachedFunction:
    if (known := _loaders.get((passport, kind))) is not None:
        return known
    loader = _loaders.setdefault((passport, kind), kind.__new__(kind))
    _guests.pop((passport.site, kind), None)
    _guests[passport.site, kind] = loader
    for oldest in list(_guests)[:-MAX_GUESTS]:
        _guests.pop(oldest, None)
    return loader


def _arrive(loader: CachedFunction, state: tuple[Any, ...]) -> None:
    passport, wrapped, function, options, is_method, caller = state
    if (site := _sites.get(passport)) is None:
        new = Site(function, Options(**options), is_method, caller)
        if (site := _sites.setdefault(passport, new)) is new:
            _passports[site], site.is_guest = passport, True
            register(site)
    if not loader._is_ready():
        type(loader).__init__(loader, wrapped, site)


def _passport_of(site: Site) -> Passport:
    known = _passports.setdefault(site, Passport(os.urandom(16).hex(), ""))
    if site.is_guest:  # As when a scheduler passes it on.
        return known
    code = Code(site)
    cleared_ns = max(each.table.cleared_ns for each in code.sites)
    return known._replace(version=f"{code.digest} {cleared_ns}")


def _options_of(site: Site) -> dict[str, Any]:
    options = site.options
    names = (
        "always_digest",
        "key",
        "maxsize",
        "keep_last_on",
        "on_change",
        "tags",
        "kernel_events",
    )
    return {
        **{name: getattr(options, name) for name in names},
        "sources": tuple(map(_as_given, options.sources)),
        "copy": options.copy or False,
        "store": options.shelf and options.shelf.given,
    }


def _as_given(source: str | Tree | Picker) -> object:
    if isinstance(source, Picker):
        return source.home_path or source.function
    return source if isinstance(source, str) else Glob(*source[:2], exclude=source.exclude)


def _unpicklable(site: Site, cloudpickle: Mapping[str, Any]) -> frozenset[str]:
    """A loader has always been able to go, so an option that cannot must not stop it."""
    if (known := _left_behind.get(site)) is not None:
        return known
    names, reset = set(), _is_on_trial.set(True)
    try:
        for name, option in _options_of(site).items():
            try:
                sys.modules[cloudpickle["__package__"]].dumps(option)
            except Exception as error:
                raise_if_interruption(error)
                names.add(name)
    finally:
        _is_on_trial.reset(reset)
    if names:
        fate = "without it" if names == {"store"} else "uncached"
        log.warning(
            "%s: its %s cannot be pickled, so workers get it %s",
            *(site.name, " and ".join(sorted(names)), fate),
        )
    return _left_behind.setdefault(site, frozenset(names))
