"""Each load says why it ran."""

import logging
import os
import re
from pathlib import Path

import pytest
from support import audit_of, hidden_edit, site_of, write

from filecache import (
    Glob,
    cached_by_file,
    depends_on_value,
    explain,
    list_dir,
    read_text,
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(clock, tmp_path, monkeypatch, no_old_sites):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cause(caplog):
    """Make a call, and return the cause on which `explain`, the listing and the log agree."""
    caplog.set_level(logging.DEBUG, "filecache")

    def cause(load, *args):
        load(*args)
        found = site_of(load).last_cause
        assert explain(load, *args).cause == found
        assert f": {found}; " in caplog.messages[-1]
        return found.replace(os.sep, "/").removesuffix(", which only its content showed")

    return cause


def test_first_load_eviction_clear_refresh_and_failure(cause):
    @cached_by_file(maxsize=1)
    def load(name):
        return int(read_text(name))

    write("a", "1"), write("b", "2")
    assert [cause(load, name) for name in "aba"] == ["first load", "first load", "evicted"]
    load.cache_clear()
    assert cause(load, "a") == "cleared"
    load.cache_invalidate("a")
    assert cause(load, "a") == "cleared"
    load.cache_refresh("a")
    assert site_of(load).last_cause == "refreshed"
    hidden_edit("a", "x")
    with pytest.raises(ValueError, match="invalid literal"):
        load("a")
    hidden_edit("a", "3")
    assert cause(load, "a") == "after a failure (ValueError)"


def test_a_key_that_was_evicted_long_ago_is_not_called_new(cause):
    @cached_by_file("absent", maxsize=1)
    def load(number): ...

    for number in range(1100):
        load(number)
    assert {cause(load, 500), cause(load, 1090)} == {"evicted", "first load, or evicted earlier"}


def test_which_file_of_a_tree_and_what_happened_to_it(clock, cause):
    tree, one = Glob("d", "*"), cached_by_file()(lambda path: read_text(path))

    @cached_by_file(tree)
    def load():
        return list(map(one, tree.paths()))

    for name in "abc":
        write(f"d/{name}", "old")
    for change, expected in [
        (lambda: write("d/b", "new"), "d/b was edited"),
        (lambda: write("d/a", "longer"), "d/a was edited"),
        (lambda: write("d/c", "old"), "d/c was touched"),
        (lambda: (write("d/a", "longer"), write("d/c", "new")), "d/c was edited"),
        (lambda: write("d/e", "old"), "d/e was added"),
        (lambda: os.unlink("d/b"), "d/b was removed"),
    ]:
        clock.settle(load, load)
        change()
        assert explain(load).next_cause.replace(os.sep, "/") == expected
        assert cause(load) == expected


def test_a_listed_name_an_answer_and_an_inner_clear(cause):
    answers = {"region": "eu"}

    @cached_by_file()
    def inner():
        return list_dir("d"), depends_on_value(answers.get, "region")

    @cached_by_file()
    def load():
        return inner()

    os.mkdir("d"), load(), os.mkdir("d/new")
    assert cause(load) == "d/new was added"
    answers["region"] = "us"
    assert cause(load) == "dict.get gave another answer"
    inner.cache_clear()
    assert cause(load) == f"{site_of(inner).name} was cleared or refreshed"
    assert site_of(load).calls == (site_of(inner).name,)


@pytest.mark.parametrize("read", [read_text, Path.read_text])
def test_the_warning_names_the_broken_file_among_200(clock, caplog, read):
    tree = Glob("d", "*")

    @cached_by_file(tree, keep_last_on=ValueError)
    def load():
        return sum(int(read(path)) for path in tree.paths())

    @cached_by_file()
    def outer():
        return load()

    paths = [write(f"d/{number:03}", "1") for number in range(200)]
    clock.advance(5)
    clock.settle(outer)
    for path in paths:
        write(path, "1")  # As when a deployment writes them all.
    hidden_edit(paths[150], "x")
    assert outer() == 200
    (finding,) = audit_of(load)
    for text in (finding.cause, *caplog.messages):
        assert re.findall(r"'(.*?)'", text.replace("\\\\", os.sep)) == [str(paths[150])]
    assert finding.path == str(paths[150].absolute())

    began = clock.now / 1e9
    clock.advance(60)
    paths[7].unlink()
    outer()
    assert "007" in caplog.messages[-1]
    inner_site, outer_site = site_of(load), site_of(outer)
    assert (inner_site.errors, inner_site.entries, inner_site.last_good_since) == (2, 1, began)
    assert (outer_site.serving_last_good, outer_site.last_good_since) == (True, began)
    assert (outer_site.errors, outer_site.last_error) == (0, None)
    assert inner_site.load_seconds > 0
    write(paths[150], "2")
    load()
    assert not site_of(outer).serving_last_good


def test_failing_lasts_until_a_load_succeeds():
    @cached_by_file()
    def load():
        return int(read_text("a")), int(read_text("b"))

    write("a", "1"), write("b", "1"), load(), hidden_edit("b", "x")
    for _ in range(2):
        with pytest.raises(ValueError, match="invalid literal"):
            load()
        (finding,) = audit_of(load)
        assert (finding.severity, finding.code) == ("warning", "failing")
        assert finding.cause == "a load raised ValueError on 'b'"
    write("b", "2"), load()
    assert audit_of(load) == []
