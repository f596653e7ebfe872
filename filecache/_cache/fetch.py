"""Where every call begins: in the accelerator if there is one, and then in a function of these."""

import functools
import os
from collections.abc import Callable
from copy import deepcopy
from types import MethodType
from typing import Any, Literal

from .._base.clock import moment, steady_ns
from .._base.snapshot import Lookup, Snapshot
from .._base.speedups import compiled
from .._files import freshness
from .._files.frozen import current_block
from .._files.version import REAL_STAT, stat_stand_in
from .._graph.checker import Generation, generation
from .._graph.recording import current_recording, interrupt_recording, records
from .copies import copier
from .keys import Args, Key, Kwargs
from .load import REFRESH, Load, try_hit
from .plug_in import installed
from .sharing import get_result
from .site import Site
from .table import Entry, Slot
from .waiting import THREADS, run_now


def key_for(site: Site, args: Args, kwargs: Kwargs) -> Key:
    """Each `frozen` block has entries of its own."""
    block = current_block.get()
    key = site.keys.key_of(*args, **kwargs)
    return key if block is None else (*key, block.token)


def sync_fetcher(site: Site) -> Callable[..., Any]:
    slots, copy = site.table.slots, site.options.copy

    def fetch(key: Key | Literal[False], /, *args: Any, **kwargs: Any) -> Any:
        try:
            if key is False:  # Most loaders take no argument, and a call costs a tenth of a hit.
                is_bare = not (args or kwargs or site.keys.varies or current_block.get())
                key = () if is_bare else key_for(site, args, kwargs)
            since, entry, reason = moment(), None, None
            try:
                slot = (reference := slots.get(key)) and reference()
            except TypeError as error:
                raise site.keys.unhashable_error(error) from None
            if slot and (entry := slot.entry):
                if not (reason := try_hit(site, slot, entry, since, args, kwargs)):
                    for plug_in in installed.seeing_hits:
                        run_now(functools.partial(plug_in.hit, site, entry, args), kwargs)
                    if copy is None and compiled is None:
                        return entry.value
                    return _after_hit(site, slot, entry, args, kwargs)
            elif (block := current_block.get()) and block.stand_in:
                return block.stand_in(site, key)
            load = Load(site, key, since, args, kwargs, THREADS, entry, reason)
            run_now(get_result, load)
            return _outcome(load)
        except BaseException as error:
            interrupt_recording(error)
            raise

    return _accelerated(site, fetch)


def async_fetcher(site: Site) -> Callable[..., Any]:
    try_hit = _accelerated(site, lambda key, /, *args, **kwargs: _Undecided((key,)))

    async def fetch(*args: Any, **kwargs: Any) -> Any:
        if type(value := try_hit(*args, **kwargs)) is not _Undecided:
            return value
        return await fetch_async(site, args, kwargs, *value)

    # For tracebacks, task names and the "never awaited" warning.
    fetch.__qualname__ = site.name
    return fetch


async def fetch_async(
    site: Site, args: Args, kwargs: Kwargs, key: Any = False, is_refresh: bool = False
) -> Any:
    try:
        key, since = key_for(site, args, kwargs) if key is False else key, moment()
        loop, slot = _event_loops().current_loop(), site.find(key)
        entry, reason = slot.entry if slot else None, REFRESH if is_refresh else None
        if slot and entry and not is_refresh:
            await loop.read_ahead(entry.deps, since)
            if not (reason := try_hit(site, slot, entry, since, args, kwargs)):
                for plug_in in installed.seeing_hits:
                    await plug_in.hit(site, entry, args, kwargs)
                return _after_hit(site, slot, entry, args, kwargs)
        elif not is_refresh and (block := current_block.get()) and block.stand_in:
            return block.stand_in(site, key)
        await get_result(load := Load(site, key, since, args, kwargs, loop, entry, reason))
        return _outcome(load)
    except GeneratorExit:  # The garbage collector, which runs in someone else's context.
        raise
    except BaseException as error:
        interrupt_recording(error)
        raise


@records
def refresh(site: Site, args: Args, kwargs: Kwargs) -> Any:
    slot = site.find(key := key_for(site, args, kwargs))
    old = slot.entry if slot else None
    run_now(get_result, load := Load(site, key, moment(), args, kwargs, THREADS, old, REFRESH))
    return _outcome(load)


def _outcome(load: Any) -> Any:
    if load.error is not None:
        raise load.error
    copy = load.site.options.copy
    return load.result.value if copy is None else copy(load.result.value)


def _after_hit(site: Site, slot: Slot, entry: Entry, args: Args, kwargs: Kwargs) -> Any:
    """Return the value, and tell the accelerator what must be so for it to serve the next call."""
    if (copy := site.options.copy) is deepcopy:
        entry.copy = entry.copy or copier(entry.value)
        return entry.copy()
    if copy is not None:
        return copy(entry.value)
    deps, entry.fast_path = entry.deps, None
    if compiled and not installed.seeing_hits and (fast_check := deps.checker.fast_check()):
        # An outer load needs no more than these two, unless the key came of a question.
        is_simple = slot.is_inner and not deps.needs_owner
        for_outer = deps if is_simple and not site.keys.questions(slot.key, args, kwargs) else None
        rerun = deps.rerun_at_ns and Snapshot.of([Lookup(_is_before, (deps.rerun_at_ns,), True)])
        checks = (
            fast_check.stat_keys,
            (*fast_check.snapshots, *filter(None, (entry.snapshot, rerun))),
            fast_check.queue,
        )
        entry.fast_path = (fast_check.generation, entry.value, for_outer, site.table.ticks, *checks)
    return entry.value


def _is_before(time_ns: int) -> bool:
    return steady_ns() < time_ns


def _accelerated(site: Site, fetch: Callable[..., Any]) -> Callable[..., Any]:
    """Return what serves a hit in C, and otherwise calls *fetch* with the key or with False."""
    if compiled is None or site.options.copy is not None:
        return MethodType(fetch, False)  # As `partial` would, in less time.
    return compiled.FastPath(  # type: ignore[no-any-return]
        *(fetch, site.key_of, site.table.slots, current_block, current_recording),
        *(interrupt_recording, generation, vars(freshness), os, vars(os), REAL_STAT, stat_stand_in),
        *(
            vars(Slot)["entry"],
            vars(Slot)["used"],
            vars(Entry)["fast_path"],
            vars(Generation)["current"],
        ),
    )


class _Undecided(tuple[Any]):
    """It holds the key of a call that the accelerator could not serve."""


@functools.cache
def _event_loops() -> Any:
    from . import event_loops  # Only now, since it imports asyncio.

    return event_loops
