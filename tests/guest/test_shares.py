"""Locks, descriptors, the store and the audit, on real network and FAT mounts."""

import contextlib
import fcntl
import os
import subprocess

import pytest
from guest.shares import share
from support import (
    audit_of,
    connect,
    findings,
    in_thread,
    open_files,
    python,
    reader,
    wait_until,
    write,
)

from filecache import Glob, Stamp, cached_by_file, file_cache_version, read_bytes

pytestmark = pytest.mark.usefixtures("no_old_sites")

TRY_LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def can_lock(path):
    return python("-S", "-c", TRY_LOCK, path).returncode == 0


@pytest.mark.parametrize("kind", ["FAT", "NFS", "SMB", "SMB with nolease", "SMB with nobrl"])
def test_the_process_keeps_its_lock(kind):
    with share(kind) as top:
        path = write(top.ours / "file", "old")
        views = [path] if "nobrl" in kind else [path, top.theirs / "file"]
        with open(path, "r+") as file:
            fcntl.lockf(file, fcntl.LOCK_SH)
            read_bytes(path), Stamp.take(path), file_cache_version(path, always_digest=True)
            assert not any(map(can_lock, views))
            fcntl.lockf(file, fcntl.LOCK_UN)
            assert all(map(can_lock, views))


def test_with_nobrl_an_open_connection_keeps_our_descriptor_open():
    """Between transactions it holds no lock, but it can take one just as we close."""
    with share("SMB with nobrl") as top:
        path = top.ours / "db"
        with connect(path, "create table t(value)"):
            read_bytes(path)
            assert open_files().count(str(path)) == 2
        for _ in range(100):  # Each read closes a few.
            read_bytes(path)
        assert str(path) not in open_files()


@pytest.mark.parametrize("kind", ["NFS", "SMB", "SMB with nolease"])
def test_another_client_writes_and_locks_undisturbed(kind):
    def write_and_lock(path):
        with open(path, "r+b", buffering=0) as file:
            for _ in range(100):
                os.pwrite(file.fileno(), b"new", 0)
                os.fsync(file.fileno())
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 100)
                fcntl.lockf(file, fcntl.LOCK_UN, 1, 100)

    with share(kind) as top:
        write(top.real / "file", "old")
        load = reader(top.ours / "file", always_digest=True)
        writing = in_thread(write_and_lock, top.theirs / "file")
        # On SMB, a read that races with another client's lock is refused now and then, cache or no.
        refusals = [PermissionError] if "SMB" in kind else []
        while not writing.done():
            with contextlib.suppress(*refusals):
                load()
        writing.result()
        assert load() == "new"


@pytest.mark.parametrize("kind", ["NFS as advised", "NFSv3 as advised", "SMB", "SMB with nobrl"])
def test_databases_that_the_server_replaces_leak_no_descriptor(kind):
    with share(kind) as top:
        load = cached_by_file(top.ours / "db", always_digest=True)(lambda: None)
        for _ in range(10):
            with connect(top.real / "next", "create table t(value)"):
                pass
            os.replace(top.real / "next", top.real / "db")
            load()
        for _ in range(100):  # Each read closes a few.
            load()
        assert len([name for name in open_files() if name.startswith(str(top.ours))]) <= 1


@pytest.mark.parametrize("kind", ["FAT", "NFS", "SMB"])
def test_a_store_on_the_mount(kind, tmp_path):
    script = write(
        tmp_path / "app.py",
        "import filecache, sys\n"
        "@filecache.cached_by_file('data', store=sys.argv[1], isolated=True)\n"
        "def load(): print('parsing'); return filecache.read_text('data')\n"
        "print(load())",
    )
    with share(kind) as top:
        for text in ("old", "new"):
            write(tmp_path / "data", text)
            runs = [python(script, view / "store", cwd=tmp_path) for view in top[:2]]
            assert [run.stdout + run.stderr for run in runs] == [f"parsing\n{text}\n", f"{text}\n"]


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [
        *((kind, None) for kind in ("ext4", "FAT", "NFS as advised", "NFSv3 as advised")),
        *((kind, None) for kind in ("SMB as advised", "SMB with nolease")),
        ("NFS", "mount it with lookupcache=none,actimeo=0"),
        ("SMB", "mount it with closetimeo=0"),
        ("SMB with nobrl", "mount it with closetimeo=0"),
        ("rclone", "turn off the file system's own caches"),
    ],
)
def test_the_audit_reads_the_real_mount_table(kind, remedy):
    with share(kind) as top:
        write(top.real / "file", "old")
        load = reader(top.ours / "file")
        assert [found.remedy for found in audit_of(load)] == [remedy] * bool(remedy)


def test_the_audit_sees_a_share_that_its_own_look_mounts(tmp_path):
    shares = write(tmp_path / "shares", "disk -fstype=cifs,guest ://127.0.0.1/disk\n")
    master = write(tmp_path / "master", f"{tmp_path / 'auto'} {shares}\n")
    with subprocess.Popen(["automount", "--foreground", master], process_group=0) as daemon:
        try:
            wait_until((tmp_path / "auto").is_mount)
            path = tmp_path / "auto/disk/lost+found"
            load = cached_by_file(Glob(path, "*"))(lambda: None)
            assert findings(load) == [("warning", "mount-caches", str(path))]
        finally:
            daemon.terminate()
