"""`cache_refresh`."""

import asyncio
import itertools

import pytest
from support import PATIENCE, Gate, hidden_edit, in_thread, site_of, write

from filecache import cached_by_file, read_text


def test_it_loads_now_and_reaches_outer_loaders(clock, file):
    numbers = itertools.count()
    inner = cached_by_file(file, copy=True)(lambda name: [next(numbers)])
    outer = cached_by_file()(lambda: inner("a"))
    clock.settle(outer, outer)
    (before,) = outer()
    inner.cache_refresh("a").clear()
    assert [inner("a"), outer(), outer()] == [[before + 1]] * 3


def test_other_callers_are_served_meanwhile(file):
    gate, numbers = Gate(), itertools.count()

    @cached_by_file(file)
    def load():
        if number := next(numbers):
            gate()
        return number

    load()
    refreshing = in_thread(load.cache_refresh)
    gate.wait()
    assert load() == 0
    gate.open()
    assert [refreshing.result(PATIENCE), load()] == [1, 1]


def test_it_neither_waits_for_an_earlier_load_nor_loses_to_it(file):
    gate, numbers = Gate(), itertools.count()
    load = cached_by_file(file)(lambda: (next(numbers), gate())[0])
    earlier = in_thread(load)
    gate.wait()
    assert load.cache_refresh() == 1
    gate.open()
    assert [earlier.result(PATIENCE), load()] == [0, 1]


def test_it_keeps_the_last_good_value_and_the_alert(clock, file, no_old_sites):
    load = cached_by_file(keep_last_on=ValueError)(lambda: int(read_text(file)))
    write(file, "100"), load(), hidden_edit(file, "bad"), load()
    since = site_of(load).last_good_since
    clock.advance(5)
    assert [load.cache_refresh(), load()] == [100, 100]
    assert (site_of(load).serving_last_good, site_of(load).last_good_since) == (True, since)
    load.cache_clear()
    with pytest.raises(ValueError, match="invalid literal"):
        load.cache_refresh()


def test_methods_and_async_loaders(file):
    numbers = itertools.count()

    class Keys:
        @cached_by_file(file)
        def plain(self, name):
            return next(numbers)

        @cached_by_file(file)
        async def awaited(self):
            return next(numbers)

    async def main():
        return [await keys.awaited(), await keys.awaited.cache_refresh(), await keys.awaited()]

    keys = Keys()
    assert [keys.plain("a"), keys.plain.cache_refresh("a"), keys.plain("a")] == [0, 1, 1]
    assert asyncio.run(main()) == [2, 3, 3]


def test_the_result_of_an_overtaken_refresh_is_served_until_the_later_one_ends(file):
    gates, numbers = [None, Gate(), Gate()], itertools.count()

    @cached_by_file(file)
    def load():
        if number := next(numbers):
            gates[number]()
        return number

    load()
    refreshes = []
    for gate in gates[1:]:
        refreshes.append(in_thread(load.cache_refresh))
        gate.wait()
    for number, refresh in enumerate(refreshes, 1):
        gates[number].open()
        assert [refresh.result(PATIENCE), load()] == [number, number]


def test_a_failed_refresh_loses_neither_the_entry_nor_the_stored_one(program):
    source = """
        @cached_by_file(store=STORE, follow=False)
        def load():
            runs.append(1)
            return int(read_text("data") == "old") // int(not os.path.exists("fault"))
    """
    load = program.start(source).load
    load(), write("fault", "")
    with pytest.raises(ZeroDivisionError):
        load.cache_refresh()
    assert [load(), program.call(source)] == [1, (1, 0)]
