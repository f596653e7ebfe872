"""With no edit there is no new value, and an edit costs work in proportion to what it changed."""

import contextlib
import contextvars
import dataclasses
import gc
import json
import os
import weakref
from pathlib import Path

import pytest
from support import SECOND, hidden_edit, loads, reader, write

from filecache import Glob, cached_by_file, read_text

FILES = 300  # More than the default maxsize.


@pytest.fixture
def tree(clock, tmp_path):
    class Tree:
        files = tuple(write(tmp_path / f"{n % 3}/{n}.json", "1".ljust(1024)) for n in range(FILES))
        glob = Glob(tmp_path, "**/*.json")
        parse = staticmethod(cached_by_file()(lambda path: json.loads(read_text(path))))
        total = staticmethod(cached_by_file(glob)(lambda: sum(map(Tree.parse, Tree.glob.paths()))))

    return Tree


def test_first_load_opens_each_file_twice(tree, io_calls):
    assert tree.total() == FILES
    assert io_calls["open"] == 2 * FILES


@pytest.mark.by_stat
def test_settled_hit_is_one_stat_for_each_file_and_folder(clock, tree, io_calls):
    clock.settle(tree.total)
    io_calls.clear()
    tree.total()
    assert io_calls == {"stat": FILES + 4}


@pytest.mark.parametrize(("edit", "change"), [("write", 1), ("add", 2), ("remove", -1)])
def test_one_edit_is_one_parse(clock, tree, io_calls, edit, change):
    clock.settle(tree.total)
    file = tree.files[7].with_name("new.json") if edit == "add" else tree.files[7]
    file.unlink() if edit == "remove" else write(file, "2")
    io_calls.clear()
    assert tree.total() == FILES + change
    assert io_calls["open"] <= 2
    clock.settle(tree.total)
    assert (loads(tree.parse), loads(tree.total)) == (FILES + (edit != "remove"), 2)


def test_a_broken_spell_costs_the_other_files_nothing(clock, tree):
    clock.settle(tree.total)
    write(tree.files[0], "{")
    for _ in range(2):
        with pytest.raises(ValueError, match="Expecting"):
            tree.total()
    write(tree.files[0], "2")
    assert (tree.total(), loads(tree.parse)) == (FILES + 1, FILES + 3)


def test_inner_values_go_with_the_outer_entry(file):
    inner = cached_by_file(file, maxsize=0)(lambda: {1})
    outer = cached_by_file()(lambda: len(inner()))
    outer()
    value = weakref.ref(inner())
    assert (loads(inner), inner.cache_info().currsize) == (1, 0)
    outer.cache_clear()
    assert value() is None


@pytest.mark.by_stat
def test_a_settled_file_is_not_hashed_for_new_keys_sites_or_names(clock, file, io_calls):
    os.link(file, link := file.with_name("link"))
    record = cached_by_file(file)(lambda key: key)
    clock.settle(lambda: record(-1))
    io_calls.clear()
    assert [record(key) for key in range(100)] == list(range(100))
    assert cached_by_file(link)(lambda: 1)() == 1
    assert not io_calls["open"]


def test_always_digest_is_the_askers_own(clock, file, io_calls):
    plain, strict = reader(file), reader(file, always_digest=True)
    clock.settle(plain, strict)
    for load, opens in ((plain, 0), (strict, 1), (plain, 0)):
        io_calls.clear()
        load()
        assert io_calls["open"] == opens


def test_a_hidden_edit_is_hashed_once_on_the_way_to_its_load(file, io_calls):
    opens = []
    load = cached_by_file(file)(lambda: opens.append(io_calls["open"]))
    load()
    hidden_edit(file, "new")
    io_calls.clear()
    load()
    assert opens[-1] == 1


@pytest.mark.parametrize("through", ["directly", "through other loaders"])
def test_an_outer_hit_asks_each_question_once(clock, file, through):
    asked = []
    words = cached_by_file(lambda lang: asked.append(lang) or file)(lambda lang: lang)
    line = cached_by_file()(lambda number, lang: words(lang))
    call = line if through != "directly" else lambda number, lang: words(lang)
    languages = json.loads(json.dumps(["en", "fr"] * 500))  # Equal strings, not the same ones.
    page = cached_by_file()(lambda: list(map(call, range(1000), languages)))
    clock.settle(page, page)
    asked.clear()
    page()
    assert asked == ["en", "fr"]


def test_equal_instances_are_different_questions(clock, tmp_path):
    @dataclasses.dataclass(unsafe_hash=True)
    class Profile:
        path: Path = dataclasses.field(compare=False)

        @cached_by_file(lambda self: self.path)
        def load(self):
            return read_text(self.path)

    first, second = (Profile(write(tmp_path / "a", "a")) for _ in range(2))
    both = cached_by_file()(lambda: first.load() + second.load())
    both()
    second.path = write(tmp_path / "b", "b")
    assert both() == "ab"


