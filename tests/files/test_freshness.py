"""The promise, and what it costs in loads and system calls."""

import contextlib
import os
import sys
import time
from pathlib import Path

import pytest
from freezegun import freeze_time
from support import (
    HOME,
    ODD,
    SECOND,
    Clock,
    hidden_edit,
    loads,
    reader,
    signature,
    site_of,
    swap_link,
    write,
)

from filecache import Glob, cached_by_file, read_bytes, read_text
from filecache.testing import coarse_clock

LARGE = "x" * (1 << 20)


@pytest.fixture(params=[0, 3600, -3600], ids=["in step", "ahead", "behind"])
def any_clock(request, clock):
    clock.offset = request.param * SECOND
    clock.advance(0)
    return clock


def test_same_size_edit_in_the_same_tick(any_clock, file):
    load = reader(file)
    assert [load(), load(), loads(load)] == ["old", "old", 1]
    hidden_edit(file, "new")
    assert load() == "new"


def test_a_gap_between_calls_is_no_last_comparison(any_clock, file):
    any_clock.advance(0)
    load = reader(file, always_digest=False)
    exact = cached_by_file()(lambda: read_bytes(file))
    assert (load(), exact()) == ("old", b"old")
    hidden_edit(file, "new")
    any_clock.advance(86400)
    assert (load(), exact()) == ("new", b"new")


@pytest.mark.by_stat
def test_clock_is_read_before_the_last_comparison(clock, file, monkeypatch):
    load = cached_by_file()(lambda: read_bytes(file))
    load()
    close = os.close

    def close_then_pause(descriptor):
        close(descriptor)
        patch.undo()
        hidden_edit(file, "new")
        clock.advance(10)

    with monkeypatch.context() as patch:
        patch.setattr(os, "close", close_then_pause)
        assert load() == b"old"
    assert load() == b"new"


def test_edit_at_the_very_end_of_a_fat_tick(tmp_path):
    with Clock(tmp_path / "marker", tick=2).installed() as clock:
        file = write(tmp_path / "f", "old")
        load = reader(file)
        load()
        clock.advance(1.999999)
        load()
        hidden_edit(file, "new")
        assert load() == "new"


@pytest.mark.parametrize("date", [None, "2012-01-01", "2099-01-01"])
@pytest.mark.parametrize("offset", [0, 3600, -3600])
def test_on_the_real_clock(tmp_path, date, offset):
    file = write(tmp_path / "f", "000")
    load = reader(file)
    missed_by_stat = 0
    with coarse_clock(offset=offset), freeze_time(date) if date else contextlib.nullcontext() as t:
        for number in range(50):
            before = signature(file)
            write(file, f"{number:03}")
            missed_by_stat += signature(file) == before
            assert load() == f"{number:03}"
            if t:
                t.tick(3600)
            assert load() == f"{number:03}"
    assert missed_by_stat


@pytest.mark.long
def test_settles_in_real_time_even_under_freezegun(tmp_path, no_old_sites):
    load = reader(write(tmp_path / "f", "old"))
    with freeze_time("2012-01-01"):
        load()
        time.sleep(3)
        load(), load()
    assert [path.state for path in site_of(load).paths] == ["settled"]


@pytest.mark.by_stat
def test_settled_hit_is_one_stat_per_file(any_clock, file, io_calls):
    other = write(file.with_name("other"), "x")
    load = cached_by_file(file, other)(lambda: file.read_text() + other.read_text())
    any_clock.settle(load)
    for _ in range(3):
        io_calls.clear()
        assert load() == "oldx"
        assert io_calls == {"stat": 2}
    assert loads(load) <= 2


@pytest.mark.by_stat
def test_file_dated_in_the_future_settles(clock, file, io_calls):
    os.utime(file, ns=(0, clock.now + 10**6 * SECOND))
    load = reader(file)
    clock.settle(load)
    io_calls.clear()
    load()
    assert io_calls == {"stat": 1}


@pytest.mark.parametrize(
    ("age", "always_digest", "expected"), [(0, False, 2), (5, False, 1), (0, True, 1)]
)
@pytest.mark.by_stat
def test_loads_per_edit(clock, file, age, always_digest, expected):
    clock.advance(age)
    load = reader(file, always_digest=always_digest)
    for _ in range(30):
        load()
        clock.advance(0.4)
    assert loads(load) == expected


@pytest.mark.parametrize("change", ["rewrite", "restore mtime", "rename", "older", "swap link"])
def test_changes_to_a_settled_file(clock, file, change):
    link, replacement = file.with_name("link"), write(file.with_name("next"), "new")
    link.symlink_to(file)
    load = reader(link)
    clock.settle(load)
    load()
    mtime = file.stat().st_mtime_ns
    if change == "rename":
        replacement.replace(file)
    elif change == "swap link":
        swap_link(link, replacement)
    else:
        write(file, "new")
        if change != "rewrite":
            os.utime(file, ns=(0, mtime if change == "restore mtime" else 0))
    assert load() == "new"


