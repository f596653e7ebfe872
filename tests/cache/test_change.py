"""copy= and on_change=."""

import contextlib
import os
import threading

import pytest
from support import PATIENCE, READING_A_FOLDER, hidden_edit, in_thread, loads, reader, write

from filecache import cached_by_file, frozen, read_text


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


def test_edit_during_the_first_load_is_a_change(file, changes):
    @cached_by_file(file, on_change=changes)
    def load():
        text = file.read_text()
        hidden_edit(file, "new")
        return text

    load(), load()
    assert changes == [("old", "new")]


def test_an_unreadable_optional_file_silences_nothing(file, changes):
    @cached_by_file(on_change=changes)
    def load():
        with contextlib.suppress(READING_A_FOLDER):
            read_text(file.parent)
        return read_text(file)

    load(), load()
    hidden_edit(file, "new")
    load(), load()
    assert changes == [("old", "new")]


def test_inner_callback_waits_for_the_outer_load_to_end(file):
    log, seen = write(file.with_name("log"), "1"), []

    def on_change(old, new):
        seen.append((read_text(log), in_thread(outer).result(PATIENCE)))

    inner = reader(file, on_change=on_change)
    outer = cached_by_file()(lambda: inner())
    outer()
    hidden_edit(file, "new")
    assert [outer(), seen] == ["new", [("1", "new")]]
    hidden_edit(log, "2")
    assert [outer(), loads(outer)] == ["new", 2]


def test_frozen_values_never_reach_the_callback(file, changes):
    load = reader(file, on_change=changes)
    with frozen(file.with_name("config")):
        load()
        hidden_edit(file, "new")
        assert load() == "new"
    assert changes == []
