"""A cached loader beside a real function and a real method, attribute by attribute."""

import functools
import inspect
import os
import types
import typing
import weakref

import pytest
import wrapt
from support import python

from filecache import cached_by_file


def make_class(decorate):
    def function(number: int, name: "str" = "a", *, flag: bool = False) -> list[str]:
        """Text."""
        return [name]

    function.label = "custom"

    class Store:
        plain = staticmethod(decorate(function))

        @decorate
        def method(self, name: str = "a") -> list[str]:
            """Text."""
            return [name]

        @decorate
        async def coroutine(self) -> int: ...

        @decorate
        @classmethod
        def on_class(cls, name: str = "a") -> list[str]:
            return [name]

        @decorate
        @staticmethod
        def static(name: str = "a") -> list[str]:
            return [name]

    return Store


Real, Cached = make_class(lambda function: function), make_class(cached_by_file(__file__))
NAMES = ["plain", "method", "coroutine", "on_class", "static"]
QUESTIONS = [
    typing.get_type_hints,
    inspect.signature,
    inspect.get_annotations,
    inspect.getfullargspec,
    inspect.getdoc,
    inspect.getsource,
    inspect.getmodule,
    inspect.isfunction,
    inspect.ismethod,
    inspect.isroutine,
    inspect.iscoroutinefunction,
    callable,
    bool,
    vars,
    lambda it: isinstance(it, classmethod | staticmethod),
    lambda it: repr(it).partition(" at ")[0],
    lambda it: f"{it}" == str(it) == repr(it),
    lambda it: vars(functools.wraps(it)(lambda: 0)).keys(),
]


@pytest.fixture(params=[(name, bound) for name in NAMES for bound in (False, True)], ids=str)
def pair(request):
    name, bound = request.param
    return [getattr(kind() if bound else kind, name) for kind in (Real, Cached)]


def test_attributes(pair):
    real, cached = pair
    assert set(dir(cached)) - set(dir(real)) == {
        f"cache_{verb}" for verb in ("clear", "info", "invalidate", "refresh")
    }
    for name in {*dir(real), *dir(types.FunctionType)} - {"__self__", "__func__"}:
        if hasattr(real, name):
            ours, theirs = getattr(cached, name), getattr(real, name)
            assert (
                ours == theirs
                or (inspect.isroutine(theirs) and callable(ours))
                or name == "__annotate__"
            ), name
    for name in ("__self__", "__func__", "absent"):
        assert hasattr(cached, name) == hasattr(real, name)


def test_questions(pair):
    real, cached = pair
    assert [ask(cached) for ask in QUESTIONS] == [ask(real) for ask in QUESTIONS]


@pytest.mark.parametrize("name", ["method", "on_class"])
def test_the_parts_of_a_method(name):
    store = Cached()
    method = getattr(store, name)
    assert method.__func__(method.__self__) is method()
    assert weakref.WeakMethod(method)()() is method()
    assert method == types.MethodType(method.__func__, method.__self__) == getattr(store, name)
    assert hash(method) == hash(types.MethodType(method.__func__, method.__self__))
    assert method.__wrapped__() == method()
    assert method.__wrapped__() is not method()
    with pytest.raises(AttributeError):
        method.label = 1


def test_access_through_the_class_gives_the_function():
    assert Cached.method is Cached.method is Cached().method.__func__
    assert Cached.static is Cached().static


def test_a_method_stays_bound_in_another_class():
    store = Cached()
    assert type("Holder", (), {"load": store.method})().load() is store.method()


def test_two_sites_of_one_function_are_two_functions():
    first, second = (cached_by_file(path)(make_class) for path in "ab")
    assert first != second
    assert len({first, second, first}) == 2


def test_singledispatch():
    @functools.singledispatch
    def load(value): ...

    @load.register
    @cached_by_file(__file__)
    def _(value: int):
        return [value]

    assert load(1) is load(1) is not None


def test_other_descriptors_bind_as_they_would():
    class Callable:
        def __call__(self, *args):
            return args

    class Store:
        memoised = cached_by_file(__file__)(functools.cache(lambda self: [self]))
        unbound = cached_by_file(__file__)(Callable())

    store = Store()
    assert (store.memoised(), store.unbound()) == ([store], ())


@pytest.mark.long
@pytest.mark.skipif("WRAPT_DISABLE_EXTENSIONS" in os.environ, reason="this is that run")
def test_the_same_on_wrapts_python_build():
    assert wrapt.CallableObjectProxy.__module__ != "wrapt.wrappers"
    methods = __file__.replace("likeness", "methods")
    result = python("-m", "pytest", "-q", __file__, methods, WRAPT_DISABLE_EXTENSIONS="1")
    assert result.returncode == 0, result.stdout


def test_the_call_method_can_be_inspected_and_decorated():
    double = cached_by_file(__file__)(lambda number: 2 * number)
    kinds = [each.kind for each in inspect.signature(double.__call__).parameters.values()]
    assert kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]
    assert cached_by_file()(double.__call__)(4) == 8
