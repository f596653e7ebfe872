import json
import os
import shlex
import sys

import pytest
from internals import setting
from support import audit_of, findings, in_mount_namespace, python, reader, write

from filecache import Glob, audit, cached_by_file

pytestmark = [
    pytest.mark.usefixtures("no_old_sites"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs a mount table"),
    pytest.mark.by_stat,
]

# As Linux 6.1 lists them.
NFS = "rw,vers=4.2,hard,proto=tcp,local_lock=none"
NFS_UNCACHED = f"{NFS},acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,lookupcache=none"
SMB = "rw,vers=3.1.1,cache=strict,nounix,actimeo=1"


def mount(point, kind, options="rw", root="/"):
    point = str(point).replace(" ", r"\040")
    return f"0:1 {root} {point} rw shared:1 - {kind} source {options}"


@pytest.fixture
def mount_table(tmp_path, monkeypatch):
    """Stands in for the kernel's."""

    def install(*mounts):
        rows = [f"{number} 1 {row}\n" for number, row in enumerate(mounts, 2)]
        table = "".join([*rows, f"1 0 {mount('/', 'ext4')}\n"])
        monkeypatch.setattr(*setting("MOUNTINFO"), write(tmp_path / "mountinfo", table))

    install()
    return install


def test_a_mount_through_a_link(file, mount_table):
    remote = write(file.parent / "my share/f", "x")
    link = file.with_name("link")
    link.symlink_to(remote)
    mount_table(mount(remote.parent, "nfs4"))
    assert findings(reader(link)) == [("warning", "mount-caches", str(link))]


def test_only_the_mount_in_view_counts(file, mount_table):
    load = reader(write(file.parent / "share/f", "x"))
    mount_table(mount(file.parent / "sha", "nfs"))
    assert findings(load) == []
    mount_table(mount(file.parent / "share", "nfs"), mount(file.parent, "tmpfs"))
    assert findings(load) == []


@pytest.mark.parametrize(
    ("kind", "is_noted"),
    [
        *((kind, False) for kind in ("ext4", "zfs", "tmpfs", "vfat", "sysfs", "erofs", "fuseblk")),
        *((kind, True) for kind in ("9p", "fuse.rclone", "fakeowner", "wekafs")),
    ],
)
def test_only_a_cache_that_can_mislead_open_is_noted(file, mount_table, kind, is_noted):
    mount_table(mount(file.parent, kind))
    assert findings(reader(file)) == [("note", "unknown-mount", str(file))] * is_noted


@pytest.mark.parametrize(
    ("kind", "options", "to_add"),
    [
        ("nfs4", NFS, "lookupcache=none,actimeo=0"),
        ("nfs", f"{NFS},lookupcache=none,acregmin=0", "actimeo=0"),
        ("nfs4", f"{NFS},acregmax=0,acdirmax=0,noac,lookupcache=pos", "lookupcache=none"),
        ("nfs4", NFS_UNCACHED, None),
        ("cifs", f"{SMB},closetimeo=1", "closetimeo=0"),
        ("cifs", SMB, "nolease"),
        ("cifs", "rw,cache=loose,closetimeo=0", "cache=strict"),
        ("smb3", f"{SMB},closetimeo=0", None),
        ("cifs", f"{SMB},nolease,closetimeo=1", None),
    ],
)
def test_says_which_mount_options_to_add(file, mount_table, kind, options, to_add):
    mount_table(mount(file.parent, kind, options))
    said = [(found.severity, found.code, found.remedy) for found in audit_of(reader(file))]
    assert said == ([("warning", "mount-caches", f"mount it with {to_add}")] if to_add else [])


def test_a_bare_backslash_in_another_mounts_options(file, mount_table):
    wsl = mount("/mnt/p", "9p", r"rw,aname=drvfs;path=UNC\nas\500_Projects")
    mount_table(wsl, mount(file.parent, "nfs"))
    assert findings(reader(file)) == [("warning", "mount-caches", str(file))]


def test_a_mount_is_reported_once(file, mount_table):
    write(file.with_name("second"), "x")
    mount_table(mount(file.parent, "nfs"))
    load = cached_by_file(Glob(file.parent, "*"))(lambda: None)
    assert findings(load) == [("warning", "mount-caches", str(file.parent))]


@pytest.mark.parametrize(
    ("root", "is_stuck"),
    [
        ("/..2026_01_31_12_00_00.123456789/certs", True),
        ("/pods/1/volumes/kubernetes.io~configmap/c/..2026_01_31_12_00_00.1/certs//deleted", True),
        ("/pods/1/volumes/kubernetes.io~configmap/c", False),
        ("/pods/1/volumes/kubernetes.io~csi/c/mount/certs", False),
        ("/..database", False),
    ],
)
def test_a_sub_path_that_names_a_folder(file, mount_table, root, is_stuck):
    mount_table(mount(file.parent, "tmpfs", root=root))
    load = reader(file, always_digest=True)
    assert findings(load) == [("warning", "subpath-mount", str(file))] * is_stuck


def test_an_automount_that_the_audit_itself_triggers(file, mount_table, monkeypatch):
    load, stat = reader(file), os.stat
    mount_table(trigger := mount(file.parent, "autofs"))

    def stat_and_mount(path, **options):
        if path == str(file):
            table = f"1 0 {mount('/', 'ext4')}\n2 1 {trigger}\n3 2 {mount(file.parent, 'nfs')}\n"
            file.with_name("mountinfo").write_text(table)
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat_and_mount)
        assert findings(load) == [("warning", "mount-caches", str(file))]


def test_says_so_where_mounts_cannot_be_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(*setting("MOUNTINFO"), tmp_path / "absent")
    assert [found.code for found in audit() if found.site is None] == ["mounts-not-checked"]


@pytest.mark.parametrize(
    ("command", "as_root", "code", "status"),
    [
        ("mount --bind {0}/real/f {0}/view/f", False, "file-mount", 0),
        ("bindfs -o nonempty {0}/real {0}/view", True, "unknown-mount", 0),
    ],
    ids=["bind mount", "FUSE"],
)
def test_real_mounts(tmp_path, command, as_root, code, status):
    write(tmp_path / "real/f", "x"), write(tmp_path / "view/f", "x")
    write(
        tmp_path / "app.py", "import filecache\nf = filecache.cached_by_file('view/f')(lambda: 1)"
    )
    folder = shlex.quote(str(tmp_path))
    unmount = f"umount {folder}/view" if as_root else ":"  # Ends the FUSE daemon.
    prefix = in_mount_namespace(command.format(folder), as_root=as_root, teardown=unmount)
    result = python("-m", "filecache", "audit", "--json", "app", cwd=tmp_path, prefix=prefix)
    assert [found["code"] for found in json.loads(result.stdout)] == [code]
    assert result.returncode == status
