"""What a team needs to switch the scan on: settings, a baseline, notebooks and formats."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from scanning import CACHE, EVERY_CODE, MEMO, complaints, files_in
from support import ROOT, python, write

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def codes_in(result):
    return {line.split()[1] for line in result.stdout.splitlines()}


def notebook(*cells, **metadata):
    made = [{"cell_type": "markdown", "source": ["# é"]}]
    made += [{"cell_type": "code", "source": cell, "outputs": []} for cell in cells]
    return {"cells": made, "metadata": metadata, "nbformat": 4}


def test_flags_override_the_settings_as_in_ruff(scan, tmp_path):
    write(tmp_path / "app/a.py", CACHE + MEMO)
    write(tmp_path / "app/old/a.py", CACHE)
    settings = '[tool.filecache.scan]\r\nignore = ["never-invalidated"]\r\nexclude = ["app/old"]'
    (tmp_path / "pyproject.toml").write_bytes(settings.encode("utf-8-sig"))
    for result in (scan(), scan(cwd=tmp_path / "app"), scan(tmp_path, cwd=tmp_path.parent)):
        assert result.stderr == "filecache: 1 file scanned, 0 skipped, 1 finding\n"
    assert scan("app/old/a.py").returncode == scan("a.py", cwd=tmp_path / "app/old").returncode == 0
    assert codes_in(scan("--select", "never-invalidated")) == {"never-invalidated"}
    assert len(codes_in(scan("--select=never-invalidated,stat-keyed-cache"))) == 2
    assert scan("--ignore", "stat-keyed-cache").returncode == 0


def test_each_file_follows_the_nearest_settings(scan, tmp_path):
    for name in ("a.py", "quiet/a.py", "other/a.py"):
        write(tmp_path / name, CACHE)
    write(tmp_path / "quiet/pyproject.toml", "[tool.filecache.scan]\nselect = []")
    write(tmp_path / "other/pyproject.toml", "name = {{ name }}\ndependencies = ['filecache']")
    assert files_in(scan()) == ["a.py", "other/a.py"]


@pytest.mark.parametrize(
    ("settings", "flag", "named"),
    [
        ("", "--select=stat-keyed", "unknown code 'stat-keyed' in --select"),
        ("", "--ignore=E501", "unknown code 'E501' in --ignore"),
        ("[tool.filecache.scan]\nignore = ['typo']", ".", "unknown code 'typo'"),
        ("[tool.filecache.scan]\nselct = []", ".", "unknown key 'selct'"),
        ("[tool.filecache]\nselect = []", ".", "unknown key 'select'"),
        ("[tool.filecache]\nscan = 1", ".", "must be a table"),
        ("[tool.filecache.scan]\nexclude = 'vendor'", ".", "'exclude' in"),
        ("[tool.filecache.scan]\nexclude = [hunter2", ".", "is not TOML in UTF-8 (at line 2"),
    ],
)
def test_a_bad_setting_is_named(scan, tmp_path, settings, flag, named):
    write(tmp_path / "pyproject.toml", settings)
    result = scan(flag)
    assert (result.returncode, result.stdout) == (2, "")
    assert named in result.stderr
    assert "hunter2" not in result.stderr


def test_strict_fails_on_a_skipped_file(scan, tmp_path):
    write(tmp_path / "a.py", "")
    assert scan("--strict").returncode == 0
    write(tmp_path / "b.py", "(")
    assert (scan().returncode, (strict := scan("--strict")).returncode) == (0, 1)
    assert strict.stderr.endswith("filecache: 1 file scanned, 1 skipped, 0 findings\n")


@needs_git
@pytest.mark.parametrize("is_repository", [True, False])
def test_gitignore(scan, tmp_path, is_repository):
    for name in ("a.py", "build/a.py", "app/a.py", "app/gen_a.py", "app/gen_kept.py", "app/é b.py"):
        write(tmp_path / name, CACHE)
    (tmp_path / ".gitignore").write_bytes("/build\r\ngen_*\r\né*\r\n".encode("utf-8-sig"))
    write(tmp_path / "app/.gitignore", "!gen_kept.py")
    if is_repository:
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
        assert files_in(scan(cwd=tmp_path / "app")) == ["a.py", "gen_kept.py"]
    assert files_in(scan()) == ["a.py", "app/a.py", "app/gen_kept.py"]
    assert files_in(scan("build", "app/gen_a.py")) == ["app/gen_a.py", "build/a.py"]


@pytest.mark.posix("a PATH that can be emptied")
def test_with_no_git_it_says_so_and_reads_everything(scan, tmp_path, monkeypatch):
    write(tmp_path / "app/a.py", CACHE)
    write(tmp_path / ".gitignore", "app")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert files_in(result := scan()) == ["app/a.py"]
    assert complaints(result) == [
        "filecache: .gitignore is not applied, because git could not be run"
    ]


def test_the_hook_reads_the_tree_and_reports_on_what_it_is_passed(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    write(tmp_path / "a.py", MEMO.replace("open('a')", "read()") + "from b import read")
    write(tmp_path / "b.py", CACHE + "def read(): return open('a')")
    write(tmp_path / "tests/a.py", CACHE)
    write(tmp_path / "broken.py", "("), write(tmp_path / "pyproject.toml", EVERY_CODE)
    result = python("-m", *hook["entry"].split(), "--strict", "a.py", "tests/a.py", cwd=tmp_path)
    assert (files_in(result), complaints(result)) == (["a.py", "tests/a.py"], [])


@pytest.mark.parametrize(
    ("comment", "left"),
    [
        ("ignore", set()),
        ("ignore[never-invalidated]", {"stat-keyed-cache"}),
        ("ignore[stat-keyed-cache] It is reviewed.", {"never-invalidated"}),
        ("ignore[never-invalidated, stat-keyed-cache]", set()),
        ("ignore [never-invalidated", {"stat-keyed-cache"}),
        ("ignore[read once at startup]", set()),
        ("ignore[typo]", {"never-invalidated", "stat-keyed-cache"}),
    ],
)
def test_a_marker_on_the_def_line(scan, tmp_path, comment, left):
    write(tmp_path / "pyproject.toml", EVERY_CODE)
    write(tmp_path / "a.py", (CACHE + MEMO).replace("):\n", f"):  # filecache: {comment}\n"))
    assert codes_in(scan()) == left


MARK = "  # filecache: ignore[stat-keyed-cache]"
COMPARED = "if os.path.getmtime(self.path) == self.at: pass"
SAVED = {
    "bom.py": ("utf-8-sig", f"def é(self):\r\n  {COMPARED}|\r\n"),
    "latin.py": ("latin-1", f"# coding: latin-1\ndef é(self):\r  {COMPARED} # noqa|"),
    "japanese.py": ("shift_jis", f"# coding: shift_jis\ndef f(self):\n\f  {COMPARED} # 表|\r\n\n"),
    "backslash.py": ("utf-8", "def f(self):\n  x = os.path.getmtime(p) \\\n == self.at|\n"),
    "in_text.py": ("utf-8", "def f(self):\n  x = os.path.getmtime(p) == self.at, '''a\nb'''|\n"),
}


def test_add_ignore_changes_no_other_byte(scan, tmp_path):
    for name, (encoding, text) in SAVED.items():
        (tmp_path / name).write_bytes(text.replace("|", "").encode(encoding))
    write(tmp_path / "pyproject.toml", EVERY_CODE)
    write(tmp_path / "memo.py", MEMO.replace("cache", "cache" + MARK))
    os.link(tmp_path / "bom.py", tmp_path / "link")
    for expected in ("6 findings, 6 now ignored", "0 findings, 0 now ignored"):
        result = scan("--add-ignore")
        assert expected in result.stderr
        assert (result.returncode, result.stdout) == (0, "")
        for name, (encoding, text) in SAVED.items():
            assert (tmp_path / name).read_bytes() == text.replace("|", MARK).encode(encoding)
    assert "[stat-keyed-cache, never-invalidated]\n" in (tmp_path / "memo.py").read_text()
    assert (tmp_path / "link").samefile(tmp_path / "bom.py")


def test_add_ignore_leaves_a_file_where_a_comment_does_not_fit(scan, tmp_path):
    content = f"# coding: unicode_escape\ndef f(self):\\n  {COMPARED}\n".encode()
    (tmp_path / "a.py").write_bytes(content)
    result = scan("--add-ignore")
    assert (result.returncode, files_in(result)) == (1, ["a.py"])
    assert complaints(result) == ["filecache: cannot change a.py: a comment would not fit there"]
    assert (tmp_path / "a.py").read_bytes() == content


@pytest.mark.parametrize("style", [{"indent": 1, "ensure_ascii": False}, {}])
def test_a_notebook(scan, tmp_path, style):
    def saved(mark):
        lines = ["%%time\n", "files = !ls\n", "if files:\n", "  %pip list \\\n", " -v\n", "os?\n"]
        cells = [
            "%%bash\nls -l |",
            [*lines, f"def f(self):\r\n  {COMPARED}{mark}"],
            " await f()\n pip install a",
        ]
        return json.dumps(notebook(*cells, "broken ("), **style).encode("utf-8-sig")

    (tmp_path / "a.ipynb").write_bytes(saved(""))
    result = scan("a.ipynb")
    assert result.stdout.startswith("a.ipynb:cell 3:8:6: stat-keyed-cache f trusts mtime, compared")
    assert "only cell 5, which does not parse" in complaints(result)[0]
    assert json.loads(scan("--json").stdout)[0].items() >= {"cell": 3, "line": 8}.items()
    assert scan("--add-ignore").returncode == scan().returncode == 0
    assert (tmp_path / "a.ipynb").read_bytes() == saved(MARK)


def test_what_is_not_a_python_notebook_is_skipped(scan, tmp_path):
    other = notebook("x <- 1", kernelspec={"language": "R"})
    texts = ["", "[]", '{"worksheets": []}', json.dumps(notebook([1])), json.dumps(other)]
    for number, text in enumerate(texts):
        write(tmp_path / f"{number}.ipynb", text)
    write(tmp_path / "empty.ipynb", json.dumps(notebook()))
    assert scan().stderr.endswith("1 file scanned, 5 skipped, 0 findings\n")


ODD = "a,b:%0A [x](y) {0}\n::warning::é.py"


@pytest.mark.posix("such names")
def test_github_gets_one_escaped_line(scan, tmp_path):
    write(tmp_path / ODD, CACHE)
    (line,) = scan("--output-format=github").stdout.splitlines()
    _, command, message = line.split("::", 2)
    fields = dict(each.split("=") for each in command.split(","))
    assert (unquote(fields["file"]), fields["line"], fields["col"]) == (ODD, "3", "20")
    assert unquote(message).startswith(f"{ODD}:3:20: stat-keyed-cache get trusts")


@pytest.fixture
def sarif(scan, tmp_path):
    write(tmp_path / ODD, CACHE)
    write(tmp_path / "b.ipynb", json.dumps(notebook(MEMO)))
    write(tmp_path / "pyproject.toml", EVERY_CODE)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    below = write(tmp_path / "below/empty.py", "").parent
    return json.loads(scan("--output-format=sarif", tmp_path, cwd=below).stdout)


@pytest.mark.posix("such names")
def test_sarif(sarif):
    in_file, in_cell = sarif["runs"][0]["results"]
    place = in_file["locations"][0]["physicalLocation"]
    assert unquote(uri := place["artifactLocation"]["uri"]) == ODD
    assert set(uri).isdisjoint(" :[{\n")
    assert place["region"] == {"startLine": 3, "startColumn": 20, "endLine": 3, "endColumn": 58}
    assert all(rule["fullDescription"] for rule in sarif["runs"][0]["tool"]["driver"]["rules"])
    assert in_file["partialFingerprints"] != in_cell["partialFingerprints"]
    assert in_cell["locations"][0]["physicalLocation"]["region"]["startLine"] == 1
    assert in_cell["message"]["text"].startswith("cell 2 line 2: load is memoized")


@pytest.mark.posix("such names")
@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="SARIF_SCHEMA names no file")
def test_sarif_fits_its_published_schema(sarif):
    from jsonschema import validators

    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_bytes())
    validator = validators.validator_for(schema)(schema)
    assert list(validator.iter_errors(sarif)) == []
    assert not validator.is_valid(sarif | {"version": "2"})


def test_never_invalidated_is_off_unless_selected(scan, tmp_path):
    write(tmp_path / "a.py", MEMO)
    assert [scan().returncode, scan("--select=never-invalidated").returncode] == [0, 1]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.mark.not_on_wine("git")
def test_it_agrees_with_git(scan, tmp_path):
    for name in ("lib/tracked.py", "lib/built.py", "local.py", "new/a.py", "new/lib/b.py"):
        write(tmp_path / name, CACHE)
    write(tmp_path / ".gitignore", "lib/\n")
    git(tmp_path, "init"), git(tmp_path, "add", "-f", "lib/tracked.py")
    write(tmp_path / ".git/info/exclude", "local.py\n")
    git(tmp_path, "config", "core.fsmonitor", "touch ran; false")
    assert files_in(scan()) == ["lib/tracked.py", "new/a.py"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
@pytest.mark.long
def test_under_real_pre_commit(tmp_path):
    pytest.importorskip("pre_commit")
    write(tmp_path / "tests/test_a.py", CACHE), write(tmp_path / "clean.py", "")
    git(tmp_path, "init"), git(tmp_path, "add", ".")
    command = "-m", "pre_commit", "try-repo", ROOT, "filecache-scan", "--all-files"
    done = python(*command, cwd=tmp_path, PRE_COMMIT_HOME=str(tmp_path / ".home"))
    assert (done.returncode, "tests/test_a.py:3:20: stat-keyed-cache" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    "cell",
    [
        "mkdir data",
        "rm -rf build/\n",
        "matplotlib inline",
        "run setup.py --fast",
        ">>> a = 1\n>>> a",
        "In [1]: a = 1",
        "(a, b) = !ls",
        "%time?",
        "a[0]?",
        'x["a"] = !ls',
        "%%time\nmkdir data",
        pytest.param(f"{' ' * 100_000}\n{' ' * 100_000}%time 1", id="spaces"),
    ],
)
def test_a_cell_that_ipython_accepts(scan, tmp_path, cell):
    write(tmp_path / "a.ipynb", json.dumps(notebook(cell)))
    assert scan("--strict").returncode == 0


@pytest.mark.parametrize("name", ["a.py", "a.ipynb"])
def test_a_dense_file_is_refused(scan, tmp_path, name):
    text = "a=1;" * 1_200_000
    write(tmp_path / name, text if name == "a.py" else json.dumps(notebook(text)))
    assert complaints(scan()) == [f"filecache: skipped {name}: it has over 400,000 words and signs"]
