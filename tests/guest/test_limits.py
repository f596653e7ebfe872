"""The manual's table of limits, row by row."""

import functools
import mmap
import os
import time
from pathlib import Path

import pytest
from guest.shares import mounted, share, shell
from guest.trials import CONTENT, EDITS, stored, try_edits
from support import findings, reader, signature, swap_link, write

from filecache import Glob, cached_by_file, list_dir, read_text
from filecache.testing import coarse_clock

pytestmark = pytest.mark.usefixtures("no_old_sites")

NONE = set()
WITHOUT_LINKS = [edit for edit in EDITS if edit != "link swap"]
FEW_READERS = ["read_text", "Glob", "sqlite3"]
SMB_CACHE = 1.1  # Seconds, and a few of the kernel's ticks.


def settle(*loaders):
    for pause in (2.6, 2.6, 0):
        for load in loaders:
            load()
        time.sleep(pause)


def codes(loader):
    return [code for _, code, _ in findings(loader)]


@pytest.mark.parametrize("kind", ["ext4", "tmpfs", "overlay"])
def test_local_disk(kind):
    with share(kind) as top:
        assert try_edits(top) == (NONE, NONE)


@pytest.mark.parametrize("kind", ["NFS as advised", "NFSv3 as advised", "FUSE as advised"])
def test_at_once_as_advised(kind):
    with share(kind) as top:
        assert try_edits(top) == (NONE, NONE)


def test_nfs_with_its_default_options():
    with share("NFS") as top:
        late, stuck = try_edits(top, patience=61)
    assert not late & {*CONTENT}
    assert stuck == NONE


@pytest.mark.parametrize(
    "kind", ["SMB as advised", "SMB with nolease", "SMB with nobrl as advised", "SMB"]
)
def test_smb(kind):
    with share(kind) as top:
        late, stuck = try_edits(top, patience=SMB_CACHE)
    assert late <= {"create"}
    assert stuck == NONE


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("SMB", "new"), ("SMB with nobrl", "old"), ("SMB with nobrl as advised", "new")],
)
def test_smb_under_a_stream_of_calls(kind, expected):
    """Only without byte-range locks does the client still hand us its old handle."""
    with share(kind) as top:
        write(top.real / "file", "old")
        load = reader(top.ours / "file")
        for turn in range(40):
            if turn == 20:
                EDITS["rename"](top)
            time.sleep(0.2)
            seen = load()
        assert seen == expected


def test_fuse_with_its_caches_on():
    with share("FUSE") as top:
        assert try_edits(top, [*CONTENT, "listing"], only=FEW_READERS) == (NONE, NONE)


def test_rclone_as_advised():
    with share("rclone as advised") as top:
        assert try_edits(top, WITHOUT_LINKS) == (NONE, NONE)


def test_rclone_with_its_caches_on():
    with share("rclone") as top:
        load = cached_by_file()(lambda: Glob(top.ours, "*").paths())
        assert load() == []
        EDITS["listing"](top)
        assert load() == os.listdir(top.ours) == []


def test_fat():
    with share("FAT") as top:
        assert try_edits(top, WITHOUT_LINKS) == (NONE, NONE)


def test_the_root_of_fat_whose_stat_never_changes():
    with share("FAT") as top:
        globbed = cached_by_file()(lambda: Glob(top.ours, "*").paths())
        listed = cached_by_file()(lambda: list_dir(top.ours))
        settle(globbed, listed)
        before = signature(top.ours)
        write(top.ours / "file", "new")
        assert signature(top.ours) == before
        assert len(globbed()) == len(listed()) == 1


def count_stale(top, *ways):
    """Same-size rewrites, back to back: the stale reads of each way."""
    write(top.theirs / "file", "old")
    stale = [0] * len(ways)
    for number in range(200):
        with open(top.theirs / "file", "r+") as file:
            file.write(text := f"{number:03}")
        stale = [count + (read() != text) for count, read in zip(stale, ways, strict=True)]
    return stale


