import asyncio
import gc
import os
import threading
from pathlib import Path

import pytest
from support import PATIENCE, connect, hidden_edit, in_thread, loads, swap_link, write

from filecache import Glob, Watcher, audit, cached_by_file, clear_all, frozen, list_sites


@pytest.mark.parametrize("gap", [0, 60])
def test_a_hidden_edit_is_told_once(clock, file, gap):
    watcher, other = Watcher(file), Watcher(file)
    assert watcher.changed() == []
    hidden_edit(file, "new")
    clock.advance(gap)
    assert [watcher.changed(), watcher.changed(), other.changed()] == [[file], [], [file]]


@pytest.mark.by_stat
def test_a_touch_counts_and_settling_does_not(clock, file, io_calls):
    watcher = Watcher(file)
    for _ in range(10):
        assert watcher.changed() == []
        clock.advance(0.5)
    io_calls.clear()
    assert [watcher.changed(), io_calls] == [[], {"stat": 1}]
    os.utime(file)
    assert watcher.changed() == [file]


@pytest.mark.parametrize("settled", [False, True])
def test_added_removed_and_written(clock, tmp_path, settled):
    kept, written, removed = (write(tmp_path / f"tree/{name}", "old") for name in "abc")
    watcher = Watcher(Glob(tmp_path / "tree", "**/*"), later := tmp_path / "z", written)
    if settled:
        clock.settle(watcher.changed, watcher.changed)
    write(written, "new"), removed.unlink(), write(later, "")
    added = write(tmp_path / "tree/d/e", "")
    assert watcher.changed() == [written, removed, added, later]
    write(scratch := kept.with_name("scratch"), ""), scratch.unlink()
    assert watcher.changed() == []


def test_paths_are_spelt_as_they_were_given(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policies = Glob("policies", "*")
    watcher = Watcher(policies, "./policies/a")
    write("policies/a", "")
    assert watcher.changed() == policies.paths() == [Path("policies/a")]


def test_callables_and_links_are_followed(file):
    chosen, other = [file], write(file.with_name("other"), "old")
    (link := file.with_name("link")).symlink_to(file)
    watcher = Watcher(lambda: chosen[0], link)
    chosen[0] = other
    assert watcher.changed() == [file, other]
    swap_link(link, other)
    assert watcher.changed() == [link]


def test_always_digest(clock, file):
    clock.tick = 10**15
    watcher, control = Watcher(file, always_digest=True), Watcher(file, kernel_events=False)
    clock.settle(watcher.changed, control.changed)
    hidden_edit(file, "new")
    assert (watcher.changed(), control.changed()) == ([file], [])


def test_a_commit_to_a_database(clock, tmp_path):
    with connect(path := tmp_path / "db", "pragma journal_mode=wal; create table t(x)") as db:
        watcher = Watcher(path)
        clock.settle(watcher.changed)
        db.execute("insert into t values (1)")
        assert [watcher.changed(), watcher.changed()] == [[path], []]


def test_among_threads_each_change_is_told_once(file):
    watcher, barrier = Watcher(file), threading.Barrier(8)
    for number in range(50):
        hidden_edit(file, f"{number:03}")
        asks = [in_thread(lambda: (barrier.wait(PATIENCE), watcher.changed())[1]) for _ in range(8)]
        assert [path for ask in asks for path in ask.result(PATIENCE)] == [file]


@pytest.mark.by_stat
def test_a_folder_that_cannot_be_listed_loses_nothing(file, monkeypatch):
    def refuse(path):
        raise PermissionError

    watcher = Watcher(Glob(file.parent, "*"))
    hidden_edit(file, "new")
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        with pytest.raises(PermissionError):
            watcher.changed()
    assert watcher.changed() == [file]


def test_a_frozen_file_is_not_opened_and_is_compared_after_the_thaw(file, io_calls):
    watcher = Watcher(file)
    hidden_edit(file, "new")
    io_calls.clear()
    with frozen(file):
        assert watcher.changed() == watcher.changed() == Watcher(file).changed() == []
    assert not io_calls["open"]
    assert watcher.changed() == [file]


def test_a_loader_that_asks_depends_on_its_sources(clock, file):
    watcher = Watcher(file)
    clock.settle(watcher.changed, watcher.changed)

    @cached_by_file()
    async def load():
        return watcher.changed()

    assert [asyncio.run(load()), asyncio.run(load()), loads(load)] == [[], [], 1]
    write(file, "new")
    assert asyncio.run(load()) == [file]


def test_those_of_one_line_are_one_site_while_they_live(file, no_old_sites):
    def mine():
        return [site for site in list_sites() if "one_line_are_one_site" in site.name]

    def watch(path):
        return Watcher(path)

    watchers = [watch(file), watch(absent := file.with_name("absent"))]
    (site,) = mine()
    assert site.name.endswith(".watch.<Watcher>")
    assert (site.file, site.sources) == (__file__, (str(file), str(absent)))
    assert [path.state for path in site.paths] == ["missing", "racy"]
    assert [found.code for found in audit() if found.site == site.name] == ["missing-file"]
    del watchers
    gc.collect()
    assert mine() == []


def test_a_loader_that_makes_one_depends_on_its_sources(file):
    load = cached_by_file()(lambda: Watcher(file) and file.read_text())
    load()
    hidden_edit(file, "new")
    assert load() == "new"


def test_a_file_that_becomes_a_folder(file):
    watcher = Watcher(file)
    file.unlink(), file.mkdir()
    assert [watcher.changed(), watcher.changed()] == [[file], []]


def test_misuse(tmp_path):
    with pytest.raises(ValueError, match="is a directory"):
        Watcher(tmp_path)
    with pytest.raises(TypeError, match="given no arguments"):
        Watcher(lambda path: path)


def test_is_current_consumes_nothing_and_stays_false_until_the_ask(clock, file):
    watcher = Watcher(file)
    clock.settle(watcher.is_current)
    assert watcher.is_current()
    write(file, "one")
    assert watcher.changed() == [file]
    hidden_edit(file, "two")
    assert not watcher.is_current()
    hidden_edit(file, "one")
    assert [watcher.is_current(), watcher.is_current()] == [False, False]
    assert [watcher.changed(), watcher.is_current(), watcher.changed()] == [[file], True, []]


@pytest.mark.parametrize("size", [3, 2**20 + 1], ids=["many", "large"])
@pytest.mark.parametrize("ask", ["changed", "is_current"])
def test_a_hidden_edit_is_told_though_the_file_now_looks_old(clock, tmp_path, size, ask):
    files = [write(tmp_path / f"{n:03}.txt", "a" * (size if n < 2 else 1)) for n in range(100)]
    watcher = Watcher(Glob(tmp_path, "*.txt"))
    for file in files[:2]:
        hidden_edit(file, "b" * size)
    clear_all()  # The process forgets that it has seen these versions young.
    clock.advance(2.2)
    assert ask == "changed" or not watcher.is_current()
    assert [watcher.changed(), watcher.changed()] == [files[:2], []]