@pytest.mark.by_stat
def test_a_diamond_is_walked_once(clock, file, io_calls):
    @cached_by_file()
    def level(depth, side):
        return level(depth - 1, 0) + level(depth - 1, 1) if depth else len(read_text(file))

    clock.settle(lambda: level(60, 0))
    io_calls.clear()
    assert (level(60, 0), io_calls) == (3 * 2**60, {"stat": 1})


def test_nesting_to_a_depth_of_100(file):
    level = cached_by_file()(lambda depth: level(depth - 1) if depth else read_text(file))
    assert level(100) == "old"
    hidden_edit(file, "new")
    assert [level(100), level(100), loads(level)] == ["new", "new", 202]


@pytest.mark.parametrize("clear", ["cache_clear", "cache_invalidate"])
@pytest.mark.parametrize("maxsize", [0, 128])
def test_clearing_reaches_the_outer_loaders(clock, file, clear, maxsize):
    state = ["old"]
    inner = cached_by_file(file, maxsize=maxsize)(lambda: state[0])
    middle = cached_by_file()(lambda: inner())
    outer, bystander = cached_by_file()(lambda: middle()), cached_by_file()(reader(file))
    clock.settle(outer, bystander, outer, bystander)
    state[0], before = "new", loads(bystander)
    getattr(inner, clear)()
    assert (outer(), bystander(), loads(bystander)) == ("new", "old", before)


def test_clearing_during_the_outer_load(file):
    inner = cached_by_file(file)(lambda: loads(inner))
    outer = cached_by_file()(lambda: (inner(), loads(outer) == 1 and inner.cache_clear()))
    outer(), outer(), outer()
    assert loads(outer) == 2


def test_an_outer_loader_runs_even_if_the_inner_value_is_equal(file):
    inner = cached_by_file()(lambda: json.loads(read_text(file)))
    outer = cached_by_file()(lambda: repr(inner()))
    for text in ("1   ", "true"):
        write(file, text)
        assert outer() == repr(json.loads(text))


@pytest.mark.by_stat
def test_the_extra_run_keeps_an_equal_object(clock, file):
    inner = cached_by_file(file)(lambda: {"text": [file.read_text()]})
    outer = cached_by_file()(lambda: [inner()])
    first = outer()
    clock.settle(outer)
    assert (loads(inner), loads(outer)) == (2, 2)
    assert outer() is first
    assert inner() is first[0]
    os.utime(file)
    assert outer() is not first


@pytest.mark.parametrize(
    ("wrong", "right"), [([True], [1]), ({"a": 1, "b": 2}, {"b": 2, "a": 1}), ({1.0}, {1})]
)
@pytest.mark.by_stat
def test_the_extra_run_replaces_what_merely_compares_equal(clock, file, wrong, right):
    load = cached_by_file(file)(lambda: right if loads(load) > 1 else wrong)
    clock.settle(load)
    assert load() is right


@pytest.mark.parametrize(
    ("tick", "age", "runs"), [(0.004, 0.05, 2), (0.004, 0.1, 1), (1, 1.5, 2), (1, 2, 1)]
)
@pytest.mark.by_stat
def test_the_extra_run_is_due_only_within_a_tick(clock, tmp_path, tick, age, runs):
    clock.tick = round(tick * SECOND)
    clock.advance(0.02)
    load = reader(write(tmp_path / "f", "old"))
    clock.advance(age)
    clock.settle(load)
    assert loads(load) == runs


def test_each_large_old_version_goes_unhashed(clock, file, io_calls):
    size = cached_by_file(file)(lambda: os.path.getsize(file))
    for length in (2_000_001, 2_000_002):
        os.truncate(file, length)
        clock.advance(600)
        assert [size(), size(), io_calls["open"]] == [length, length, 0]


def test_a_failed_call_does_not_keep_its_instance(file):
    class Store:
        path = file

        @cached_by_file(lambda self: self.path)
        def inner(self): ...

        @cached_by_file()
        def outer(self):
            return self.inner() + 1

    reference = weakref.ref(store := Store())
    with contextlib.suppress(TypeError):
        contextvars.Context().run(store.outer)
    del store
    gc.collect()
    assert reference() is None


@pytest.mark.by_stat
def test_the_extra_run_keeps_no_object_from_before_an_edit(clock, file):
    class Equal(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            return True

    @cached_by_file(file)
    def load():
        if loads(load) == 1:
            return Equal(file.read_text())
        return Equal(read_text(write(file, "new")))

    clock.settle(load)
    assert str(load()) == "new"
