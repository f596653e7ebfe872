import functools

import pytest

from filecache import Glob, cached_by_file


def generator():
    yield


async def async_generator():
    yield


async def coroutine(*args): ...


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        (generator, "return a list"),
        (async_generator, "return a list"),
        (staticmethod(generator), "return a list"),
        (property(len), "below @property"),
        (functools.cached_property(len), "below @cached_property"),
        (3, "above a def"),
    ],
)
def test_bad_target(target, advice):
    with pytest.raises(TypeError, match=advice):
        cached_by_file("f")(target)


@pytest.mark.parametrize(
    ("loader", "advice"),
    [(lambda: generator(), "return a list"), (lambda: coroutine(), "async def")],
)
def test_result_that_can_be_used_only_once(loader, advice):
    with pytest.raises(TypeError, match=advice):
        cached_by_file()(loader)()


def test_forgotten_parentheses():
    class Store:
        @cached_by_file
        def method(self): ...

    @cached_by_file
    def load(name="a"): ...

    for call in (load, lambda: load("a"), lambda: load(name="a"), Store().method):
        with pytest.raises(TypeError, match="needs parentheses"):
            call()
    with pytest.raises(TypeError, match="parentheses"):
        cached_by_file(coroutine)


def test_directory_as_a_source(tmp_path):
    with pytest.raises(ValueError, match="write Glob"):
        cached_by_file(tmp_path)
    with pytest.raises(ValueError, match="write Glob"):
        cached_by_file(lambda: tmp_path)(lambda: None)()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"maxsize": -1}, ValueError),
        ({"maxsize": "10"}, TypeError),
        ({"maxsize": 1.5}, TypeError),
        ({"maxsize": True}, TypeError),
        ({"key": "name"}, TypeError),
        ({"copy": "deep"}, TypeError),
        ({"on_change": coroutine}, TypeError),
        ({"keep_last_on": ("ValueError",)}, TypeError),
        ({"keep_last_on": KeyboardInterrupt}, TypeError),
        ({"tags": (1,)}, TypeError),
    ],
)
def test_bad_option_shows_a_good_one(options, error):
    with pytest.raises(error, match=f"{next(iter(options))}="):
        cached_by_file("f", **options)


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [(None, TypeError, "NoneType"), (3, TypeError, "int"), ("", ValueError, "empty")],
)
def test_bad_source(source, error, cause):
    with pytest.raises(error, match=cause):
        cached_by_file(source)


@pytest.mark.parametrize("pattern", ["", ".", "/etc/*", "../*", "**.md"])
def test_bad_pattern(pattern):
    with pytest.raises(ValueError, match=r"\*\*/\*\.md"):
        Glob("root", pattern)
