"""Sending a loader that no worker can import, as one from a script or a notebook, by cloudpickle.

It arrives cached, and as the same site however many tasks carry it.
"""

import logging
import os
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from hashlib import sha256
from typing import Any, NamedTuple

from .._base.interrupts import try_foreign
from .._base.names import is_importable
from .._cache.registry import register
from .._cache.site import Site
from .._graph.sources import as_given
from .options import site_maker

log = logging.getLogger("filecache")

MAX_KEPT = 256
Wrapper = Any  # A `CachedFunction`, which imports this module.


class LoaderId(NamedTuple):
    site: str
    version: str  # Of all that goes with it: a worker's copy of changed globals will not do.


_serials = weakref.WeakKeyDictionary[Site, str]()
_received = weakref.WeakKeyDictionary[Site, LoaderId]()  # They came from another process.
_warned = weakref.WeakSet[Site]()
_sites = weakref.WeakValueDictionary[LoaderId, Site]()
_loaders = weakref.WeakValueDictionary[tuple[LoaderId, type], Wrapper]()
# Those that came from elsewhere must outlast the task that brought them.
_kept: dict[tuple[str, type], Wrapper] = {}
_is_on_trial = ContextVar("filecache.trial", default=False)


def reduce(loader: Wrapper, cloudpickle: Any) -> tuple[Any, ...] | None:
    """Return how to rebuild it, or None if it is to go by name or as a plain function."""
    site, module = loader._self_site, str(loader.__module__)
    by_value: set[str] = getattr(cloudpickle, "list_registry_pickle_by_value", set)()
    is_registered = any(f"{module}.".startswith(f"{name}.") for name in by_value)
    if module != "__main__" and not (is_registered or site in _received) and is_importable(loader):
        return None
    options = _options_of(site)
    if _is_on_trial.get():
        options |= {"store": None, "on_change": None}
        parts = [_serial_of(site), site.table.cleared_ns, loader.__wrapped__, options]
        return list, (), None, iter(parts)
    if (loader_id := _received.get(site)) is None:  # Else it goes on as it came, as by a scheduler.
        # A loader has always been able to go, so an option that cannot must not stop it.
        if (pickled := _try(cloudpickle.dumps, (loader, options["on_change"]))) is None:
            _warn(site, "it cannot be pickled with its options, so workers get it uncached")
            return None
        if _try(cloudpickle.dumps, options["store"]) is None:
            options["store"] = None
            _warn(site, "its store cannot be pickled, so workers get it without one")
        loader_id = LoaderId(_serial_of(site), sha256(pickled).hexdigest())
    _sites[loader_id], _loaders[loader_id, type(loader)] = site, loader
    state = (loader_id, loader.__wrapped__, site.loader, options, site.keys.is_method, site.caller)
    # In two steps, so that a loader may refer to itself.
    return _make_room, (loader_id, type(loader)), state, None, None, _arrive


def _make_room(loader_id: LoaderId, kind: Any) -> Wrapper:
    if (known := _loaders.get((loader_id, kind))) is not None:
        return known
    loader = _loaders.setdefault((loader_id, kind), kind.__new__(kind))
    _kept.pop((loader_id.site, kind), None)
    _kept[loader_id.site, kind] = loader
    for oldest in list(_kept)[:-MAX_KEPT]:
        _kept.pop(oldest, None)
    return loader


def _arrive(loader: Wrapper, state: tuple[Any, ...]) -> None:
    loader_id, wrapped, function, options, is_method, caller = state
    if (site := _sites.get(loader_id)) is None:
        new = site_maker(**options)(function, is_method, caller)
        if (site := _sites.setdefault(loader_id, new)) is new:
            _received[site], _serials[site] = loader_id, loader_id.site
            register(site)
    if not loader._is_ready():
        type(loader).__init__(loader, wrapped, site)


def _serial_of(site: Site) -> str:
    return _serials.setdefault(site, os.urandom(16).hex())


def _options_of(site: Site) -> dict[str, Any]:
    options = site.options
    names = (
        "always_digest",
        "key",
        "maxsize",
        "keep_last_on",
        "on_change",
        "tags",
        "recheck_after",
        "ttl",
    )
    return {
        **{name: getattr(options, name) for name in names},
        "sources": tuple(map(as_given, options.sources)),
        "copy": options.copy or False,
        **options.for_plug_ins,
    }


def _try(dumps: Callable[[object], bytes], thing: object) -> bytes | None:
    reset = _is_on_trial.set(True)
    try:
        return try_foreign(dumps, thing)
    finally:
        _is_on_trial.reset(reset)


def _warn(site: Site, text: str) -> None:
    if site not in _warned:
        _warned.add(site)
        log.warning("%s: %s", site.name, text)
