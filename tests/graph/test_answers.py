"""depends_on_value."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import os
import types
import weakref

import pytest
from support import hidden_edit, loads, site_of, write

from filecache import audit, cached_by_file, depends_on_value, frozen, list_sites, read_text


def test_holds_while_the_answer_is_equal(monkeypatch, caplog):
    inner = cached_by_file()(lambda: depends_on_value(os.getenv, "MODE", "unset"))
    outer = cached_by_file()(lambda: [inner()])
    monkeypatch.delenv("MODE", raising=False)
    assert outer() is outer()
    monkeypatch.setenv("MODE", "on")
    assert [outer(), outer(), loads(inner), caplog.text] == [["on"], ["on"], 2, ""]


def test_outside_a_loader_it_simply_calls():
    assert depends_on_value(divmod, 7, 2) == (3, 1)


def test_is_asked_once_for_each_call(clock, file):
    asked = []
    ask = lambda name: asked.append(name) or 1  # noqa: E731
    load = cached_by_file(file)(lambda: [depends_on_value(ask, name) for name in "aab"])
    clock.advance(5)
    clock.settle(load, load)
    asked.clear()
    load()
    assert asked == ["a", "b"]


@dataclasses.dataclass(frozen=True)
class Flags:
    names: list
    client: object = dataclasses.field(default_factory=object)


@pytest.mark.parametrize(
    ("answer", "mutate"),
    [
        ({"a": [1]}, lambda flags: flags["a"].append(2)),
        ([{1}, object()], lambda flags: flags[0].add(2)),
        (([],), lambda flags: flags[0].append(2)),
        (Flags([]), lambda flags: flags.names.append(2)),
        (types.MappingProxyType(behind := {}), lambda _: behind.update(a=1)),
        ((keyed := {}).keys(), lambda _: keyed.update(a=1)),
        (bytearray(), lambda flags: flags.append(2)),
        ([1], lambda flags: flags.__setitem__(0, True)),
    ],
)
def test_an_answer_that_is_changed_in_place(answer, mutate):
    load = cached_by_file()(lambda: repr(depends_on_value(lambda: answer)))
    assert [load(), load(), loads(load)] == [repr(answer), repr(answer), 1]
    mutate(answer)
    assert load() == repr(answer)


class Incomparable:
    __hash__ = object.__hash__

    def __eq__(self, other):
        raise ValueError("ambiguous")


@pytest.mark.parametrize("answer", [Incomparable(), float("nan")])
def test_what_cannot_be_compared_does_not_hold(answer):
    load = cached_by_file()(lambda: depends_on_value(lambda: answer))
    assert load() is load() is answer
    assert loads(load) == 2


@pytest.mark.parametrize("error", [KeyError, FileNotFoundError, ValueError])
def test_an_error_does_not_hold_even_if_swallowed(error):
    answers = [1, 1, error, error, 2]

    def ask():
        if isinstance(answers[0], type):
            raise answers[0]
        return answers[0]

    @cached_by_file()
    def load():
        with contextlib.suppress(error):
            return depends_on_value(ask)

    results = [(load(), answers.pop(0))[0] for _ in range(5)]
    assert (results, loads(load)) == ([1, 1, None, None, 2], 4)


def test_a_proxy_that_answers_to_any_name():
    class Remote:
        def __getattr__(self, name):
            return Remote()

        def __call__(self):
            return 1

    load = cached_by_file()(lambda: [depends_on_value(Remote())])
    assert load() is load()


def test_an_async_function_is_refused():
    with pytest.raises(TypeError, match="not async"):
        depends_on_value(asyncio.sleep, 0)


def test_only_the_answer_counts_and_not_its_files(file):
    config = cached_by_file()(lambda: read_text(file))
    load = cached_by_file()(lambda: depends_on_value(lambda: config()[0]))
    load()
    hidden_edit(file, "own")
    assert [load(), loads(load)] == ["o", 1]
    hidden_edit(file, "new")
    assert load() == "n"


def test_a_method_does_not_keep_its_instance_alive():
    class Store:
        def version(self):
            return 1

        @cached_by_file(__file__)
        def cached(self): ...

        @cached_by_file()
        def load(self):
            depends_on_value(self.cached)
            return [depends_on_value(self.version), depends_on_value(Store.version, self)]

    reference = weakref.ref(store := Store())
    assert store.load() is store.load()
    del store
    assert reference() is None


def test_async_frozen_and_changed(file):
    state, changes = [1], []

    @cached_by_file(on_change=lambda *two: changes.append(two))
    async def load():
        return depends_on_value(state.__getitem__, 0)

    for state[0] in (1, 1, 2):
        assert asyncio.run(load()) == state[0]
    assert changes == [(1, 2)]
    with frozen(file), pytest.raises(RuntimeError, match="frozen"):
        depends_on_value(read_text, file)


def test_the_last_good_value_is_not_served_for_another_answer(file):
    profile = ["a"]

    @cached_by_file(keep_last_on=ValueError)
    def load():
        return int(read_text(file)), depends_on_value(profile.__getitem__, 0)

    write(file, "111")
    load()
    hidden_edit(file, "bad")
    assert load() == (111, "a")
    profile[0] = "b"
    with pytest.raises(ValueError, match="invalid literal"):
        load()


def test_the_listing_names_the_function_and_no_secret(monkeypatch, caplog, no_old_sites):
    caplog.set_level(logging.DEBUG, "filecache")

    @cached_by_file()
    def load():
        depends_on_value(functools.partial(str, "hunter1"))
        return depends_on_value(os.getenv, "hunter2")

    for secret in ("hunter3", "hunter4"):
        monkeypatch.setenv("hunter2", secret)
        load()
    assert site_of(load).value_functions == ("functools.partial", "os.getenv")
    assert "hunter" not in f"{caplog.text} {list_sites()} {audit()}"
