import contextlib
import json

import pytest
from internals import setting
from support import findings, hidden_edit, python, reader

from filecache import Glob, audit, cached_by_file, read_text

pytestmark = pytest.mark.usefixtures("no_old_sites")


def test_sound_site_has_no_findings(file):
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
@pytest.mark.posix("file modes")
def test_readable_secret_in_a_glob(file, mode):
    file.chmod(mode)
    load = cached_by_file(Glob(file.parent, "*"), tags="secret")(lambda: None)
    assert findings(load) == [("warning", "readable-secret", str(file))]


def test_glob_that_cannot_be_listed(file, monkeypatch):
    monkeypatch.setattr(*setting("MAX_ENTRIES"), 0)
    load = cached_by_file(Glob(file.parent, "*"))(lambda: None)
    assert findings(load) == [("warning", "unlisted-glob", str(file.parent))]


@pytest.mark.posix("file modes")
def test_sources_chosen_per_call_are_judged_once_in_use(file):
    file.chmod(0o644)
    load = cached_by_file(lambda name: file.with_name(name), tags="secret")(lambda name: None)
    assert findings(load) == [("note", "not-judged", None)]
    load(file.name)
    assert findings(load) == [("warning", "readable-secret", str(file.with_name("***")))]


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


@pytest.mark.posix("a way to delete the working directory")
def test_a_deleted_working_directory(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    load = cached_by_file("auth.json", Glob(".", "*"))(lambda: None)
    load()
    assert ("warning", "missing-file", "auth.json") in findings(load)
    for command in ("list", "audit"):
        assert python("-m", "filecache", command, "json.decoder", cwd=None).returncode == 0
