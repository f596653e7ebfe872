"""Entries that 0.2.0 itself wrote, on whichever Python runs the tests."""

import io
import subprocess
import tarfile
import textwrap

import pytest
from support import ROOT, python, write

RELEASE = "ff14900"

# Format 1 holds a digest of each of our names that a loader uses, private modules included.
EVERY_NAME = """
    import os, filecache
    from filecache import *
    from filecache.testing import coarse_clock

    TREE, VERSION = Glob(".", "dat*"), FileVersion(Signature(1, 2, 3, 4), "")

    @cached_by_file(lambda name: f"./{name}")
    def inner(name):
        return read_text(name)

    @cached_by_file("absent", TREE, store="store")
    def load(name, tree):
        print("ran", end=" ")
        used = [audit, cached_by_file, clear_all, depends_on, file_cache_version, file_signature]
        used += [freeze, frozen, list_dir, list_sites, open_file, read_bytes, coarse_clock]
        used += [FileVersion, Finding, Glob, Signature, SiteInfo, Stamp, Watcher, TREE, VERSION]
        return inner(name) + filecache.read_text(name) + depends_on_value(os.getenv, "UNSET", "")

    print(load("data", TREE))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    try:
        command = ["git", "archive", RELEASE, "filecache"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("0.2.0 comes from the git history, which this copy lacks")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    return folder


@pytest.fixture
def run(tmp_path, release):
    def run(version, script="main.py", cwd=tmp_path):
        library = {"0.2.0": release, "now": ROOT}[version]
        done = python(tmp_path / script, cwd=cwd, PYTHONPATH=str(library))
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    write(tmp_path / "data", "old")
    return run


def test_a_loader_that_uses_every_public_name_is_served(tmp_path, run):
    write(tmp_path / "main.py", textwrap.dedent(EVERY_NAME))
    assert [run("0.2.0"), run("now")] == ["ran oldold", "oldold"]
    write(tmp_path / "data", "new")
    assert run("now") == "ran newnew"
