"""Arguments, eviction and the cache_* methods."""

import asyncio
import dataclasses
import functools
import gc
import weakref
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import hidden_edit, loads

from filecache import cached_by_file


class Value:
    pass


def test_spellings_of_a_call_share_an_entry(file):
    @cached_by_file(file)
    def load(id, /, name="a", *rest, flag=False, **more):
        return Value()

    assert load(1) is load(1, "a") is load(1, name="a", flag=False)
    assert load(1, x=1, y=2) is load(1, y=2, x=1)
    others = [load(2), load(1, "b"), load(1, "a", 0), load(1, flag=True), load(1, id=1), load(1)]
    assert len(set(others)) == 6


def test_bad_call_is_reported_as_the_loaders(file):
    @cached_by_file(file)
    def load(name): ...

    with pytest.raises(TypeError, match=r"load\(\) missing 1 required positional argument: 'name'"):
        load()


def test_unhashable_argument_points_to_key(file):
    load = cached_by_file(file)(lambda options: 1)
    for call in (load, load.cache_invalidate):
        with pytest.raises(TypeError, match=r"SimpleNamespace'.*pass key=") as caught:
            call([SimpleNamespace(word=b"hunter2", unpicklable=lambda: 0)])
        assert "hunter2" not in str(caught.value)


def test_unhashable_default_is_no_error(file):
    load = cached_by_file(file)(lambda options=[]: Value())
    assert load() is load() is not load(True)


def test_key_replaces_the_arguments(file):
    load = cached_by_file(file, key=lambda name, options: name)(lambda name, options: options)
    assert [load("a", [1]), load("a", [2]), load("b", [3])] == [[1], [1], [3]]
    with pytest.raises(TypeError, match="must return a hashable"):
        load([], [])


def test_decorator_beneath_may_supply_and_take_arguments(file):
    def inject(function):
        return functools.wraps(function)(lambda name, retries=0: function(name, db="db"))

    @cached_by_file(file)
    @inject
    def load(name, db):
        return [name, db]

    assert load("a") is load(name="a")
    assert load("b", retries=1) == ["b", "db"]


@given(maxsize=st.sampled_from([0, 1, 2, 5, None]), keys=st.lists(st.integers(0, 8), max_size=80))
def test_counts_and_eviction_match_lru_cache(maxsize, keys):
    ours, theirs = cached_by_file(maxsize=maxsize)(lambda n: n), functools.lru_cache(maxsize)(abs)
    for key in keys:
        assert ours(key) == theirs(key)
        assert ours.cache_info()._asdict() == theirs.cache_info()._asdict()


def test_settled_hits_count_as_use(clock, file):
    load = cached_by_file(file, maxsize=2)(lambda name: Value())
    clock.settle(lambda: load("a"), lambda: load("b"))
    a, b = load("a"), load("b")
    load("a"), load("c")
    assert load("a") is a
    assert load("b") is not b


def test_invalidate_and_clear(file):
    load = cached_by_file(file)(lambda name: Value())
    a, b = load("a"), load("b")
    assert [load.cache_invalidate(name="a"), load.cache_invalidate("a")] == [True, False]
    assert load("a") is not a
    assert load("b") is b
    load.cache_clear()
    assert load.cache_info() == (0, 0, 128, 0)
    assert load("b") is not b


def test_new_version_releases_the_old_value(file):
    load = cached_by_file(file)(lambda: Value())
    old = weakref.ref(load())
    hidden_edit(file, "new")
    load()
    assert old() is None
    assert load.cache_info().currsize == 1


def test_exceptions_are_not_cached(file):
    load = cached_by_file(file)(lambda: int(file.read_text()))
    for _ in range(2):
        with pytest.raises(ValueError, match="invalid literal"):
            load()
    assert (loads(load), load.cache_info().currsize) == (2, 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda load, value: load(value),
        lambda load, value: load(0, value),
        lambda load, value: load(0, other=value),
        lambda load, value: load(("a", (value,))),
        lambda load, value: load(frozenset([value])),
    ],
)
@pytest.mark.parametrize("key", [None, lambda *args, **kwargs: (args, *kwargs.values())])
def test_equal_values_of_different_types_are_different_keys(file, call, key):
    load = cached_by_file(file, key=key)(lambda first, *rest, **more: Value())
    assert len({call(load, value) for value in (1, True, 1.0) * 2}) == 3


