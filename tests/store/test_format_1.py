"""Entries that 0.2.0 itself wrote, on whichever Python runs the tests."""

import io
import subprocess
import tarfile
import textwrap
import time

import pytest
from store.programs import entries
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


PLAIN = """\
import os, helpers
from pathlib import Path
from filecache import *
@cached_by_file(store={store!r})
def load():
    print("ran", end=" ")
    return {result}
print(load())
"""
HELPERS = "import struct\nROW = struct.Struct('30s')\n"


def write_program(folder, result, store="store"):
    write(folder / "helpers.py", HELPERS)
    write(folder / "main.py", PLAIN.format(result=result, store=str(store)))


@pytest.mark.parametrize("shape", ["def", "lambda"])
def test_it_is_then_saved_in_format_2(tmp_path, run, shape):
    write_program(tmp_path, "read_text('data'), helpers.ROW.size")
    if shape == "lambda":
        script = "from filecache import *\nprint(cached_by_file(store='store')(lambda: {})())"
        body = "print('ran', end=' ') or (read_text('data'), 30)"
        write(tmp_path / "main.py", script.format(body))
    assert [run("0.2.0"), run("now"), run("now")] == ["ran ('old', 30)", *["('old', 30)"] * 2]
    assert any(each.read_bytes().startswith(b"filecache\2") for each in entries(tmp_path / "store"))


def test_an_edit_that_its_digest_cannot_see_is_a_miss(tmp_path, run):
    write_program(tmp_path, "read_text('data') and helpers.ROW.size")
    assert run("0.2.0") == "ran 30"
    time.sleep(0.05)
    write(tmp_path / "helpers.py", HELPERS.replace("30", "600"))
    assert run("now") == "ran 600"


@pytest.mark.parametrize("path", ["Path(__file__).with_name('data')", "Path('data').resolve()"])
def test_code_that_asks_where_it_is_gets_no_other_checkouts_result(tmp_path, run, path):
    for name in "ab":
        write_program(tmp_path / name, f"read_text({path})", tmp_path / "store")
        write(tmp_path / name / "data", name)
    assert run("0.2.0", "a/main.py", tmp_path / "a") == "ran a"
    assert run("now", "b/main.py", tmp_path / "b") == "ran b"
