"""Dependencies found while loading."""

import contextlib
import contextvars
import os

import pytest
from support import HOME, hidden_edit, loads, swap_link, write

from filecache import Glob, cached_by_file, depends_on, read_bytes, read_text


def test_includes_are_followed_and_dropped(file):
    first, second = write(file.with_name("one"), "1"), write(file.with_name("two"), "2")
    write(file, "one")
    load = cached_by_file()(lambda: read_text(file.with_name(read_text(file))))
    assert load() == "1"
    hidden_edit(first, "3")
    assert load() == "3"
    hidden_edit(file, second.name)
    assert load() == "2"
    hidden_edit(first, "4")
    assert [load(), loads(load)] == ["2", 3]


def test_search_path_notices_an_earlier_file(clock, file):
    @cached_by_file()
    def load():
        for path in (file.parent / "etc/auth.json", file):
            with contextlib.suppress(FileNotFoundError):
                return read_text(path)
        return None

    clock.settle(load)
    assert [load(), loads(load)] == ["old", 1]
    write(file.parent / "etc/auth.json", "new")
    assert load() == "new"


@pytest.mark.parametrize("declared", [False, True])
def test_a_b_a_is_never_filed_under_a(file, declared):
    @cached_by_file(*[file] * declared)
    def load():
        hidden_edit(file, "bad" if loads(load) == 1 else "old")
        content = read_bytes(file)
        hidden_edit(file, "old")
        return content

    assert [load(), load()] == [b"bad", b"old"]


def test_link_that_swings_away_for_just_the_read(clock, file, monkeypatch):
    link, other = file.with_name("link"), write(file.with_name("other"), "bad")
    link.symlink_to(file)
    trigger = write(file.with_name("trigger"), "1")
    load = cached_by_file(trigger)(lambda: read_bytes(link))
    clock.settle(load)
    write(trigger, "2")
    real = os.open

    def open_elsewhere(path, flags):
        if path != str(link):
            return real(path, flags)
        patch.undo()
        return real(other, flags)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_elsewhere)
        assert load() == b"bad"
    assert load() == b"old"
    swap_link(link, other)
    assert load() == b"bad"


def test_two_reads_that_disagree_are_not_cached(file):
    @cached_by_file()
    def load():
        first = read_text(file)
        hidden_edit(file, "new" if loads(load) == 1 else "old")
        second = read_text(file)
        hidden_edit(file, "old")
        return first + second

    assert [load(), load()] == ["oldnew", "oldold"]


@pytest.mark.by_stat
def test_declared_file_that_is_read_through_us_settles_for_free(clock, file, io_calls):
    load = cached_by_file(file)(lambda: read_text(file))
    clock.settle(load)
    io_calls.clear()
    assert [load(), loads(load), io_calls] == ["old", 1, {"stat": 1}]


@pytest.mark.parametrize("source", [str, lambda p: Glob(p.parent, "*"), lambda p: lambda: p])
def test_depends_on(file, source):
    load = cached_by_file()(lambda: depends_on(source(file)) or file.read_text())
    assert [load(), load(), loads(load)] == ["old", "old", 1]
    hidden_edit(file, "new")
    assert load() == "new"


def test_outside_a_loader_they_simply_read(file):
    depends_on(file)
    assert (read_bytes(file), read_text(file)) == (b"old", "old")
    with pytest.raises(FileNotFoundError):
        read_text(file.with_name("absent"))


def test_context_that_outlives_the_load_adds_nothing(file):
    load = cached_by_file()(lambda: contextvars.copy_context())
    assert load().run(read_text, file) == "old"
    hidden_edit(file, "new")
    load()
    assert loads(load) == 1


@pytest.mark.parametrize(
    "content", [b"\xef\xbb\xbfa\r\n\xc3\xa9\r\n", b"a\r\xc3\xa9\r", b"a\n\xc3\xa9\n"]
)
def test_text_as_people_save_it(file, content):
    file.write_bytes(content)
    assert (read_text(file), read_bytes(file)) == ("a\né\n", content)


def test_other_encodings_are_named_not_guessed(file):
    file.write_text("é", encoding="utf-16")
    assert read_text(file, encoding="utf-16") == "é"
    with pytest.raises(UnicodeDecodeError, match=r"auth\.json.*pass encoding="):
        read_text(file)


def test_tilde_follows_home(clock, tmp_path, monkeypatch):
    load = cached_by_file()(lambda: read_text("~/f"))
    for name in "ab":
        monkeypatch.setenv(HOME, str(write(tmp_path / name / "f", name).parent))
        assert load() == load() == name
    assert loads(load) == 2


@pytest.mark.parametrize("source", ["path", "glob"])
def test_a_loader_that_reads_through_us_and_opens_the_file_too(file, source):
    link, other = file.with_name("link"), write(file.with_name("other"), "bad")
    link.symlink_to(file)

    @cached_by_file(link if source == "path" else Glob(file.parent, "link"))
    def load():
        read_text(link)
        if loads(load) == 1:
            hidden_edit(file, "bad") if source == "path" else swap_link(link, other)
        return link.read_text()

    assert load() == "bad"
    hidden_edit(file, "old") if source == "path" else swap_link(link, file)
    assert load() == "old"


def test_a_swallowed_error_of_a_depends_on_callable_is_not_cached(file):
    pointer = file.with_name("pointer")

    @cached_by_file(file)
    def load():
        with contextlib.suppress(FileNotFoundError):
            depends_on(lambda: pointer.read_text())
            return "found"

    assert load() is None
    write(pointer, "target")
    assert load() == "found"
