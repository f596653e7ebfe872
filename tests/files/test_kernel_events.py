"""``kernel_events=True``: what it spares, and edits that a watch on the file alone misses."""

import asyncio
import contextlib
import copy
import errno
import functools
import gc
import inspect
import mmap
import os
import select
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
from internals import setting
from support import (
    connect,
    hidden_edit,
    in_thread,
    inotify_descriptors,
    kernel_watches,
    loads,
    open_files,
    python_calls,
    reader,
    signature,
    site_of,
    swap_link,
    write,
)

from filecache import (
    Glob,
    Watcher,
    audit,
    cached_by_file,
    clear_all,
    depends_on_value,
    frozen,
    list_dir,
    read_bytes,
    read_text,
)

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs inotify"),
    pytest.mark.usefixtures("clock"),
]

listening = functools.partial(cached_by_file, kernel_events=True)
plain = functools.partial(cached_by_file, kernel_events=False)


def text_or_none(path):
    @listening()
    def load():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return read_text(path)

    return load


def tree_loader(root, pattern="**/*.json", inner_events=False):
    tree, one = Glob(root, pattern), cached_by_file(kernel_events=inner_events)(read_text)
    return listening(tree)(lambda: {path.name: one(path) for path in tree.paths()}), one


def ways(load):
    gc.collect()
    return {Path(info.path).name: info.checked_by for info in site_of(load).paths}


def fallbacks(load):
    gc.collect()
    found = (each for each in audit() if each.site == site_of(load).name)
    return [each.cause for each in found if each.code == "events-fallback"]


@pytest.fixture
def tree(tmp_path):
    for number in range(60):
        write(tmp_path / "tree" / str(number % 3) / f"{number}.json", "old")
    return tmp_path / "tree"


def test_a_hit_touches_no_file_even_just_after_a_write(clock, file, io_calls):
    load = reader(file, kernel_events=True)
    load()
    for seconds in (0, 1, 5):
        clock.advance(seconds)
        io_calls.clear()
        assert load() == "old"
        assert not io_calls
    assert loads(load) == 1  # Not even the extra run.


def test_same_size_edits_in_one_tick(file):
    threads, load = threading.active_count(), reader(file, kernel_events=True)
    for text in ("one", "two", "one"):
        load()
        hidden_edit(file, text)
        assert load() == text
    assert threading.active_count() == threads


def test_a_read_is_hashed_once(file, io_calls):
    io_calls.clear()
    assert listening()(lambda: read_bytes(file))() == b"old"
    assert io_calls["open"] == 1


def test_a_b_a_within_a_load_still_gets_its_extra_run(clock, file):
    @listening(file)
    def load():
        hidden_edit(file, "bad") if loads(load) == 1 else None
        text = file.read_text()
        hidden_edit(file, "old") if loads(load) == 1 else None
        return text

    assert load() == "bad"
    clock.advance(3)
    assert load() == "old"


def test_an_event_that_changed_nothing_is_no_reload(file, io_calls):
    load = listening()(lambda: read_text(file))
    load()
    file.open("r+").close()
    file.parent.chmod(0o750)
    load()
    io_calls.clear()
    assert load() == "old"
    assert not io_calls
    assert loads(load) == 1


@pytest.mark.parametrize("inner_events", [False, True])
@pytest.mark.parametrize("how", ["in place", "by rename"])
def test_one_edit_in_a_tree_parses_that_file_alone(clock, tree, io_calls, inner_events, how):
    load, one = tree_loader(tree, inner_events=inner_events)
    load()
    if how == "in place":
        hidden_edit(tree / "1/1.json", "new")
    else:
        write(tree / "1/.saving", "new").replace(tree / "1/1.json")
    io_calls.clear()
    assert load()["1.json"] == "new"
    assert loads(one) == 61
    assert not io_calls["scandir"]
    # An inner loader without the option checks its own file, as it would anywhere.
    assert io_calls.total() < 12 + (0 if inner_events else 2 * 60)


