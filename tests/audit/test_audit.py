import contextlib
import json
import shlex

import pytest
from internals import setting
from support import hidden_edit, in_mount_namespace, python, reader, write

from filecache import Glob, audit, cached_by_file, read_text

pytestmark = pytest.mark.usefixtures("no_old_sites")


def findings(loader):
    name = f"{loader.__module__}.{loader.__qualname__}"
    return [(found.severity, found.code, found.path) for found in audit() if found.site == name]


@pytest.fixture
def mount_table(tmp_path, monkeypatch):
    """Stands in for the kernel's. Each mount is (id, parent id, point, kind)."""

    def install(*mounts):
        rows = [
            "{} {} 0:1 / {} rw shared:1 - {} source rw\n".format(
                number, parent, str(point).replace(" ", r"\040"), kind
            )
            for number, parent, point, kind in [*mounts, (1, 0, "/", "ext4")]
        ]
        monkeypatch.setattr(*setting("MOUNTINFO"), write(tmp_path / "mountinfo", "".join(rows)))

    install()
    return install


def test_sound_site_has_no_findings(file, mount_table):
    file.chmod(0o600)
    load = reader(file, tags="secret")
    assert findings(load) == []
    load()
    assert findings(load) == []


@pytest.mark.parametrize("tag", ["secret", "allowlist"])
def test_fails_open(file, tag):
    file.chmod(0o600)
    load = reader(file, tags=tag, keep_last_on=ValueError)
    assert findings(load) == [("error", "fails-open", None)]
    assert "remove keep_last_on" in json.loads(audit()[0].to_json())["remedy"]


def test_serving_last_good(file):
    load = cached_by_file(file, keep_last_on=KeyError)(lambda: {"old": 1}[file.read_text()])
    load()
    assert findings(load) == []
    hidden_edit(file, "new")
    load()
    assert findings(load) == [("error", "serving-last-good", str(file))]


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs", "fuseblk"])
@pytest.mark.by_stat
def test_remote_mount_through_a_link(file, mount_table, kind):
    remote = write(file.parent / "my share/f", "x")
    link = file.with_name("link")
    link.symlink_to(remote)
    mount_table((2, 1, remote.parent, kind))
    assert findings(reader(link)) == [("error", "remote-mount", str(link))]


@pytest.mark.by_stat
def test_remote_mount_is_fine_with_always_digest_even_if_inherited(file, mount_table):
    mount_table((2, 1, file.parent, "nfs"))
    inner = reader(file, always_digest=True)
    outer = cached_by_file()(lambda: inner())
    outer()
    assert findings(inner) == findings(outer) == []


@pytest.mark.by_stat
def test_only_the_mount_in_view_counts(file, mount_table):
    load = reader(write(file.parent / "share/f", "x"))
    mount_table((2, 1, file.parent / "sha", "nfs"))
    assert findings(load) == []
    mount_table((2, 1, file.parent / "share", "nfs"), (3, 1, file.parent, "tmpfs"))
    assert findings(load) == []


def test_missing_file_only_if_declared(file):
    absent = file.with_name("absent")

    @cached_by_file(lambda path: path, Glob(absent / "root", "*"))
    def load(path):
        with pytest.raises(FileNotFoundError):
            read_text(file.with_name("optional"))

    load(absent)
    missing = [("warning", "missing-file", str(path)) for path in (absent / "root", absent)]
    assert findings(load) == missing


@pytest.mark.parametrize("mode", [0o640, 0o604])
def test_readable_secret_in_a_glob(file, mode):
    file.chmod(mode)
    load = cached_by_file(Glob(file.parent, "*"), tags="secret")(lambda: None)
    assert findings(load) == [("warning", "readable-secret", str(file))]


def test_glob_that_cannot_be_listed(file, monkeypatch):
    monkeypatch.setattr(*setting("MAX_ENTRIES"), 0)
    load = cached_by_file(Glob(file.parent, "*"))(lambda: None)
    assert findings(load) == [("warning", "unlisted-glob", str(file.parent))]


def test_sources_chosen_per_call_are_judged_once_in_use(file):
    file.chmod(0o644)
    load = cached_by_file(lambda path: path, tags="secret")(lambda path: None)
    assert findings(load) == [("note", "not-judged", None)]
    load(file)
    assert findings(load) == [("warning", "readable-secret", str(file))]


def test_says_so_where_mounts_cannot_be_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(*setting("MOUNTINFO"), tmp_path / "absent")
    assert [found.code for found in audit() if found.site is None] == ["mounts-not-checked"]


@pytest.mark.parametrize(
    ("mount", "as_root", "code", "status"),
    [
        ("mount --bind {0}/real/f {0}/view/f", False, "file-mount", 0),
        ("bindfs -o nonempty {0}/real {0}/view", True, "remote-mount", 1),
    ],
    ids=["bind mount", "FUSE"],
)
def test_real_mounts(tmp_path, mount, as_root, code, status):
    write(tmp_path / "real/f", "x"), write(tmp_path / "view/f", "x")
    write(
        tmp_path / "app.py", "import filecache\nf = filecache.cached_by_file('view/f')(lambda: 1)"
    )
    folder = shlex.quote(str(tmp_path))
    unmount = f"umount {folder}/view" if as_root else ":"  # Ends the FUSE daemon.
    prefix = in_mount_namespace(mount.format(folder), as_root=as_root, teardown=unmount)
    result = python("-m", "filecache", "audit", "--json", "app", cwd=tmp_path, prefix=prefix)
    assert [found["code"] for found in json.loads(result.stdout)] == [code]
    assert result.returncode == status


def test_fails_open_through_an_inner_site(file):
    inner = reader(file, keep_last_on=ValueError)
    middle = cached_by_file()(lambda: inner())

    @cached_by_file(tags="allowlist")
    def allowed():
        return middle()

    allowed()
    assert findings(allowed) == [("error", "fails-open", None)]


@pytest.mark.parametrize("name", ["a\0b", "\ud800", "~\0", "x" * 5000], ids=range(4))
@pytest.mark.parametrize("shape", [str, lambda name: Glob(name, "*")])
def test_one_impossible_name_does_not_stop_the_audit(tmp_path, name, shape):
    load = cached_by_file(lambda path: shape(path))(lambda path: None)
    with contextlib.suppress(ValueError):
        load(name)
    witness = cached_by_file(tmp_path / "absent")(lambda: None)
    assert ("warning", "missing-file", str(tmp_path / "absent")) in findings(witness)
    assert all(found.to_json() for found in audit())


def test_a_deleted_working_directory(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    load = cached_by_file("auth.json", Glob(".", "*"))(lambda: None)
    load()
    assert ("warning", "missing-file", "auth.json") in findings(load)
    for command in ("list", "audit"):
        assert python("-m", "filecache", command, "json.decoder", cwd=None).returncode == 0
