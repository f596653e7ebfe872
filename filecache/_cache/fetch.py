"""Where every call begins: the hit."""

import os
from collections.abc import Callable
from typing import Any

from .._base.clock import moment
from .._base.interrupts import raise_unless_io_error
from .._files.freshness import mark_of
from .._files.frozen import current_block
from .._graph.basis import era
from .._graph.edges import Reason
from .._graph.recording import current_recording, interrupt_recording
from .call import Call, record_call
from .keys import Args, Key, Kwargs
from .miss import Miss
from .offload import verify_ahead
from .site import Site, inspectors

_outer_load = current_recording.get
_frozen_block = current_block.get


def sync_fetcher(site: Site) -> Callable[..., Any]:
    table, recent = site.table, site.table.recent
    varies, copies = site.keys.varies, site.options.copy is not None

    def fetch(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs:
                key = site.keys.key_of(*args, **kwargs)
            else:
                key = site.keys.key_of(*args) if args or varies else ()
            if copies or inspectors or _frozen_block() is not None:
                return _serve(Call(site, _within_block(key), args, kwargs))
            # `_serve`, written out, because each call that this saves is worth a tenth of a stat.
            try:
                slot = recent.get(key) or table.find(key)
            except TypeError as error:
                raise site.keys.unhashable_error(error) from None
            if slot is None or (entry := slot.entry) is None:
                return Miss(Call(site, key, args, kwargs)).resolve()
            began = reason = None
            basis, outer = entry.basis, _outer_load()
            if outer is not None and (lookout := outer.lookout) and lookout.vouches_for(basis):
                pass
            elif (guard := basis.guard).stat_only_era is era.current:
                try:
                    for path, mark in guard.marks:
                        if mark_of(os.stat(path)) != mark:
                            reason = Reason("edit", path)
                            break
                except OSError as error:
                    raise_unless_io_error(error)
                    reason = Reason("edit", path)
            elif basis.cover is None or not basis.cover.is_enough():
                reason = basis.change(began := moment())
            if reason is not None:
                call = Call(site, key, args, kwargs, began)
                call.slot, call.entry, call.reason = slot, entry, reason
                return Miss(call).resolve()
            slot.used = next(table.ticks)
            if outer is not None and outer.is_open:
                record_call(outer, site, slot, basis, args, kwargs)
            return entry.value
        except BaseException as error:
            interrupt_recording(error)
            raise

    return fetch


def async_fetcher(site: Site) -> Callable[..., Any]:
    async def fetch(*args: Any, **kwargs: Any) -> Any:
        try:
            call = Call(site, _within_block(site.keys.key_of(*args, **kwargs)), args, kwargs)
            entry = call.look_up()
            call.keep_arguments()
            if entry is not None:
                await verify_ahead(entry.basis, call.began)
                if call.is_served_by(entry):
                    for inspector in inspectors:
                        await inspector.async_hit(site, entry, args, kwargs)
                    return call.copy_of(entry.value)
            return call.copy_of(await Miss(call).resolve_async())
        except GeneratorExit:  # The garbage collector, which runs in someone else's context.
            raise
        except BaseException as error:
            interrupt_recording(error)
            raise

    # For tracebacks, task names and the "never awaited" warning.
    fetch.__qualname__ = site.name
    return fetch


def invalidate(site: Site, args: Args, kwargs: Kwargs) -> bool:
    key = _within_block(site.keys.key_of(*args, **kwargs))
    try:
        site.table.note_clear()
        had_entry = site.table.invalidate(key)
        if site.store is not None and site.store.invalidate(site, key):
            site.table.invalidate(key)  # A call in between may have fetched it back.
            return True
        return had_entry
    except TypeError as error:
        raise site.keys.unhashable_error(error) from None


def _serve(call: Call) -> Any:
    entry = call.look_up()
    if entry is None or not call.is_served_by(entry):
        return call.copy_of(Miss(call).resolve())
    for inspector in inspectors:
        inspector.hit(call.site, entry, call.args, call.kwargs)
    return call.copy_of(entry.value)


def _within_block(key: Key) -> Key:
    """Each `frozen` block has entries of its own."""
    block = _frozen_block()
    return key if block is None else (*key, block.token)
