import json
import os

import pytest
from scanning import CACHE, complaints, files_in
from support import on_terminal, python, write


def test_output_and_status(scan, tmp_path):
    write(tmp_path / "a.py", CACHE + "open('ran', 'w')")
    result = scan(".", "a.py")
    assert result.returncode == 1
    assert result.stderr == "filecache: 1 file scanned, 0 skipped, 1 finding\n"
    assert result.stdout.startswith("a.py:3:20: stat-keyed-cache get trusts mtime, compared at ")
    (found,) = json.loads(scan("--json", ".").stdout)
    assert found.items() >= {"file": "a.py", "line": 3, "function": "get"}.items()
    assert list(found) == ["file", "line", "column", "function", "code", "message"]
    assert scan().stdout == result.stdout
    assert os.listdir(tmp_path) == ["a.py"]


def test_nothing_found_and_a_bad_call(scan):
    results = [scan("."), scan("absent")]
    assert [(result.returncode, result.stdout) for result in results] == [(0, ""), (2, "")]
    assert results[1].stderr == "filecache: no file or folder named 'absent'\n"


def test_what_is_skipped_unless_named(scan, tmp_path):
    skipped = [".hidden/a.py", "app/test_a.py", "env/a.py", "script", "tests/a.py"]
    for name in ("app/a.py", "app/old/a.py", "app/a_pb2.py", "lib/vendor/a.py", *skipped):
        write(tmp_path / name, CACHE)
    write(tmp_path / "env/pyvenv.cfg", "")
    exclude = ["--exclude=app/old/", "--exclude=*_pb2.py", f"--exclude={tmp_path}/lib/vendor"]
    assert files_in(scan(".", "lib/vendor/a.py", *exclude)) == ["app/a.py"]
    assert files_in(scan("lib", "lib/vendor/a.py", "--exclude=vendor")) == []
    assert files_in(scan(".hidden", "app/test_a.py", "env", "script", "tests")) == skipped


def test_source_as_people_save_it(scan, tmp_path):
    saved = {
        "bom.py": CACHE.encode("utf-8-sig"),
        "crlf.py": CACHE.replace("\n", "\r\n").encode(),
        "escape.py": CACHE.replace("é", "\\d").replace(" and", "and").encode(),
        "form feed.py": CACHE.replace("os\n", "os # \f \u2028\n", 1).encode(),
        "latin.py": CACHE.replace("import os", "# coding: latin-1").encode("latin-1"),
    }
    for name, content in saved.items():
        (tmp_path / name).write_bytes(content)
    result = scan(".")
    assert [line.split(": ")[0] for line in result.stdout.splitlines()] == [
        f"{name}:3:20" for name in saved
    ]
    assert complaints(result) == []


def test_each_bad_file_gets_one_line_and_the_scan_goes_on(scan, tmp_path):
    bad = {
        "brackets.py": b"x = " + b"(" * 5000 + b")" * 5000,
        "chain.py": CACHE.encode() + b"x = os.path.getmtime(p)" + b" + 1" * 900,
        "encoding.py": b"x = '\xff'",
        "large.py": b"\n" * 5_000_001,
        "late.py": b"from z import get, version\nx = 1" + b" + 1" * 2950,
        "null.py": b"\0",
        "sum.py": b"x = 1" + b" + 1" * 100_000,
        "syntax.py": b"key = 'hunter2",
        "unknown.py": b"# coding: hunter2",
    }
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    write(tmp_path / "z.py", CACHE + "def version(p): return os.path.getmtime(p)")
    result = scan(".")
    skipped = sorted(line.split()[2].rstrip(":") for line in complaints(result))
    assert skipped == [name for name in bad if name != "late.py" or name in skipped]  # By version.
    assert "hunter2" not in result.stderr
    assert "z.py" in files_in(result)


@pytest.mark.posix("FIFOs, and such names")
def test_odd_names_and_things_that_are_not_files(scan, tmp_path):
    write(tmp_path / "\x1b[2J\n\udcff.py", CACHE)
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop").symlink_to(".")
    result = scan(".")
    assert files_in(result) == [r"\x1b[2J\n\udcff.py"]
    assert complaints(result) == ["filecache: skipped pipe.py: it is not a regular file"]


@pytest.mark.posix("pseudo-terminals")
def test_progress_shows_on_a_terminal_and_is_wiped(tmp_path):
    write(tmp_path / "a.py", "")
    slow = "import itertools, runpy, time; time.monotonic = itertools.count(0, 5).__next__; "
    script = slow + "runpy.run_module('filecache', run_name='__main__')"
    line = "filecache: reading file 1 of 1"
    shown = on_terminal("-c", script, "scan", ".", cwd=tmp_path)
    assert f"{line}\r{' ' * len(line)}\rfilecache: 1 file scanned" in shown
    assert complaints(python("-c", script, "scan", ".", cwd=tmp_path)) == []


def test_the_scanner_is_loaded_only_when_used():
    script = "import sys, filecache._cli; print([m for m in sys.modules if '._scan' in m])"
    assert python("-c", script).stdout == "[]\n"
