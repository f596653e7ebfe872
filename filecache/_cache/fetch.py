"""Where every call begins."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal

from .._base.clock import moment
from .._files.frozen import current_block
from .._graph.edge import Reason
from .._graph.recording import interrupt_recording, records
from .call import Call, serve
from .copies import copier
from .keys import Args, Key, Kwargs
from .miss import Miss
from .offload import check_ahead
from .site import Site, inspectors
from .table import Entry


def key_for(site: Site, args: Args, kwargs: Kwargs) -> Key:
    """Each `frozen` block has entries of its own."""
    block = current_block.get()
    key = site.keys.key_of(*args, **kwargs)
    return key if block is None else (*key, block.token)


def sync_fetcher(site: Site, after_hit: Callable[..., None] | None) -> Callable[..., Any]:
    table, copy = site.table, site.options.copy

    def fetch(key: Key | Literal[False], /, *args: Any, **kwargs: Any) -> Any:
        try:
            if key is False:  # Most loaders take no argument, and a call costs a tenth of a hit.
                is_bare = not (args or kwargs or site.keys.varies or current_block.get())
                key = () if is_bare else key_for(site, args, kwargs)
            began = moment()
            try:
                slot = table.recent.get(key) or table.find(key)
            except TypeError as error:
                raise site.keys.unhashable_error(error) from None
            if slot is None or (entry := slot.entry) is None:
                call = Call(site, key, args, kwargs, began)
                value = stand_in(call) if (stand_in := _stand_in()) else Miss(call).resolve()
            elif reason := serve(site, slot, entry, args, kwargs, began):
                call = Call(site, key, args, kwargs, began)
                call.slot, call.entry, call.reason = slot, entry, reason
                value = Miss(call).resolve()
            else:
                value = entry.value
                if after_hit:
                    after_hit(site, slot, entry, args, kwargs)
                if inspectors:
                    for inspector in inspectors:
                        inspector.hit(site, entry, args, kwargs)
                if copy is deepcopy:
                    return _deep_copy(entry)
            return value if copy is None else copy(value)
        except BaseException as error:
            interrupt_recording(error)
            raise

    return fetch


def async_fetcher(site: Site) -> Callable[..., Any]:
    copy = site.options.copy

    async def fetch(*args: Any, **kwargs: Any) -> Any:
        try:
            call = Call(site, key_for(site, args, kwargs), args, kwargs, moment())
            if entry := call.look_up():
                await check_ahead(entry.basis, call.began)
            if entry and call.is_served_by(entry):
                for inspector in inspectors:
                    await inspector.async_hit(site, entry, args, kwargs)
                if copy is deepcopy:
                    return _deep_copy(entry)
                value = entry.value
            elif stand_in := _stand_in():
                value = stand_in(call)
            else:
                value = await Miss(call).resolve_async()
            return value if copy is None else copy(value)
        except GeneratorExit:  # The garbage collector, which runs in someone else's context.
            raise
        except BaseException as error:
            interrupt_recording(error)
            raise

    # For tracebacks, task names and the "never awaited" warning.
    fetch.__qualname__ = site.name
    return fetch


@records
def refresh(site: Site, args: Args, kwargs: Kwargs) -> Any:
    value = Miss(_refreshing(site, args, kwargs)).resolve()
    return value if site.options.copy is None else site.options.copy(value)


async def refresh_async(site: Site, args: Args, kwargs: Kwargs) -> Any:
    try:
        value = await Miss(_refreshing(site, args, kwargs)).resolve_async()
        return value if site.options.copy is None else site.options.copy(value)
    except GeneratorExit:
        raise
    except BaseException as error:
        interrupt_recording(error)
        raise


def _refreshing(site: Site, args: Args, kwargs: Kwargs) -> Call:
    call = Call(site, key_for(site, args, kwargs), args, kwargs, moment())
    call.is_refresh, call.reason = True, Reason("refresh")
    call.look_up()
    return call


def _deep_copy(entry: Entry) -> Any:
    entry.copy = entry.copy or copier(entry.value)
    return entry.copy()


def _stand_in() -> Callable[[Call], Any] | None:
    block = current_block.get()
    return block.stand_in if block else None
