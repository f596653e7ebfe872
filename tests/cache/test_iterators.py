"""A value that its first caller uses up is not cached."""

import collections
import csv
import dataclasses
import functools
import io
import itertools
import logging
import sys
import tempfile
import types

import pytest
from support import PATIENCE, Gate, hidden_edit, in_thread, loads, wait_until, waiting, write

from filecache import cached_by_file, explain, open_file, read_text


@dataclasses.dataclass(slots=True)
class Record:
    rows: object


class Table:
    def __init__(self, rows):
        self.rows = rows


CONTAINERS = {
    "bare": (lambda rows: rows, lambda value: value),
    "tuple": (lambda rows: ("header", rows), lambda value: value[1]),
    "deep": (lambda rows: {"a": [*range(5000), {"b": rows}]}, lambda value: value["a"][-1]["b"]),
    "deque": (lambda rows: collections.deque([rows]), lambda value: value[0]),
    "proxy": (lambda rows: types.MappingProxyType({1: rows}), lambda value: value[1]),
    "namespace": (lambda rows: types.SimpleNamespace(rows=rows), lambda value: value.rows),
    "dataclass": (Record, lambda value: value.rows),
    "own class": (Table, lambda value: value.rows),
    "partial": (lambda rows: functools.partial(list, rows), lambda value: value()),
}
ITERATORS = {
    "file": open_file,
    "reader": lambda file: csv.reader(open_file(file)),
    "range": lambda file: iter(range(3)),
    "repeat": lambda file: itertools.repeat(1, 3),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("iterator", ITERATORS)
def test_each_caller_gets_all_the_items(file, container, iterator):
    (wrap, unwrap), make = CONTAINERS[container], ITERATORS[iterator]
    load = cached_by_file(file)(lambda: wrap(make(file)))
    assert [list(unwrap(load())) for _ in range(3)] == [list(make(file))] * 3
    assert explain(load).next_cause == "the last load returned an iterator"


@pytest.mark.parametrize(
    "make",
    [
        lambda: itertools.cycle("ab"),
        lambda: itertools.count(),
        lambda: itertools.repeat(1),
        lambda: sys.stderr,
        lambda: (closed := io.StringIO(), closed.close()),
        lambda: logging.getLogger(),
        lambda: (cycle := [], cycle.append(cycle)),
    ],
)
def test_what_no_caller_uses_up_is_cached(file, make):
    load = cached_by_file(file)(lambda: {"a": make()})
    assert load() is load()


def test_a_standard_stream_of_the_programs_own_class(file, monkeypatch):
    class Stream(io.TextIOWrapper): ...

    monkeypatch.setattr(sys, "stderr", Stream(io.BytesIO()))
    load = cached_by_file(file)(lambda: [sys.stderr])
    assert load() is load()


@pytest.mark.parametrize(("copy", "runs"), [(True, 1), (dict, 2)])
def test_only_a_deep_copy_makes_it_safe_to_cache(file, copy, runs):
    load = cached_by_file(file, copy=copy)(lambda: {"a": iter([1])})
    assert [list(load()["a"]), list(load()["a"]), loads(load)] == [[1], [1], runs]


def test_an_outer_loader_that_uses_it_up_is_cached(file):
    inner = cached_by_file()(lambda: open_file(file))
    outer = cached_by_file()(lambda: list(inner()))
    assert [outer(), outer(), loads(outer)] == [["old"], ["old"], 1]
    hidden_edit(file, "new")
    assert outer() == ["new"]


def test_it_is_no_last_good_value(file):
    load = cached_by_file(keep_last_on=ValueError)(lambda: iter([int(read_text(file))]))
    write(file, "1")
    assert list(load()) == [1]
    write(file, "!")
    with pytest.raises(ValueError, match="invalid literal"):
        load()


def test_callers_that_wait_get_their_own(file):
    gate = Gate()
    load = cached_by_file(file)(lambda: gate() or iter([1]))
    calls = [in_thread(load)]
    gate.wait()
    calls += [in_thread(load) for _ in range(3)]
    wait_until(lambda: waiting() == 3)
    gate.open()
    assert [list(call.result(PATIENCE)) for call in calls] == [[1]] * 4


def test_each_caller_gets_a_temporary_file_of_its_own(file):
    load = cached_by_file(file)(lambda: tempfile.NamedTemporaryFile())  # noqa: SIM115
    with load() as first, load() as second:
        assert first.name != second.name
