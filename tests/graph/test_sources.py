"""Sources chosen per call."""

import asyncio
import functools

import pytest
from support import hidden_edit, loads, write

from filecache import Glob, Stamp, cached_by_file, read_text


def test_callable_gets_the_arguments_it_names_with_defaults(file):
    given = []

    def source(name, unknown=0, mode=None, *, folder):
        given.append((name, unknown, mode, folder))

    cached_by_file(source)(lambda folder, ignored, name="a", *, mode="r": None)("f", ignored=1)
    assert set(given) == {("a", 0, "r", "f")}


def test_name_that_the_loader_lacks_fails_at_decoration():
    with pytest.raises(TypeError, match="needs 'path', which is not a parameter"):
        cached_by_file(lambda path: path)(lambda name: None)


def test_two_profiles_never_share_a_value(clock, tmp_path):
    paths = [write(tmp_path / name, name) for name in "ab"]
    load = cached_by_file(lambda: paths[0], key=lambda: 0)(lambda: paths[0].read_text())
    for expected in "abab":
        assert load() == expected
        paths.reverse()
    assert loads(load) == 2
    hidden_edit(paths[0], "c")
    assert load() == "c"


@pytest.mark.parametrize(
    "shape",
    [
        str,
        lambda path: [None, path.with_name("absent"), path],
        lambda path: (item for item in [path]),
        lambda path: Glob(path.parent, "*.json"),
    ],
)
def test_what_a_callable_may_return(file, shape):
    load = cached_by_file(functools.partial(lambda shape, path: shape(path), shape))(
        lambda path: path.read_text()
    )
    assert [load(file), load(file), loads(load)] == ["old", "old", 1]
    hidden_edit(file, "new")
    assert load(file) == "new"


def test_none_means_no_file(file):
    load = cached_by_file(lambda path: path)(lambda path: path and path.read_text())
    assert [load(None), load(None), load(file), loads(load)] == [None, None, "old", 2]


def test_other_results_are_refused(file):
    with file.open() as opened:
        for result in (3, opened):
            with pytest.raises(TypeError, match="must return a path"):
                cached_by_file(lambda path: path)(lambda path: None)(result)


def test_attribute_of_self_is_read_on_every_call(clock, file):
    class Store:
        path = file

        @cached_by_file(lambda self: self.path)
        def load(self):
            return self.path.read_text()

    store = Store()
    clock.settle(store.load, store.load)
    store.path = write(file.with_name("other"), "new")
    assert store.load() == "new"


@pytest.mark.parametrize("options", [{}, {"keep_last_on": ValueError}])
def test_switch_during_a_load_files_nothing_under_the_old_profile(clock, tmp_path, options):
    paths = [write(tmp_path / name, name) for name in "ab"]
    clock.advance(10)

    @cached_by_file(lambda: paths[0], **options)
    async def load():
        return read_text(paths[0])

    async def switch():
        paths.reverse()

    async def main():
        await asyncio.gather(load(), switch())
        await switch()
        return await load()

    assert asyncio.run(main()) == "a"


def test_name_passed_through_kwargs_reaches_the_callable(file):
    load = cached_by_file(lambda path=None: path)(lambda **options: options["path"].read_text())
    load(path=file)
    hidden_edit(file, "new")
    assert load(path=file) == "new"


def test_callable_outside_a_decorator_gets_no_arguments():
    with pytest.raises(TypeError, match="given no arguments"):
        Stamp.take(lambda self: self.path)
