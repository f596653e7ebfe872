"""copy= and on_change=."""

import os
import threading

import pytest
from support import PATIENCE, hidden_edit, in_thread, reader, write

from filecache import cached_by_file


@pytest.fixture
def changes():
    class Changes(list):
        def __call__(self, old, new):
            self.append((old, new))

    return Changes()


def test_copies_are_deep_from_the_first_call_on(clock, file):
    load = cached_by_file(file, copy=True)(lambda: {"users": ["a"]})
    for _ in range(4):
        assert load() == {"users": ["a"]}
        load()["users"].append("b")
        clock.advance(2)


def test_own_copier(file):
    assert reader(file, copy=str.upper)() == "OLD"


def test_fires_once_per_change_of_content(clock, file, changes):
    load = reader(file, on_change=changes)
    load()
    hidden_edit(file, "new")
    assert changes == []
    load()
    assert changes == [("old", "new")]
    clock.settle(load)
    os.utime(file)
    clock.settle(load)
    write(file, "new")
    clock.settle(load)
    load.cache_clear()
    load()
    assert changes == [("old", "new")]


def test_touch_of_a_large_file_is_no_change(clock, file, changes):
    write(file, "x" * (2 << 20))
    clock.advance(5)
    load = reader(file, on_change=changes)
    load()
    os.utime(file)
    load()
    assert len(changes) == 0


@pytest.mark.parametrize(("mended", "expected"), [("111", []), ("222", [(111, 222)])])
def test_a_broken_spell_is_no_change(file, changes, mended, expected):
    write(file, "111")
    load = cached_by_file(file, on_change=changes)(lambda: int(file.read_text()))
    load()
    hidden_edit(file, "bad")
    with pytest.raises(ValueError, match="invalid literal"):
        load()
    hidden_edit(file, mended)
    load()
    assert changes == expected


def test_fires_once_among_threads(file, changes):
    load = reader(file, on_change=changes)
    load()
    hidden_edit(file, "new")
    barrier = threading.Barrier(16)
    for call in [in_thread(lambda: (barrier.wait(PATIENCE), load())) for _ in range(16)]:
        call.result(PATIENCE)
    assert changes == [("old", "new")]


def test_runs_outside_our_locks(file):
    seen = []

    def on_change(old, new):
        seen.append(in_thread(lambda: (load.cache_clear(), load())[1]).result(PATIENCE))

    load = reader(file, on_change=on_change)
    load()
    hidden_edit(file, "new")
    assert [load(), seen] == ["new", ["new"]]


def test_callback_gets_copies(file):
    load = cached_by_file(file, copy=True, on_change=lambda old, new: new.clear())(lambda: [1])
    load()
    hidden_edit(file, "new")
    assert load() == [1]


def test_callback_errors_are_logged_by_type(file, caplog):
    load = reader(file, on_change=lambda old, new: int(new))
    load()
    hidden_edit(file, "sk!")
    assert load() == "sk!"
    assert "on_change raised ValueError" in caplog.text
    assert "sk!" not in caplog.text
