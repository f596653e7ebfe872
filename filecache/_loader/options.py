"""The decorator's arguments, checked."""

import inspect
import os
from collections.abc import Callable, Hashable, Iterable
from copy import deepcopy
from types import FunctionType
from typing import Any

from .._cache.options import GUARDED_TAGS, Options
from .._cache.site import Site
from .._files.libc import can_sync_stat
from .._graph.disk import directory_error
from .._graph.sources import Picker, Source, parse
from .amounts import bytes_in, seconds_in, tags_in
from .plug_ins import following, observer_for, store_for

SiteMaker = Callable[[Callable[..., Any], bool | None, str], Site]


def site_maker(
    sources: tuple[Source, ...],
    always_digest: bool,
    key: Callable[..., Hashable] | None,
    maxsize: int | None,
    copy: bool | Callable[[Any], Any],
    keep_last_on: type[Exception] | Iterable[type[Exception]],
    on_change: Callable[[Any, Any], object] | None,
    tags: str | Iterable[str],
    kernel_events: bool,
    store: object,
    follow: bool,
    recheck_after: float,
    isolated: bool,
    store_limit: float | str | None,
    ttl: float | None,
) -> SiteMaker:
    """Refuse a bad argument at once, before there is a loader."""
    for_plug_ins: dict[str, object] = {"kernel_events": bool(kernel_events), "store": None}
    for_plug_ins |= {"follow": bool(follow), "isolated": bool(isolated)}
    for_plug_ins["store_limit"] = None if store_limit is None else bytes_in(store_limit)
    options = Options(
        sources=tuple(parse(sources)),
        always_digest=bool(always_digest),
        key=key,
        maxsize=maxsize,
        copy=deepcopy if copy is True else None if copy is False else copy,
        keep_last_on=_several(keep_last_on),
        on_change=on_change,
        tags=tags_in(tags),
        recheck_after=seconds_in("recheck_after", recheck_after),
        ttl=None if ttl is None else seconds_in("ttl", ttl),
        new_observer=observer_for(kernel_events and not always_digest),
        for_plug_ins=for_plug_ins,
    )
    _check(options)
    can_sync_stat()  # It imports ctypes now, since an import within a call could deadlock.
    new_store = None
    if store is not None:
        if guarded := GUARDED_TAGS.intersection(options.tags):
            raise ValueError(
                f"a site tagged {min(guarded)} cannot have store=, which would copy its value to "
                "where the file's own permissions do not apply"
            )
        for_plug_ins["store"], new_store = store_for(store)

    def make(loader: Callable[..., Any], is_method: bool | None, caller: str) -> Site:
        site = Site(loader, options, is_method, caller)
        site.plug_ins = (kept,) if new_store and (kept := new_store(site)) else ()
        site.plug_ins += (following(),) if follow else ()
        return site

    return make


def _check(options: Options) -> None:
    for source in options.sources:
        path = source.home_path if isinstance(source, Picker) else source
        if isinstance(path, str) and os.path.isdir(os.path.expanduser(path)):
            raise directory_error(path)
    if (maxsize := options.maxsize) is not None:
        advice = "write a number of entries, such as maxsize=128, or None for no limit"
        if isinstance(maxsize, bool) or not isinstance(maxsize, int):
            raise TypeError(f"maxsize cannot be a {type(maxsize).__name__}: {advice}")
        if maxsize < 0:
            raise ValueError(f"maxsize cannot be negative: {advice}")
    for name, function, example in (
        ("key", options.key, "lambda name, options: name"),
        ("copy", options.copy, "dict, or copy=True"),
        ("on_change", options.on_change, "lambda old, new: ..."),
    ):
        if function is not None and (not callable(function) or is_async(function)):
            raise TypeError(f"{name} takes a function that is not async: {name}={example}")
    if not all(isinstance(e, type) and issubclass(e, Exception) for e in options.keep_last_on):
        raise TypeError("keep_last_on takes Exception subclasses: keep_last_on=(ValueError,)")


def is_async(function: Callable[..., object]) -> bool:
    call = type(function) is not FunctionType and inspect.iscoroutinefunction(
        type(function).__call__
    )
    return call or inspect.iscoroutinefunction(function)


def _several(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
