"""What the manual says of Windows."""

import os
import sys
import time

import pytest
from support import IS_WINDOWS, reader, write

from filecache import Glob, audit, cached_by_file, read_text

pytestmark = pytest.mark.skipif(not IS_WINDOWS, reason="is about Windows")


def read_stored(path):
    return read_text(path)


def test_an_edit_that_restores_the_mtime(tmp_path):
    file = write(tmp_path / "key", "old")
    os.utime(file, (10**9, 10**9))
    load = reader(file)
    for pause in (2.6, 2.6, 0):
        load()
        time.sleep(pause)
    os.utime(write(file, "new"), (10**9, 10**9))
    assert load() == "new"


def test_a_write_whose_writer_has_not_closed(tmp_path):
    load = reader(file := write(tmp_path / "key", "old"))
    with open(file, "r+b", buffering=0) as writer:
        load(), time.sleep(2.6), load(), load()
        writer.write(b"new")
        assert load() == "new"


def test_a_replace_fails_while_we_read_and_works_when_retried(file, monkeypatch):
    read, errors = os.read, []
    replacement = write(file.with_name("next"), "new")

    def replace_and_read(*args):
        with pytest.raises(PermissionError) as caught:
            os.replace(replacement, file)
        errors.append(caught.value.winerror)
        return read(*args)

    load = reader(file)
    with monkeypatch.context() as patch:
        patch.setattr(os, "read", replace_and_read)
        assert load() == "old"
    assert set(errors) == {5}
    os.replace(replacement, file)
    assert load() == "new"


def test_no_sharing_mode_lets_a_replace_through(file):
    """Which is why we open files in the plain way."""
    winapi = sys.modules["_winapi"]
    share_read_write_delete = 7
    handle = winapi.CreateFile(
        str(file), winapi.GENERIC_READ, share_read_write_delete, 0, winapi.OPEN_EXISTING, 0, 0
    )
    try:
        with pytest.raises(PermissionError):
            os.replace(write(file.with_name("next"), "new"), file)
    finally:
        winapi.CloseHandle(handle)


def test_a_store_entry_that_is_in_use_is_no_failure(file, tmp_path, caplog):
    load = cached_by_file(store=tmp_path / "store", maxsize=1)(read_stored)
    load(str(file))
    (entry,) = tmp_path.glob("store/*/*")
    with entry.open("rb"):
        assert load(str(write(file, "new"))) == "new"
        assert load(str(write(tmp_path / "other", "evicts"))) == "evicts"
    assert caplog.text == ""
    assert list(tmp_path.glob("store/*/*.tmp")) == []


def test_a_backslash_in_exclude_is_a_slash(tmp_path):
    kept, _ = write(tmp_path / "deep/x/c.json", ""), write(tmp_path / "x/c.json", "")
    assert Glob(tmp_path, "**\\*.json", exclude="x\\c.json").paths() == [kept]


def test_a_missing_file_with_a_long_path_is_no_wildcard(tmp_path, caplog):
    cached_by_file(f"\\\\?\\{tmp_path / 'absent'}")(lambda: None)()
    assert caplog.text == ""


def test_the_audit_says_that_it_checked_no_mounts():
    assert [found.code for found in audit() if found.site is None] == ["mounts-not-checked"]
