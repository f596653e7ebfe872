"""With no option set: mounts, mapped writers, slow clocks and first locks. And `recheck_after`."""

import asyncio
import configparser
import contextvars
import mmap
import os
import struct
import sys
import threading
import time
from pathlib import Path

import pytest
from internals import compiled, setting
from support import (
    Clock,
    audit_of,
    bytes_read,
    hidden_edit,
    in_mount_namespace,
    loads,
    python,
    reader,
    site_of,
    write,
)

from filecache import Glob, Watcher, cached_by_file, file_cache_version, read_bytes, read_text

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="is about Linux")

ON_A_MOUNT = """
import mmap, os, time
from pathlib import Path
from filecache import *
def settle(*calls):
    for pause in (2.6, 0, 0):
        [call() for call in calls], time.sleep(pause)
"""
THROUGH_FUSE = """
for name in "abcd": Path("back", name).write_text("old" * 2**19)
text = cached_by_file()(lambda: read_text("front/a")[:3])
names = cached_by_file()(lambda: len(os.listdir("front")))
watcher, version = Watcher("front/b", "front/c"), lambda: file_cache_version("front/c")
settle(text, names, watcher.changed)
count = lambda: int(Path("/proc/self/io").read_text().split()[1])
before = count(); text(); assert count() - before < 2**16, "a hit reads the file"
stamp, before = Stamp.take("front/d"), version()
for name in "abcd":
    st = os.stat(path := Path("back", name))
    path.write_text("new" * 2**19), os.utime(path, ns=(st.st_atime_ns, st.st_mtime_ns))
Path("back/e").touch()
print(text(), names(), len(watcher.changed()), version() != before, len(stamp.changed()))
"""
MAPPED = """
import ctypes
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
loaders, memories = [], []
for size, age in ((4096, 0), (2**21, 0), (2**21, 2.1)):
    (path := Path("front", f"{size}-{age}")).write_bytes(b"0" * size)
    with open(path, "r+b") as file:  # Closed again, unlike that of Python's own mmap.
        length, start = ctypes.c_size_t(size), ctypes.c_long()
        memories.append(libc.mmap(None, length, 3, 1, file.fileno(), start))
    ctypes.memset(memories[-1], ord("1"), 1), time.sleep(age)
    loaders.append(cached_by_file(path)(lambda path=path: path.read_bytes()[:1].decode()))
settle(*loaders)
for memory in memories: ctypes.memset(memory, ord("2"), 1)
print(*(load() for load in loaders))
"""
IMAGE = "truncate -s 320M image && mkfs.{0} -q image >/dev/null && mount -o loop image front"
OVERLAY = "mkdir up work && mount -t overlay o -o lowerdir=back,upperdir=up,workdir=work front"


@on_linux
@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "script", "expected"),
    [
        ("bindfs -o attr_timeout=60 back front", THROUGH_FUSE, "new 5 2 True 1"),
        *((IMAGE.format(kind), MAPPED, "2 2 2") for kind in ("ext4", "xfs", "btrfs")),
        (OVERLAY, MAPPED, "2 2 2"),
    ],
    ids=["FUSE", "ext4", "XFS", "Btrfs", "overlay"],
)
def test_on_a_real_mount(tmp_path, command, script, expected):
    folder = f"cd $(mktemp -dp {tmp_path}) && mkdir back front"
    prefix = in_mount_namespace(f"{folder} && {command}", as_root=True, teardown="umount -l front")
    done = python("-c", ON_A_MOUNT + script, prefix=prefix)
    assert done.stdout.strip() == expected, done.stderr


@pytest.mark.by_stat
@pytest.mark.parametrize("kind", [None, 0x4D44, 0x12345, "smbfs"], ids=str)
def test_where_the_kind_is_not_known_to_be_safe(clock, tmp_path, monkeypatch, kind, no_old_sites):
    monkeypatch.setattr(*setting("file_system_of"), lambda path: kind)
    clock.tick = 10**15  # So the times never move.
    file = write(tmp_path / "d/key", "old" * 2**19)
    load, watcher = reader(file), Watcher(file)
    names = cached_by_file()(lambda: len(Glob(file.parent, "*").paths()))
    clock.settle(load, names, watcher.changed), clock.settle(load, names)
    before = file_cache_version(file)
    hidden_edit(file, "new" * 2**19), write(file.with_name("other"), "")
    assert (load()[:3], names(), watcher.changed()) == ("new", 2, [file])
    assert file_cache_version(file) != before
    assert [each.checked_by for each in site_of(load).paths] == ["content"]