@pytest.mark.parametrize("function", [lambda cls: Value(), lambda self: Value()])
def test_outside_a_class_the_first_name_means_nothing(file, function):
    load = cached_by_file(file)(function)
    assert load("ab" * len(str(file))) is load("ab" * len(str(file)))
    assert load(1) is not load(True)
    reference = weakref.ref(thing := Value())
    assert load(thing) is load(thing)
    del thing
    assert reference() is None


def test_a_function_that_joins_a_class_later_is_a_method(file):
    class Name(str):
        pass

    Name.load = cached_by_file(file)(lambda self: Value())
    one, twin = Name("a"), Name("a")
    assert one.load() is one.load() is not twin.load()


def test_lists_dicts_and_sets_are_keyed_by_content(file):
    load = cached_by_file(file)(lambda *args, **kwargs: Value())
    shapes = "[1] [True] (1,) {1} {1:1} [[1]] ([1],) {'a':[{1}]} {1:1,2:2} {2:2,1:1} [] {} set()"
    for call in (load, lambda shape: load(columns=shape)):
        first, again = ([call(eval(shape)) for shape in shapes.split()] for _ in range(2))
        assert first == again
        assert len(set(first)) == len(first)
    assert load.cache_invalidate(columns=[1])


def test_a_later_change_to_an_argument_reaches_no_entry(file):
    load = cached_by_file(file)(lambda columns: {"columns": columns})
    load(columns := ["a"])
    columns.append("b")
    assert [load(columns), load(["a"])] == [{"columns": ["a", "b"]}, {"columns": ["a"]}]
    assert loads(load) == 2


def test_an_argument_that_changes_during_the_load(file):
    @cached_by_file(file)
    async def load(columns):
        await asyncio.sleep(0)
        return tuple(columns)

    async def main():
        task = asyncio.create_task(load(columns := ["a"]))
        await asyncio.sleep(0)
        columns.append("b")
        return [await task, await load(["a"])]

    assert asyncio.run(main()) == [("a",), ("a",)]


def test_a_list_of_paths_as_a_source(file):
    inner = cached_by_file(lambda paths: paths)(lambda paths: paths.pop().read_text())

    @cached_by_file()
    def outer():
        paths = [file]
        return inner(paths), paths.clear()

    assert [outer(), outer(), loads(outer)] == [("old", None), ("old", None), 1]
    hidden_edit(file, "new")
    assert outer() == ("new", None)


def test_a_default_is_the_loaders_own_object(file):
    default = []
    load = cached_by_file(file)(lambda options=default: options)
    assert load(default) is load() is default


def test_a_frozenset_argument_is_not_kept(file):
    load, member = cached_by_file(file)(lambda group: 1), Value()
    member.group = frozenset([member])
    load(member.group), load.cache_clear()
    reference = weakref.ref(member)
    del member
    gc.collect()
    assert reference() is None


def test_a_list_that_contains_itself(file):
    (cycle := []).append(cycle)
    with pytest.raises(TypeError, match="contains itself"):
        cached_by_file(file)(lambda value: 1)(cycle)


def test_a_key_that_was_changed_in_place_is_evicted_and_let_go(file):
    @dataclasses.dataclass(unsafe_hash=True)
    class Query:
        page: int

    load, query = cached_by_file(file, maxsize=8)(lambda query: None), Query(0)
    for page in range(20):
        query.page = page
        load(query)
    reference = weakref.ref(query)
    del query
    for key in [*range(8)] * 2:
        load(key)
    assert (load.cache_info(), reference()) == ((8, 28, 8, 8), None)
