"""A value that a caller changes in place, and copies of one."""

import asyncio
import collections
import dataclasses
import datetime
import functools
import types

import pytest
from support import loads, write

from filecache import cached_by_file, explain, read_text


@dataclasses.dataclass(slots=True)
class User:
    name: str
    roles: list


class Rules:
    def __init__(self):
        self.lines, self._memo = ["a"], {}

    @functools.cached_property
    def first(self):
        return self.lines[0]


def value():
    return {
        "admins": ["ann"],
        "port": 1,
        "tags": {"a"},
        "pair": ("x", [1]),
        "queue": collections.deque("a"),
        "ordered": collections.OrderedDict(a=1),
        "user": User("ann", []),
        "space": types.SimpleNamespace(debug=False),
        "view": types.MappingProxyType({"a": []}),
        "rows": [{"n": n} for n in range(5000)],
        "last": {"deep": {"deeper": {"deepest": []}}},
    }


CHANGES = [
    "v['admins'].append('eve')",
    "v['admins'][0] = 'eve'",
    "v.pop('port')",
    "v['port'] = True",
    "v['new'] = v.pop('last')",
    "v['tags'].add('b')",
    "v['tags'] ^= {'a', 'b'}",
    "v['pair'][1].clear()",
    "v['queue'][0] = 'b'",
    "v['ordered']['a'] = 2",
    "v['user'].name = 'eve'",
    "v['user'].roles.append('root')",
    "v['space'].debug = True",
    "v['space'].new = 1",
    "v['view']['a'].append(1)",
    "v['rows'].pop()",
    "v['rows'].reverse()",
    "v['rows'][0]['n'] = -1",
    "v['last']['deep']['deeper']['deepest'].append(1)",
]


@pytest.mark.parametrize("change", CHANGES)
def test_the_next_caller_gets_what_the_loader_returns(tmp_path, change):
    load = cached_by_file("absent")(value)  # With no patched clock, so that C is asked too.
    assert load() is load() is load()
    exec(change, {"v": load()})
    assert "a caller changed the value" in explain(load).next_cause
    assert "copy=True" in explain(load).next_cause
    assert (repr(load()), loads(load)) == (repr(value()), 2)


def test_an_objects_own_memory_is_no_change():
    load = cached_by_file("absent")(lambda: Rules())
    load()._memo[load().first] = 1
    assert load() is load()
    assert loads(load) == 1


@pytest.mark.parametrize("kernel_events", [False, True])
def test_an_outer_loader_spoils_nothing(file, kernel_events):
    inner = cached_by_file(file)(lambda: [1])
    outer = cached_by_file(file, kernel_events=kernel_events)(
        lambda: [inner().pop(), inner().pop()]
    )
    assert [outer(), outer(), inner(), loads(outer)] == [[1, 1], [1, 1], [1], 1]


def test_an_async_loader(file):
    @cached_by_file(file)
    async def load():
        return [1]

    asyncio.run(load()).clear()
    assert asyncio.run(load()) == [1]


def test_a_changed_value_is_no_last_good_value(file):
    load = cached_by_file(keep_last_on=ValueError)(lambda: [int(read_text(file))])
    write(file, "1"), load(), write(file, "!")
    assert load() == [1]
    load().append("eve")
    with pytest.raises(ValueError, match="invalid literal"):
        load()


def shared_and_circular():
    (part := [1, {2}]).append(part)
    return {"a": part, "b": part, "day": datetime.date.min}


@pytest.mark.parametrize(
    "make",
    [lambda: value() | {"view": None}, shared_and_circular, lambda: {(1, 2): [3]}, lambda: "a"],
)
def test_copies_are_deep_and_keep_their_shape(make):
    load = cached_by_file("absent", copy=True)(make)
    for _ in range(3):
        copy = load()
        assert repr(copy) == repr(make())
        if make is shared_and_circular:
            assert copy["a"] is copy["b"] is copy["a"][2]
            copy["a"][1].clear()
        for part in copy.values() if isinstance(copy, dict) else ():
            part.clear() if isinstance(part, list | dict) else None
    assert loads(load) == 1