def test_other_files_in_the_same_folders_cost_nothing(tree, io_calls):
    load, _ = tree_loader(tree)
    first = load()
    for name in ("0/log.txt", "notes", "../neighbour.json"):
        for change in (Path.touch, lambda path: path.write_text("more"), Path.unlink):
            change(tree / name)
            io_calls.clear()
            assert load() is first
            assert not io_calls


@pytest.mark.parametrize(
    ("change", "added", "removed"),
    [
        (lambda tree: write(tree / "0/new.json", ""), {"new.json"}, set()),
        (lambda tree: write(tree / "a/b/c/new.json", ""), {"new.json"}, set()),
        (lambda tree: (tree / "0/0.json").unlink(), set(), {"0.json"}),
        (lambda tree: (tree / "0/0.json").rename(tree / "0/0.txt"), set(), {"0.json"}),
        (lambda tree: (tree / "../out").rename(tree / "in"), {"far.json"}, set()),
        (lambda tree: (tree / "in").symlink_to("../out"), {"far.json"}, set()),
        (lambda tree: (tree / "new.json").symlink_to("../out/far.json"), {"new.json"}, set()),
        (lambda tree: os.link(tree / "0/0.json", tree / "new.json"), {"new.json"}, set()),
    ],
)
def test_listings(tree, change, added, removed):
    write(tree.parent / "out/far.json", "")
    load, _ = tree_loader(tree)
    before = set(load())
    change(tree)
    assert set(load()) == (before | added) - removed


def test_a_listing_that_is_absent_at_first(tmp_path):
    load, _ = tree_loader(tmp_path / "a/b")
    assert load() == {}
    write(tmp_path / "a/b/c/1.json", "1")
    assert load() == {"1.json": "1"}


def test_list_dir(file):
    load = listening()(lambda: list_dir(file.parent))
    load()
    (file.parent / "sub").mkdir()
    assert load() == ["auth.json", "sub"]
    assert ways(load) == {file.parent.name: "events"}


def test_a_file_that_is_absent_with_its_folders(tmp_path, io_calls):
    load = text_or_none(path := tmp_path / "a/b/c")
    for step in (tuple, lambda: write(tmp_path / "a", ""), (tmp_path / "a").unlink):
        step()
        assert load() is None
        io_calls.clear()
        load()
        assert not io_calls
    write(path, "new")
    assert load() == "new"


def test_a_hard_link_made_later(file, tmp_path_factory):
    load = text_or_none(file)
    load()
    os.link(file, link := tmp_path_factory.mktemp("elsewhere") / "link")
    load()
    hidden_edit(link, "new")
    assert load() == "new"


@pytest.mark.parametrize("step", ["a", "a/link", "real", "real/hop", "far", "far/b", "far/b/key"])
@pytest.mark.parametrize("spelling", ["a/link/b/key", "a/.././a//link/b/../b/key"])
def test_any_folder_or_link_on_the_way_is_swapped(tmp_path, step, spelling):
    for top, text in (("one", "old"), ("two", "new")):
        root = tmp_path / top
        write(root / "far/b/key", text)
        (root / "a").mkdir(), (root / "real").mkdir()
        (root / "a/link").symlink_to(root / "real/hop")
        (root / "real/hop").symlink_to(root / "far" if top == "two" else "../far")
    load = text_or_none(f"{tmp_path}/one/{spelling}")
    assert load() == "old"
    (tmp_path / "one" / step).rename(tmp_path / "gone")
    assert load() is None
    (tmp_path / "two" / step).rename(tmp_path / "one" / step)
    assert load() == "new"


def test_kubernetes_swaps_its_data_link(tmp_path):
    (tmp_path / "key").symlink_to("..data/key")
    load, (whole, _) = text_or_none(tmp_path / "key"), tree_loader(tmp_path, "key")
    for number in "123":
        write(tmp_path / f"..{number}/key", number)
        swap_link(tmp_path / "..data", f"..{number}")
        assert load() == number
        assert whole() == {"key": number}