@pytest.mark.posix("a clock for files of its own")
def test_a_large_file_on_a_clock_that_is_behind(tmp_path):
    with Clock(tmp_path / "marker", tick=2, offset=-60).installed() as clock:
        load = reader(file := write(tmp_path / "a", "1" * 2**21))
        before = load(), file_cache_version(file)
        hidden_edit(file, "2" * 2**21)
        assert (load()[0], file_cache_version(file) != before[1]) == ("2", True)
        clock.advance(5)
        assert file_cache_version(file).digest == ""


@on_linux
@pytest.mark.by_stat
def test_a_large_file_settles_early_unless_it_has_a_writer(tmp_path):
    with Clock(tmp_path / "marker", tick=0.004).installed() as clock:
        clock.advance(0.012)
        load = cached_by_file(file := write(tmp_path / "a", "1" * 2**22))(lambda: 1)
        with file.open("r+b"):
            load(), clock.advance(0.2), load()
            before = bytes_read()
            load()
            assert bytes_read() - before > 2**22
        load()
        before = bytes_read()
        load()
        assert bytes_read() - before < 2**16


@on_linux
@pytest.mark.by_stat
def test_an_async_caller_waits_for_the_disk_in_a_thread(clock, file, monkeypatch):
    @cached_by_file(file)
    async def load(): ...

    threads = []
    monkeypatch.setattr(os, "fdatasync", lambda _: threads.append(threading.current_thread()))
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0):
        clock.settle(lambda: asyncio.run(load()))
    assert threads
    assert threading.current_thread() not in threads


@on_linux
@pytest.mark.alone
@pytest.mark.skipif(not compiled, reason="only the accelerator rules it out")
@pytest.mark.parametrize("pause", [0, 0.0003])
def test_no_first_lock_is_lost(tmp_path, pause):
    import fcntl

    question, current, lost = struct.pack("hhqqi0q", fcntl.F_WRLCK, 0, 0, 0, 0), [__file__], 0

    def read():
        while paths := current[:]:
            read_bytes(paths[0])

    (thread := threading.Thread(target=read)).start()
    try:
        for number in range(1000):
            current[0] = path = write(tmp_path / str(number), "x")
            with path.open("r+") as file:
                time.sleep(pause), fcntl.lockf(file, fcntl.LOCK_EX), time.sleep(0.0003)
                kind, *_ = struct.unpack("hhqqi0q", fcntl.fcntl(file, fcntl.F_OFD_GETLK, question))
                lost += kind == fcntl.F_UNLCK
    finally:
        current.clear(), thread.join()
    assert lost == 0


@pytest.mark.posix("a limit on descriptors")
def test_a_parser_that_swallows_a_lack_of_descriptors(clock, file):
    import resource

    write(file, "[s]")
    clock.settle(other := reader(file), other)
    load = cached_by_file(file)(lambda: configparser.ConfigParser().read(str(file)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        assert load() == []
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert load() == [str(file)]


@pytest.mark.by_stat
def test_recheck_after_asks_nothing_for_that_long(clock, file, io_calls):
    load = cached_by_file(recheck_after=5)(lambda: read_text(file))
    watcher = Watcher(file, recheck_after=5)
    for old, new in (("old", "new"), ("new", "end")):
        load(), clock.advance(6), load(), watcher.changed()
        write(file, new), clock.advance(4), io_calls.clear()
        assert (load(), watcher.changed(), io_calls) == (old, [], {})
        clock.advance(1)
        assert (load(), watcher.changed()) == (new, [file])


def test_recheck_after_weakens_nothing_else(clock, tmp_path):
    name = contextvars.ContextVar("name", default="a")
    inner = cached_by_file()(lambda: read_text(tmp_path / name.get()))
    load = cached_by_file(recheck_after=60)(lambda: inner())
    outer = cached_by_file()(lambda: load())
    write(tmp_path / "a", "1"), write(tmp_path / "b", "2"), load(), write(tmp_path / "a", "3")
    assert [load(), outer()] == ["1", "3"]
    name.set("b")
    assert load() == "2"
    write(tmp_path / "b", "4"), inner.cache_clear()
    assert (load(), loads(load)) == ("4", 4)


def test_recheck_after_is_listed_and_an_error_for_a_secret(file, no_old_sites):
    load = reader(file.chmod(0o600) or file, recheck_after=5, tags="secret")
    assert site_of(load).policy.recheck_after == 5
    assert [(each.severity, each.code) for each in audit_of(load)] == [("error", "delayed-check")]


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), "5", True])
def test_recheck_after_takes_seconds(seconds):
    for make in (cached_by_file, Watcher):
        with pytest.raises((TypeError, ValueError), match="number of seconds"):
            make(Path("a"), recheck_after=seconds)