@pytest.mark.parametrize(
    "kind", ["ext4", "FAT", "NFS as advised", "NFSv3 as advised", "SMB as advised"]
)
def test_edits_within_one_tick(kind):
    with share(kind) as top:
        path = top.ours / "file"
        cached = functools.lru_cache(1)(lambda signature: path.read_text())
        ours, by_stat = count_stale(top, reader(path), lambda: cached(signature(path)))
    assert ours == 0
    assert by_stat > 0


def test_nfsv3_hides_an_edit_within_the_servers_tick_from_a_plain_open():
    with share("NFSv3 as advised") as top:
        assert count_stale(top, (top.ours / "file").read_text)[0] > 0


def test_sys():
    path = Path("/sys/class/net/lo/statistics/tx_packets")
    settle(load := cached_by_file(path)(lambda: read_text(path)))
    before = load()
    shell("busybox ping -c 1 127.0.0.1")
    assert int(load()) > int(before)
    assert codes(load) == []


def test_a_listing_of_proc(tmp_path):
    settle(load := cached_by_file()(lambda: list_dir("/proc/self/fdinfo")))
    before = load()
    with open(tmp_path / "a", "w"), open(tmp_path / "b", "w"):
        assert len(load()) > len(before)


@pytest.mark.parametrize(
    "build",
    [
        "mksquashfs {tree} {image} -noappend -all-time 0 -mkfs-time 0",
        "mkfs.erofs -T 0 {image} {tree}",
    ],
    ids=["SquashFS", "EROFS"],
)
def test_an_image_that_is_rebuilt(tmp_path, build):
    tree, image, point = tmp_path / "tree", tmp_path / "image", tmp_path / "point"
    point.mkdir()

    def deploy(text):
        write(tree / "key", text)
        shell(f"{build.format(tree=tree, image=image)} && mount -r {image} {point}")

    deploy("old")
    key = point / "key"
    load, restarted = cached_by_file(key)(lambda: read_text(key)), stored(key, tmp_path / "store")
    settle(load, restarted)
    shell(f"umount {point}")
    deploy("new")
    assert (load(), restarted(), codes(load)) == ("new", "new", [])
    shell(f"umount {point}")


@pytest.mark.parametrize(("kind", "expected"), [("ext4", "new"), ("tmpfs", "old")])
def test_a_writer_that_uses_mmap(kind, expected):
    with share(kind) as top, open(path := write(top.ours / "key", "old"), "r+b") as file:
        by_default, by_digest = reader(path), reader(path, always_digest=True)
        with mmap.mmap(file.fileno(), 0) as memory:
            memory[:] = b"old"
            settle(by_default, by_digest)
            memory[:] = b"new"
            assert (by_default(), by_digest()) == (expected, "new")


def test_a_large_file_on_a_clock_that_is_behind():
    with share("ext4") as top, coarse_clock(tick=3600, offset=-7200):
        (load := reader(path := write(top.ours / "large", "old" * 2**20)))()
        write(path, "new" * 2**20)
        assert load()[:3] == "new"


@pytest.mark.parametrize(
    ("sub_path", "name", "expected", "found"),
    [
        ("certs/key", "", "old", ["file-mount"]),
        ("certs", "key", "old", ["subpath-mount"]),
        ("", "certs/key", "new", []),
    ],
)
def test_a_kubernetes_volume(tmp_path, sub_path, name, expected, found):
    with mounted("mount -t tmpfs tmpfs {point}") as volume:
        write(volume / "..2026_01_31_12_00_00.1/certs/key", "old")
        write(volume / "..2026_01_31_12_05_00.2/certs/key", "new")
        (volume / "..data").symlink_to("..2026_01_31_12_00_00.1")
        (volume / "certs").symlink_to("..data/certs")
        point = tmp_path / "point"
        point.mkdir() if name else point.touch()
        shell(f"mount --bind {volume / sub_path} {point}")
        load = reader(point / name)
        assert load() == "old"
        swap_link(volume / "..data", "..2026_01_31_12_05_00.2")
        assert (load(), codes(load)) == (expected, found)
        shell(f"umount {point}")