def test_links_in_a_loop_and_a_very_deep_path(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    deep = write(tmp_path / ("d/" * 150) / "key", "old")
    load = listening(Glob(tmp_path, "*"), deep)(lambda: deep.read_text())
    load()
    hidden_edit(deep, "new")
    assert load() == "new"
    assert "too deep" in fallbacks(load)[0]


def test_a_folder_whose_times_are_set_costs_nothing(tree, io_calls):
    load, _ = tree_loader(tree)
    load()
    for folder in (tree / "0", tree, tree.parent):
        os.utime(folder)
    io_calls.clear()
    load()
    assert not io_calls


@pytest.mark.parametrize(
    "name", ["é", "é".encode().decode("ascii", "surrogateescape"), "\udcff"], ids=ascii
)
def test_odd_names_that_are_absent_at_first(tmp_path, name):
    load = text_or_none(tmp_path / name)
    load()
    write(tmp_path / name, "new")
    assert load() == "new"


def test_under_a_mocked_open(file):
    with mock.patch("builtins.open", mock.mock_open(read_data="mocked")):
        assert listening(file)(lambda: 1)() == 1


def test_a_deep_copy_of_a_watcher(file):
    watcher = copy.deepcopy(Watcher(file, kernel_events=True))
    hidden_edit(file, "new")
    assert watcher.changed() == [file]


def test_an_idle_entry_keeps_no_later_queue_alive(file):
    idle, busy = Watcher(file, kernel_events=True), reader(file, kernel_events=True)

    def blocks_after(restarts):
        for _ in range(restarts):
            busy(), clear_all()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(3)
    assert blocks_after(20) - before < 300
    assert idle.changed() == []


def test_chdir(tmp_path, monkeypatch):
    load, (whole, _) = text_or_none("key"), tree_loader(".", "key")
    for name in "aba":
        monkeypatch.chdir((tmp_path / name).mkdir(exist_ok=True) or tmp_path / name)
        if not os.path.exists("key"):
            write("key", name)
        assert (load(), whole()) == (name, {"key": name})
    (tmp_path / "a").rename(tmp_path / "moved")
    write(tmp_path / "a/key", "x")
    assert load() == "a"
    os.unlink("key"), os.rmdir(tmp_path / "moved")
    assert load() is None


def test_a_loader_sees_its_own_edit_through_an_inner_one(file):
    inner = plain()(lambda: read_text(file))

    @listening(file)
    def outer():
        before = inner(), inner()
        hidden_edit(file, "new")
        return *before, inner()

    assert outer() == ("old", "old", "new")


def test_answers_and_cleared_inner_loaders_still_count(file):
    settings = {"flag": 1}
    inner = plain()(lambda: [read_text(file)])
    outer = listening()(lambda: inner())
    asking = listening()(lambda: (inner(), depends_on_value(settings.get, "flag")))
    first = outer()
    asking()
    settings["flag"] = 2
    assert asking() == (["old"], 2)
    inner.cache_clear()
    assert outer() is not first


def test_a_failed_load_is_not_served(file):
    load = listening(on_change=lambda old, new: None)(lambda: int(read_text(file)))
    hidden_edit(file, "111")
    load()
    hidden_edit(file, "bad")
    for _ in range(3):
        with pytest.raises(ValueError, match="bad"):
            load()


def test_async(file, io_calls):
    @listening(file)
    async def load():
        return file.read_text()

    asyncio.run(load())
    io_calls.clear()
    asyncio.run(load())
    assert not io_calls
    hidden_edit(file, "new")
    assert asyncio.run(load()) == "new"


def test_watcher(tree, file, io_calls):
    watcher = Watcher(file, Glob(tree, "**/*.json"), kernel_events=True)
    io_calls.clear()
    assert watcher.changed() == []
    assert not io_calls
    hidden_edit(file, "new")
    assert watcher.changed() == [file]
    assert watcher.changed() == []
    added = write(tree / "new/x.json", "")
    assert watcher.changed() == [added]


def test_an_mmap_writer_is_seen_once_it_lets_go_and_at_once_without_the_option(file):
    inner = plain()(lambda: read_text(file))
    outer = listening(file)(lambda: inner())
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
        outer()
        mapped[:] = b"new"
        assert outer() == "old"  # The stated weakness.
        assert inner() == "new"
    assert outer() == "new"


@pytest.mark.parametrize("size", [3, 2_000_000])
@pytest.mark.parametrize("how", ["read", "declared", "nested"])
def test_an_mmap_write_to_a_settled_file_is_seen_once_the_writer_lets_go(clock, file, how, size):
    clock.tick = 10**15  # Or the second write would show, once we have had the page written back.
    write(file, "old".ljust(size))
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
        mapped[:3] = b"old"  # Only the first write to a page sets the file's times.
        clock.advance(3)
        inner = reader(file, kernel_events=False)
        clock.settle(inner, inner)
        load = {
            "read": text_or_none(file),
            "declared": reader(file, kernel_events=True),
            "nested": listening()(lambda: inner()),
        }[how]
        watcher, before = Watcher(file, kernel_events=True), signature(file)
        clock.settle(load, load)
        mapped[:3] = b"new"
    assert signature(file) == before
    assert [load()[:3], load()[:3], loads(load)] == ["new", "new", 2]
    assert watcher.changed() == [file]


def test_temporary_files_on_the_way_make_no_event(tree, file):
    loaders = [tree_loader(tree)[0], text_or_none(file)]
    for load in loaders:
        load()
    for folder in (tree.parent, tree.parent.parent):
        write(folder / "temporary", "").unlink()
    assert select.select(inotify_descriptors(), [], [], 0)[0] == []


@pytest.mark.parametrize("content", [[], ["other"], ["key"], ["sub/key"]], ids=str)
@pytest.mark.parametrize("how", ["made again", "renamed over"])
def test_a_folder_is_replaced_while_a_process_is_in_it(tmp_path, monkeypatch, content, how):
    """Its own event then waits until that process leaves."""
    (folder := tmp_path / "folder").mkdir()
    for load in (
        text_or_none(folder / "late"),
        tree_loader(folder, "**/[kl]*")[0],
        listening()(lambda: list_dir(folder)),
    ):
        clear_all()
        shutil.rmtree(folder), folder.mkdir()
        for name in content:
            write(folder / name, "")
        monkeypatch.chdir(folder)
        load()
        for child in folder.iterdir():
            shutil.rmtree(child) if child.is_dir() else child.unlink()
        (spare := tmp_path / "spare").mkdir()
        if how == "made again":
            folder.rmdir()
        spare.rename(folder)
        for name in content:
            write(folder / name, "")
        load()
        write(folder / "late", "late")
        assert "late" in load()


def test_a_recursion_error_holds_up_no_other_thread(file, monkeypatch):
    load, pauses = text_or_none(file), []

    def from_depth(depth):
        return from_depth(depth - 1) if depth else load()

    room = sys.getrecursionlimit() - len(inspect.stack(0))
    monkeypatch.setattr(time, "sleep", pauses.append)
    for number, depth in enumerate(range(room, room - 60, -1)):
        load()
        hidden_edit(file, f"{number:03}")
        with contextlib.suppress(RecursionError):
            from_depth(depth)
        assert in_thread(load).result(5) == f"{number:03}"
    assert not pauses


@pytest.mark.skipif(not hasattr(os, "splice"), reason="needs splice")
def test_a_splice_is_seen_once_the_writer_lets_go(file):
    load = text_or_none(file)
    load()
    source, sink = os.pipe()
    with open(source), open(sink, "wb", buffering=0) as pipe, file.open("r+b") as target:
        pipe.write(b"new")
        os.splice(source, target.fileno(), 3)
        if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 6):
            assert load() == "new"
    assert load() == "new"