def test_deletion_and_creation(clock, file):
    load = cached_by_file(file)(lambda: file.read_text() if file.exists() else None)
    clock.settle(load, load)
    file.unlink()
    before = loads(load)
    assert [load(), load(), loads(load) - before] == [None, None, 1]
    write(file, "new")
    assert load() == "new"


def test_edit_during_the_load(file):
    @cached_by_file(file)
    def load():
        text = file.read_text()
        hidden_edit(file, "new")
        return text

    assert [load(), load()] == ["old", "new"]


def test_edit_before_the_read_that_is_undone_after_the_load(file):
    @cached_by_file(file)
    def load():
        if loads(load) == 1:
            hidden_edit(file, "new")
        return file.read_text()

    assert load() == "new"
    hidden_edit(file, "old")
    assert load() == "old"


def test_a_b_a_within_a_load_lasts_only_until_the_file_settles(clock, file):
    @cached_by_file(file)
    def load():
        if loads(load) > 1:
            return file.read_text()
        hidden_edit(file, "bad")
        text = file.read_text()
        hidden_edit(file, "old")
        return text

    assert load() == "bad"
    clock.advance(3)
    assert load() == "old"


def test_old_large_file_is_not_hashed(clock, file, io_calls):
    write(file, LARGE + "a")
    clock.advance(600)  # A younger one is opened, to ask whether it has a writer.
    load = cached_by_file(file)(lambda: "parsed")
    io_calls.clear()
    load(), load()
    assert not io_calls["open"]


def test_fresh_large_file_is_hashed(file):
    write(file, LARGE + "a")
    load = reader(file)
    load()
    hidden_edit(file, LARGE + "b")
    assert load()[-1] == "b"


@pytest.mark.posix("a clock for files of its own")
def test_edit_of_a_large_file_is_not_trusted_on_a_slow_clock(clock, file):
    clock.offset = -3600 * SECOND
    load = reader(file)
    load()
    clock.advance(1)
    write(file, LARGE + "a")
    load()
    hidden_edit(file, LARGE + "b")
    assert load()[-1] == "b"


@pytest.mark.by_stat
def test_always_digest_sees_what_stat_never_shows(clock, file):
    clock.tick = 10**6 * SECOND
    load, control = reader(file, always_digest=True), reader(file)
    clock.settle(load, control)
    hidden_edit(file, "new")
    assert (load(), control()) == ("new", "old")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_size_zero_is_never_trusted(clock):
    comm = Path("/proc/self/comm")
    name = comm.read_text().strip()
    load = reader(comm)
    clock.settle(load, load)
    try:
        comm.write_text("renamed")
        assert load() == "renamed\n"
    finally:
        comm.write_text(name)


def test_relative_path_follows_the_working_directory(clock, tmp_path, monkeypatch):
    load = reader("auth.json")
    for name in "aba":
        monkeypatch.chdir(write(tmp_path / name / "auth.json", name).parent)
        assert load() == name
        clock.settle(load, load)


def test_tilde_follows_home(clock, tmp_path, monkeypatch):
    load = cached_by_file("~/auth.json")(lambda: Path("~/auth.json").expanduser().read_text())
    for name in "ab":
        monkeypatch.setenv(HOME, str(write(tmp_path / name / "auth.json", name).parent))
        assert load() == name
    hidden_edit(tmp_path / "b/auth.json", "c")
    assert load() == "c"


@pytest.mark.parametrize(
    "name",
    [
        *("a b", "ключ", "-x", "[a]", ODD),
        *(pytest.param(name, marks=pytest.mark.posix("such names")) for name in ("a\nb", "[*]")),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("spell", [str, os.fsencode, Path])
def test_odd_names(clock, tmp_path, name, spell):
    file = write(tmp_path / name, "old")
    load = cached_by_file(spell(file))(file.read_text)
    assert [load(), load(), loads(load)] == ["old", "old", 1]
    hidden_edit(file, "new")
    assert load() == "new"


@pytest.mark.posix("FIFOs")
def test_fifo_is_passed_through(tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    pipe = os.open(fifo, os.O_RDWR)
    load = cached_by_file(fifo)(lambda: os.read(pipe, 3))
    os.write(pipe, b"onetwo")
    assert [load(), load()] == [b"one", b"two"]
    os.close(pipe)


@pytest.mark.by_stat
@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs the kernel's own clock")
def test_a_large_tree_of_old_files_is_read_once_and_a_young_file_stays_racy(
    clock, tmp_path, io_calls
):
    paths = [write(tmp_path / f"{number:03}.md", "old") for number in range(100)]
    clock.advance(600)
    write(paths[0], "one")
    load = cached_by_file(Glob(tmp_path, "*.md"))(lambda: max(map(read_text, paths)))
    io_calls.clear()
    assert [load(), io_calls["open"]] == ["one", 101]
    hidden_edit(paths[0], "two")
    assert load() == "two"
