import copy
import dataclasses
import gc
import inspect
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest
from support import hidden_edit

from filecache import cached_by_file


@cached_by_file(__file__)
def double(number: int = 1) -> int:
    """Twice as much."""
    return 2 * number


@dataclasses.dataclass
class Store:
    """Equal to its like, and unhashable."""

    @cached_by_file(__file__)
    def method(self, name="a") -> "Store":
        """A method."""
        return [id(self), name]

    @cached_by_file(__file__)
    def odd(this):
        return [id(this)]

    @property
    @cached_by_file(__file__)
    def attribute(self):
        return [id(self)]

    @cached_by_file(__file__)
    @classmethod
    def inner_class(cls, name):
        return [cls, name]

    @classmethod
    @cached_by_file(__file__)
    def outer_class(cls, name):
        return [cls, name]

    @cached_by_file(__file__)
    @staticmethod
    def inner_static(name):
        return [name]

    @staticmethod
    @cached_by_file(__file__)
    def outer_static(name):
        return [name]


class Child(Store):
    pass


@pytest.mark.parametrize("use", [lambda s: s.method(), lambda s: s.odd(), lambda s: s.attribute])
def test_per_instance_without_keeping_it_alive(use):
    one, two = Store(), Store()
    assert use(one) is use(one)
    assert (use(one)[0], use(two)[0]) == (id(one), id(two))
    reference = weakref.ref(one)
    del one
    assert reference() is None


def test_entry_goes_with_its_instance():
    Store.method.cache_clear()
    for _ in range(20):  # CPython reuses the address at once.
        Store().method()
    assert Store.method.cache_info() == (0, 20, 128, 0)


def test_ways_to_call_a_method():
    store = Store()
    assert store.method() is Store.method(store) is Store.method(self=store, name="a")


def test_invalidate_is_bound():
    one, two = Store(), Store()
    kept = two.method()
    one.method(), Store.inner_class("a"), Store.inner_static("a")
    assert one.method.cache_invalidate()
    assert not Store.method.cache_invalidate(one)
    assert one.inner_class.cache_invalidate("a")
    assert one.inner_static.cache_invalidate("a")
    assert two.method() is kept


@pytest.mark.parametrize("name", ["inner_class", "outer_class"])
def test_class_methods(name):
    assert getattr(Store, name)("a") is getattr(Store(), name)("a")
    assert getattr(Store, name)("a") == [Store, "a"]
    assert getattr(Child, name)("a") == [Child, "a"]


@pytest.mark.parametrize("name", ["inner_static", "outer_static"])
def test_static_methods_are_keyed_by_value(name):
    assert getattr(Store, name)(10**30) is getattr(Child(), name)(int("1" + "0" * 30))


def test_instance_without_weak_references(file):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        name: str

        @cached_by_file(file)
        def load(self):
            return self.name + file.read_text()

    assert [Slotted(name).load() for name in "ab"] == ["aold", "bold"]


def test_bound_method_as_the_loader(file):
    class Holder:
        load = cached_by_file(file)(file.read_text)

    assert Holder().load() == "old"
    hidden_edit(file, "new")
    assert Holder().load() == Holder.load() == "new"


def test_looks_like_the_function():
    assert (double.__name__, double.__doc__) == ("double", "Twice as much.")
    assert str(inspect.signature(double)) == "(number: int = 1) -> int"
    assert double.__wrapped__(4) == 8
    assert copy.copy(double) is copy.deepcopy(double) is double
    assert "cache_clear" in dir(double)
    with pytest.raises(TypeError):
        mock.create_autospec(double)(1, 2)


def test_looks_like_the_method():
    store = Child()
    method = store.method
    assert inspect.ismethod(method)
    assert method.__self__ is store
    assert (method.__name__, method.__doc__, method.__module__) == ("method", "A method.", __name__)
    assert list(inspect.signature(method).parameters) == ["name"]
    assert method == store.method != Child().method
    assert method in {store.method}
    assert "cache_clear" in dir(method)
    assert copy.copy(method)() is method()
    twin, twin_method = copy.deepcopy([store, method])
    assert twin_method.__self__ is twin is not store


def test_pickles_by_reference():
    def round_trip(value):
        return pickle.loads(pickle.dumps(value))

    assert round_trip(double) is double
    assert round_trip(Store().method)("b")[1] == round_trip(Store.method)(Store(), "b")[1] == "b"
    for name in ("inner_class", "outer_class", "inner_static", "outer_static"):
        assert round_trip(getattr(Child, name))("a") is getattr(Child, name)("a")


def test_goes_to_a_process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(double, [1, 2])) == [2, 4]


def test_outer_method_does_not_pin_its_instance_through_an_inner_one(file):
    class Profile:
        path = file

        @cached_by_file(lambda self: self.path)
        def inner(self):
            return self.path.read_text()

        @cached_by_file()
        def outer(self):
            return [self.inner()]

    profile = Profile()
    assert profile.outer() is profile.outer()
    reference = weakref.ref(profile)
    del profile
    gc.collect()
    assert reference() is None