def test_queue_overflow(file):
    load, quiet = text_or_none(file), reader(write(file.with_name("quiet"), ""), kernel_events=True)
    absent = text_or_none(file.with_name("absent"))  # So that the folder reports its names.
    load(), quiet(), absent()
    names = [file.with_name("ping"), file.with_name("pong")]
    names[0].touch()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
        os.rename(*names)
        names.reverse()
    hidden_edit(file, "new")
    assert (load(), quiet()) == ("new", "")
    assert loads(quiet) == 1
    assert ways(quiet) == {"quiet": "events"}
    assert len(kernel_watches()) == 1


def test_watches_go_with_their_entries(tree, file):
    load = listening(maxsize=2)(read_text)
    load(file)
    (few,) = kernel_watches()
    whole, _ = tree_loader(tree)
    whole()
    assert kernel_watches() == [few + 64]
    whole.cache_clear()
    assert kernel_watches() == [few]
    for path in (tree / "0").iterdir():
        load(path)
    assert kernel_watches() == [few + 3]
    load.cache_clear()
    assert kernel_watches() == [0]
    clear_all()
    assert kernel_watches() == []


def test_three_descriptors_and_no_more(file):
    before = len(open_files())
    reader(file, kernel_events=True)()
    audit()
    assert len(open_files()) == before + 3


