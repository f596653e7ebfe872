"""Entries that earlier releases wrote: listed, kept and readable, but never served."""

import io
import json
import shutil
import subprocess
import tarfile

import pytest
from store.programs import entries
from support import ROOT, python, write

from filecache import read_entry

RELEASES = {1: "ff14900", 2: "8218f00"}
PROGRAM = """
from filecache import *
@cached_by_file(store="store"{})
def load():
    print("ran")
    return {{"text": read_text("data"), "tree": Glob(".", "*"), "raw": bytearray(5)}}
load()
"""


@pytest.mark.parametrize("number", RELEASES)
def test_what_a_release_itself_writes(tmp_path, number):
    try:
        command = ["git", "archive", RELEASES[number], "filecache"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("the release comes from the git history, which this copy lacks")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        options = {"filter": "data"} if hasattr(tarfile, "data_filter") else {}
        files.extractall(tmp_path / "release", **options)
    write(tmp_path / "data", "old"), write(tmp_path / "main.py", PROGRAM.format(""))
    assert python("main.py", cwd=tmp_path, PYTHONPATH=str(tmp_path / "release")).stdout == "ran\n"
    (old,) = entries(tmp_path / "store")
    assert old.read_bytes()[9] == number

    assert [python("main.py", cwd=tmp_path).stdout for _ in range(2)] == ["ran\n", ""]
    values = [read_entry(each) for each in entries(tmp_path / "store")]
    assert values[0] == values[1]
    assert values[0]["text"] == "old"
    listing = python("-m", "filecache", "store", "list", "store", "--json", cwd=tmp_path).stdout
    assert [each["entries"] for each in json.loads(listing)] == [2]
    write(tmp_path / "data", "new"), write(tmp_path / "main.py", PROGRAM.format(", store_limit=1"))
    python("main.py", cwd=tmp_path)
    assert old.exists()


@pytest.fixture(params=[1, 2])
def entry(request, tmp_path):
    """Never make these fixtures anew: users have entries like them."""
    shutil.copytree(ROOT / f"tests/fixtures/store-format-{request.param}", tmp_path / "store")
    for path in (tmp_path / "store", *(tmp_path / "store").rglob("*")):
        path.chmod(0o700)
    return entries(tmp_path / "store")[0]


def test_a_kept_entry_gives_its_value(entry):
    assert read_entry(entry) == {"data": "old", "unset": None}
    entry.write_bytes(entry.read_bytes()[:-1])
    with pytest.raises(ValueError, match="damaged"):
        read_entry(entry)


@pytest.mark.posix("modes")
@pytest.mark.parametrize("level", range(3))
def test_one_that_others_could_have_written_is_refused(entry, level):
    [entry, *entry.parents][level].chmod(0o777)
    with pytest.raises(ValueError, match="other users can write"):
        read_entry(entry)
