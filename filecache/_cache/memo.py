"""The path that every call takes."""

import os
from collections.abc import Callable, Hashable
from typing import Any

from .._files.freshness import mark_of
from .._files.frozen import current_block
from .._files.interrupts import io_error_name, raise_if_interruption
from .._graph.recording import active_recording, current_recording, spoil_current_load
from .call import Call
from .keys import Args, Key, Kwargs
from .miss import Miss
from .site import Site, inspectors
from .table import Entry

_outer_load = current_recording.get
_frozen_block = current_block.get


def sync_caller(site: Site) -> Callable[..., Any]:
    table, entries = site.table, site.table.entries
    varies = site.keys.varies

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if _outer_load() is not None or _frozen_block() is not None:
                return _serve(site, site.keys.key_of(*args, **kwargs), args, kwargs)
            if kwargs:
                key = site.keys.key_of(*args, **kwargs)
            else:
                key = site.keys.key_of(*args) if args or varies else ()
            # The settled hit, written out because each call it saves is worth a tenth of a stat.
            # It only ever says yes: anything unusual is left for `_serve` to judge or report.
            try:
                entry = entries.get(key)
                if entry is not None and entry.marks:
                    for path, mark in entry.marks:
                        if mark_of(os.stat(path)) != mark:
                            break
                    else:
                        entry.used = next(table.ticks)
                        return entry.value
            except (OSError, TypeError) as error:
                io_error_name(error)
            return _serve(site, key, args, kwargs)
        except BaseException as error:
            spoil_current_load(error)
            raise

    return call


def async_caller(site: Site) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            found = _find(site, site.keys.key_of(*args, **kwargs), args, kwargs)
            if isinstance(found, Miss):
                return _copied(site, await found.resolve_async())
            for inspector in inspectors:
                await inspector.async_hit(site, found, args, kwargs)
            return _copied(site, found.value)
        except GeneratorExit:  # The garbage collector, which runs in someone else's context.
            raise
        except BaseException as error:
            spoil_current_load(error)
            raise

    # For tracebacks, task names and the "never awaited" warning.
    call.__qualname__ = site.name
    return call


def invalidate(site: Site, args: Args, kwargs: Kwargs) -> bool:
    slot = _slot(site.keys.key_of(*args, **kwargs))
    _entry(site, slot)  # For its error, if the key is unhashable.
    return site.table.invalidate(slot)


def _serve(site: Site, key: Key, args: Args, kwargs: Kwargs) -> Any:
    found = _find(site, key, args, kwargs)
    if isinstance(found, Miss):
        return _copied(site, found.resolve())
    for inspector in inspectors:
        inspector.hit(site, found, args, kwargs)
    if not found.marks and not inspectors and site.options.copy is None:
        found.marks = found.dependencies.trusted_marks()
    return _copied(site, found.value)


def _find(site: Site, key: Key, args: Args, kwargs: Kwargs) -> Entry | Miss:
    slot = _slot(key)
    entry = _entry(site, slot)
    if entry is None or not entry.dependencies.allow_hit():
        return Miss(Call(site, key, slot, args, kwargs), entry)
    entry.used = next(site.table.ticks)
    if outer := active_recording():
        Call(site, key, slot, args, kwargs).hand_up(outer, entry.dependencies)
    return entry


def _slot(key: Key) -> Hashable:
    block = _frozen_block()
    return key if block is None else (block.token, key)


def _entry(site: Site, slot: Hashable) -> Entry | None:
    try:
        return site.table.entries.get(slot)
    except TypeError as error:
        raise_if_interruption(error)
        raise site.keys.unhashable_error(error) from None


def _copied(site: Site, value: Any) -> Any:
    return value if site.options.copy is None else site.options.copy(value)