def test_nothing_is_loaded_or_opened_without_the_option(file):
    plain(file)(file.read_text)()
    assert kernel_watches() == []


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_database_is_checked_by_stat(file, mode):
    path = file.with_name("db")
    with connect(path, f"pragma journal_mode={mode}; create table t(x)") as db:
        load = listening(path, file)(lambda: db.execute("select count(*) from t").fetchone()[0])
        load()
        db.execute("insert into t values (1)")
        assert load() == 1
    assert ways(load) == {"auth.json": "events", "db": "stat"}
    assert fallbacks(load) == [f"kernel_events is not used for {path}: it is a SQLite database"]


def test_always_digest_wins(clock, file):
    inner = plain(always_digest=True)(lambda: read_text(file))
    both = reader(file, kernel_events=True, always_digest=True)

    @listening(file)
    def outer():
        return inner()

    clock.tick = 10**15
    clock.settle(outer, both)
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
        mapped[:] = b"new"
        assert (outer(), both()) == ("new", "new")
    assert ways(outer) == ways(both) == {"auth.json": "content"}
    assert "always_digest" in fallbacks(outer)[0]
    assert "always_digest" in fallbacks(both)[0]


@pytest.mark.parametrize("kind", ["nfs4", "fuse.sshfs", "somethingnew"])
def test_a_file_system_not_known_to_be_local(clock, tmp_path, monkeypatch, io_calls, kind):
    table = f"1 1 0:1 / / rw - ext4 x rw\n2 1 0:2 / {tmp_path}/far rw - {kind} x rw\n"
    monkeypatch.setattr(*setting("MOUNTINFO"), write(tmp_path / "table", table))
    (link := tmp_path / "link").symlink_to(write(tmp_path / "far/key", "old"))
    load = reader(link, kernel_events=True)
    assert kind in fallbacks(load)[0]  # Before any load, as on the command line.
    clock.settle(load, load)
    io_calls.clear()
    load()
    assert io_calls == {"stat": 1}
    assert ways(load) == {"link": "stat"}
    assert kind in fallbacks(load)[0]
    clear_all()


def test_proc(clock):
    load = reader("/proc/uptime", kernel_events=True)
    load()
    assert ways(load) == {"uptime": "content"}


def test_a_folder_that_may_be_passed_but_not_read(file, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "")

    load = reader(file, kernel_events=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", refuse)
        load()
    hidden_edit(file, "new")
    assert "may not be read" in fallbacks(load)[0]
    assert load() == "new"
    assert fallbacks(load) == []


def test_a_frozen_file_is_not_opened(file, io_calls):
    load = listening(file)(lambda: "snapshot")
    with frozen(file):
        io_calls.clear()
        load(), load()
    assert not io_calls["open"]
    assert loads(load) == 1


def test_a_reload_that_falls_back_to_stat_costs_about_what_stat_does(clock):
    def cost(decorator):
        load = decorator(Glob(folder, "*"))(lambda: None)
        clock.settle(load, load)
        write(Path(folder, "0"), "new")
        return python_calls(load)

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for number in range(500):
            write(Path(folder, str(number)), "old")
        clock.advance(3)
        assert cost(listening) < 4 * cost(plain)
