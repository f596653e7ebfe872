import asyncio
import contextlib
import os

import pytest
from support import ODD, hidden_edit, loads, signature, site_of, swap_link, write

from filecache import cached_by_file, frozen, list_dir


def lister(folder, **options):
    @cached_by_file(**options)
    def load():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return list_dir(folder)

    return load


def test_names_are_sorted_and_of_every_kind(tmp_path):
    for name in ("b", ".hidden", "a/inner", ODD):
        write(tmp_path / name, "")
    (tmp_path / "dangling").symlink_to("absent")
    expected = [".hidden", "a", "b", "dangling", ODD]
    assert list_dir(os.fsencode(tmp_path)) == lister(tmp_path)() == expected


def test_a_new_folder_in_the_same_tick(clock, tmp_path):
    (folder := tmp_path / "plugins").mkdir()
    inner = lister(folder)
    outer = cached_by_file()(lambda: inner())
    assert outer() == []
    before = signature(folder)
    (folder / "plugin").mkdir()
    assert signature(folder)[::3] == before[::3]  # The control: its times stood still.
    clock.advance(60)
    assert outer() == ["plugin"]


@pytest.mark.parametrize("settled", [False, True])
def test_follows_a_folder_through_its_life(clock, tmp_path, settled):
    load = lister(folder := tmp_path / "link")
    steps = [
        (lambda: None, None),
        (lambda: write(tmp_path / "file", "") and folder.symlink_to("file"), None),
        (lambda: (tmp_path / "one").mkdir() or swap_link(folder, "one"), []),
        (lambda: write(folder / "a", ""), ["a"]),
        (lambda: (folder / "a").rename(folder / "b"), ["b"]),
        (lambda: swap_link(folder, write(tmp_path / "two/c", "").parent), ["c"]),
        (folder.unlink, None),
    ]
    for step, expected in steps:
        step()
        assert load() == expected
        if settled:
            clock.settle(load, load)


@pytest.mark.by_stat
def test_only_the_names_count(clock, file, io_calls):
    load = lister(file.parent)
    load()
    hidden_edit(file, "new")
    write(file.with_name("next"), "end").replace(file)
    clock.settle(load)
    io_calls.clear()
    assert [load(), loads(load), io_calls] == [[file.name], 1, {"stat": 1}]


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("absent", FileNotFoundError),
        pytest.param("auth.json", NotADirectoryError, marks=pytest.mark.not_on_wine("this error")),
    ],
)
def test_absence_is_an_error_as_for_a_read(file, name, error):
    for call in (list_dir, cached_by_file()(list_dir)):
        with pytest.raises(error, match=name):
            call(file.parent / name)


def test_an_unreadable_folder_is_not_cached(tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")

    @cached_by_file()
    def load():
        with contextlib.suppress(OSError):
            return list_dir(loop)

    load(), load()
    assert loads(load) == 2


def test_the_list_is_the_callers_own(tmp_path):
    first = cached_by_file()(lambda: list_dir(tmp_path).append("x"))
    first()
    assert lister(tmp_path)() == []


def test_async_frozen_changed_and_listed(file, io_calls, no_old_sites):
    changes = []

    @cached_by_file(on_change=lambda *two: changes.append(two))
    async def load():
        return await asyncio.to_thread(list_dir, file.parent)

    with frozen(file):
        assert asyncio.run(load()) == ["auth.json"]
    asyncio.run(load())
    file.with_name("b").mkdir()
    asyncio.run(load())
    assert changes == [(["auth.json"], ["auth.json", "b"])]
    assert not io_calls["open"]
    assert [(path.path, path.state) for path in site_of(load).paths] == [(str(file.parent), "racy")]


def test_a_directory_as_a_source_offers_both_ways(tmp_path):
    with pytest.raises(ValueError, match=r"Glob.*list_dir"):
        cached_by_file(tmp_path)
