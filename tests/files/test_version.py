import hashlib
import os
import time
import tracemalloc

import pytest
from freezegun import freeze_time
from support import IS_WINDOWS, PATIENCE, hidden_edit, in_thread, signature, write

from filecache import RACY_MTIME_WINDOW_NS, file_cache_version, file_signature


def test_signature_fields(file):
    st = os.stat(file)
    assert file_signature(st)._asdict() == {
        "mtime_ns": st.st_mtime_ns,
        "size": 3,
        "ino": st.st_ino,
        "ctime_ns": st.st_ctime_ns,
    }


def test_young_file_is_hashed(file):
    assert file_cache_version(file) == (signature(file), hashlib.blake2b(b"old").hexdigest())
    hidden_edit(file, "new")
    assert file_cache_version(file).digest == hashlib.blake2b(b"new").hexdigest()


def test_file_is_not_opened_once_the_window_has_passed(file, clock, io_calls):
    clock.advance((RACY_MTIME_WINDOW_NS - 1) / 1e9)
    assert file_cache_version(file).digest
    clock.advance(1e-9)
    io_calls.clear()
    assert file_cache_version(file).digest == ""
    assert io_calls == {"stat": 1}


@pytest.mark.posix("a change time")
def test_restored_mtime_does_not_age_a_file(file):
    os.utime(file, (0, 0))
    assert file_cache_version(file).digest


@pytest.mark.posix("a change time")
def test_freezegun_drives_the_window(tmp_path):
    file = write(tmp_path / "f", "x")
    with freeze_time("2099-01-01"):
        assert file_cache_version(file).digest == ""
    with freeze_time("2012-01-01"):
        assert time.time() < file.stat().st_mtime
        assert file_cache_version(file).digest


def test_always_digest_compares_equal_later(file, clock):
    stored = file_cache_version(file, always_digest=True)
    clock.advance(86400)
    assert file_cache_version(file, always_digest=True) == stored


def test_given_stat_is_used(file):
    st = os.stat(file)
    file.unlink()
    assert file_cache_version(file, st) == (file_signature(st), "FileNotFoundError")


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("absent", "FileNotFoundError"),
        ("auth.json/below", "FileNotFoundError" if IS_WINDOWS else "NotADirectoryError"),
        ("nul\0", "ValueError"),
        ("\ud800", "FileNotFoundError" if IS_WINDOWS else "UnicodeEncodeError"),
        ("x" * 5000, "FileNotFoundError" if IS_WINDOWS else "OSError"),
        ("*?:", "FileNotFoundError"),
    ],
    ids=range(6),
)
def test_failed_stat_gives_the_error_name(file, name, digest):
    assert file_cache_version(f"{file.parent}/{name}") == (None, digest)


@pytest.mark.parametrize("age", [0, 10])
@pytest.mark.posix("FIFOs")
def test_other_kinds_of_file_are_never_opened(tmp_path, clock, io_calls, age):
    os.mkfifo(tmp_path / "fifo")
    clock.advance(age)
    assert file_cache_version(tmp_path).digest == "directory"
    assert file_cache_version(tmp_path / "fifo").digest == "special file"
    assert file_cache_version("/dev/zero", always_digest=True).digest == "special file"
    assert not io_calls["open"]


@pytest.mark.posix("FIFOs")
def test_fifo_that_replaces_the_file_after_the_stat_does_not_block(file):
    st = os.stat(file)
    file.unlink()
    os.mkfifo(file)
    assert in_thread(file_cache_version, file, st).result(PATIENCE).digest == "special file"


def test_hashing_streams(file):
    os.truncate(file, 64 << 20)
    tracemalloc.start()
    digest = file_cache_version(file, always_digest=True).digest
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert digest == hashlib.blake2b(file.read_bytes()).hexdigest()
    assert peak < 1 << 20


def test_repr_hides_the_digest(file):
    version = file_cache_version(file)
    assert version.digest[:8] not in f"{version} {version!r}"
