"""Random changes of files and state, between calls from several threads, against no cache."""

import contextlib
import contextvars
import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PATIENCE, Clock, write

from filecache import cached_by_file, clear_all

NAMES = st.sampled_from("abc")
THREADS = st.integers(0, 2)
LOADERS = ("variable", "closure", "attribute", "context", "local", "table", "outer", "optional")
PLACES = ("variable", "closure", "attribute", "context", "local", "table")
STEPS = st.one_of(
    st.tuples(st.just("call"), THREADS, st.sampled_from(LOADERS), st.booleans()),
    st.tuples(st.just("call"), THREADS, st.sampled_from(LOADERS), st.booleans()),
    st.tuples(st.just("crowd"), st.sampled_from(LOADERS)),
    st.tuples(st.just("pick"), THREADS, st.sampled_from(PLACES), NAMES),
    st.tuples(st.just("write"), NAMES, st.sampled_from(["1", "2", None])),
    st.tuples(st.just("wait"), st.sampled_from([0.3, 3])),
)


def program(decorate, state):
    """Return the same loaders, cached or not."""

    def read(name):
        try:
            return {"lines": [Path(name).read_text()], "name": name}
        except FileNotFoundError:
            return {"lines": []}

    loaders = {
        "variable": decorate(lambda: read(os.environ["PICK"])),
        "closure": decorate(lambda: read(state.get_closure())),
        "attribute": decorate(lambda: read(state.path)),
        "context": (context := decorate(lambda: read(state.variable.get()))),
        "local": (local := decorate(lambda: read(getattr(state.local, "path", "a")))),
        "table": decorate(lambda: read(state.table["paths"][0])),
        "optional": decorate(lambda: {"lines": [os.path.exists(state.path)]}),
    }
    return loaders | {"outer": decorate(lambda: {"lines": [context(), local()["lines"][:]]})}


class State:
    def __init__(self):
        closure = self.path = os.environ["PICK"] = "a"
        self.variable, self.local = contextvars.ContextVar("v", default="a"), threading.local()
        self.table = {"paths": ["a"]}

        def put(name):
            nonlocal closure
            closure = name

        self.get_closure = lambda: closure
        self.setters = {
            "variable": lambda name: os.environ.update(PICK=name),
            "closure": put,
            "attribute": lambda name: setattr(self, "path", name),
            "context": self.variable.set,
            "local": lambda name: setattr(self.local, "path", name),
            "table": lambda name: self.table["paths"].__setitem__(0, name),
        }


def spoil(value):
    if value["lines"] and isinstance(value["lines"][0], dict):
        spoil(value["lines"][0])
    value["lines"].append("spoilt")


@pytest.mark.parametrize("has_coarse_clock", [True, False], ids=["coarse", "accelerated"])
@settings(max_examples=max(settings.default.max_examples // 2, 1))
@given(steps=st.lists(STEPS, min_size=20, max_size=60), keeps_last=st.booleans())
def test_no_call_differs_from_the_plain_function(
    tmp_path_factory, has_coarse_clock, steps, keeps_last
):
    clear_all()
    clock = Clock(tmp_path_factory.mktemp("clock") / "marker")
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(tmp_path_factory.mktemp("state")))
        stack.enter_context(mock.patch.dict(os.environ))
        if has_coarse_clock:
            stack.enter_context(clock.installed())
        threads, state = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(3)], State()
        cached = program(cached_by_file(keep_last_on=[OSError] * keeps_last), state)
        plain = program(lambda function: function, state)

        def call(name, spoils):
            value = cached[name]()
            assert copy.deepcopy(value) == plain[name]()
            if spoils:
                spoil(value)

        for step in steps:
            match step:
                case "call", thread, name, spoils:
                    threads[thread].submit(call, name, spoils).result(PATIENCE)
                case "crowd", name:
                    for each in [thread.submit(call, name, False) for thread in threads]:
                        each.result(PATIENCE)
                case "pick", thread, place, name:
                    threads[thread].submit(state.setters[place], name).result(PATIENCE)
                case "write", name, text:
                    write(name, text) if text else Path(name).unlink(missing_ok=True)
                case "wait", seconds:
                    clock.advance(seconds)
