import asyncio
import json
import logging
import os
import re

import pytest
from support import hidden_edit, loads, site_of, write

from filecache import (
    Glob,
    audit,
    cached_by_file,
    depends_on_value,
    explain,
    file_cache_version,
    list_sites,
    read_text,
)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(clock, tmp_path, monkeypatch, no_old_sites):
    monkeypatch.chdir(tmp_path)


def shown(explanation):
    text = re.sub(r"[\w.]+<locals>", "app", str(explanation))
    return re.sub(r"\d\d:\d\d:\d\d|[\d.]+ m?s", "T", re.sub(r"(?<=\w)  +", "  ", text))


def test_each_state_and_how_it_reads():
    @cached_by_file()
    def settings():
        return read_text("settings.json"), depends_on_value(os.getenv, "REGION")

    @cached_by_file(keep_last_on=ValueError)
    def tenant(name):
        return settings(), int(read_text(name))

    write("settings.json", "{}"), write("b.yaml", "1")
    assert shown(explain(tenant, "b.yaml")) == "app.tenant: absent\nnext call loads: first load"
    tenant("b.yaml")
    assert explain(tenant, name="b.yaml").state == "fresh"
    write("b.yaml", "bad")
    assert explain(tenant, "b.yaml").state == "outdated"
    tenant("b.yaml")
    assert shown(explain(tenant, "b.yaml")).splitlines() == [
        "app.tenant: last good since T (ValueError); loaded T in T",
        "last load: b.yaml was edited",
        "|- b.yaml  edited since the last good load",
        "`- app.settings",
        "   |- settings.json  same",
        "   `- os.getenv  same",
    ]
    os.unlink("settings.json")
    with pytest.raises(FileNotFoundError):
        tenant("b.yaml")
    assert shown(failing := explain(tenant, "b.yaml")).splitlines() == [
        "app.tenant: failing (FileNotFoundError); loaded T in T",
        "last load: settings.json was removed",
        "next call loads: after a failure (FileNotFoundError)",
        "|- b.yaml  edited since the last good load",
        "`- app.settings  raised FileNotFoundError",
        "   `- settings.json  missing since the last good load",
    ]
    assert repr(failing) == str(failing)
    assert json.loads(failing.to_json())["state"] == "failing"


def test_it_changes_no_entry_counter_or_order_of_eviction():
    load = cached_by_file(maxsize=2)(lambda name: [read_text(name)])
    for name in "abc":
        write(name, "old")
    load("a"), (kept := load("b"))
    hidden_edit("a", "new")
    before = site_of(load)
    assert [explain(load, name).state for name in "bac"] == ["fresh", "outdated", "absent"]
    assert site_of(load) == before
    load("c")
    assert load("b") is kept


def test_it_runs_no_loader_that_a_source_or_a_function_calls():
    @cached_by_file()
    def pointer():
        return read_text("pointer")

    by_source = cached_by_file(lambda: pointer())(lambda: None)
    by_answer = cached_by_file()(lambda: depends_on_value(pointer))
    write("pointer", "a"), by_source(), by_answer()
    before = pointer.cache_info()
    assert [explain(by_source).state, explain(by_answer).state] == ["fresh"] * 2
    hidden_edit("pointer", "b")
    assert [explain(by_source).state, explain(by_answer).state] == ["outdated"] * 2
    assert pointer.cache_info() == before


def test_methods_and_async_loaders():
    class Keys:
        @cached_by_file()
        def plain(self, name):
            return read_text(name)

        @classmethod
        @cached_by_file()
        def of_class(cls):
            return read_text("a")

        @cached_by_file()
        async def awaited(self):
            return read_text("a")

    one, other = Keys(), Keys()
    write("a", "old"), one.plain("a"), one.of_class(), asyncio.run(one.awaited())
    calls = [(one.plain, "a"), (Keys.plain, one, "a"), (Keys.of_class,), (one.awaited,)]
    assert {explain(*call).state for call in calls} == {"fresh"}
    assert explain(other.plain, "a").state == "absent"
    hidden_edit("a", "new")
    assert {explain(*call).state for call in calls} == {"outdated"}


def test_an_outer_entry_over_a_last_good_value_or_a_cleared_loader():
    inner = cached_by_file(keep_last_on=ValueError)(lambda: int(read_text("a")))
    outer = cached_by_file()(lambda: inner())
    write("a", "1"), outer(), hidden_edit("a", "x"), outer()
    found = explain(outer)
    assert (found.state, found.error) == ("last-good", "ValueError")
    assert [part.status for part in found.parts] == [
        "last good (ValueError)",
        "edited since the last good load",
    ]
    inner.cache_clear()
    assert explain(outer).state == "outdated"


def test_a_large_tree_fits_one_screen_with_the_change_on_top():
    tree, one = Glob("d", "*"), cached_by_file()(lambda path: read_text(path))
    load = cached_by_file(tree)(lambda: list(map(one, tree.paths())))
    paths = [write(f"d/{number}", "old") for number in range(2000)]
    load(), hidden_edit(paths[1234], "new")
    lines = shown(explain(load)).splitlines()
    assert len(lines) <= 23
    assert lines[4] == f"|  |- {paths[1234]}  edited"
    assert "|  `- and 1,988 more  same" in lines


def test_deep_chains_and_diamonds_are_quick_and_short():
    @cached_by_file(maxsize=None)
    def level(depth, side):
        return read_text("a") if not depth else (level(depth - 1, 0), level(depth - 1, 1))[0]

    write("a", "old")
    for depth in range(61):
        level(depth, 0), level(depth, 1)
    write("a", "longer")
    lines = str(explain(level, 60, 0)).splitlines()
    assert (len(lines), lines[2]) == (23, "next call loads: a was edited")


def test_no_secret_shows_and_a_name_stays_text(caplog):
    caplog.set_level(logging.DEBUG, "filecache")
    path = write("key" if os.name == "nt" else "key\x1b[2J\n{0}", "9876501234")

    @cached_by_file(keep_last_on=ValueError)
    def load(password):
        return depends_on_value(str, password), int(read_text(path))

    load("hunter2"), write(path, "hunter3"), load("hunter2")
    found = explain(load, "hunter2")
    text = f"{found} {found.to_json()} {caplog.text} {list_sites()} {audit()}"
    secrets = ["hunter", "9876501234", file_cache_version(path).digest[:12], "\x1b"]
    assert (loads(load), [secret for secret in secrets if secret in text]) == (2, [])


def test_anything_but_a_loader_is_refused():
    with pytest.raises(TypeError, match="takes a function with @cached_by_file"):
        explain(print)


def test_a_failure_is_not_taken_for_that_of_a_key_with_the_same_hash():
    load = cached_by_file("a")(lambda number: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        load(-1)
    assert [explain(load, -1).state, explain(load, -2).state] == ["failing", "absent"]


def test_a_file_that_cannot_be_read_is_not_called_the_same(tmp_path):
    @cached_by_file()
    def load():
        try:
            return read_text(tmp_path)
        except OSError:
            return ""

    load()
    assert [part.status for part in explain(load).parts] == ["unreadable"]
