import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from internals import probe
from support import PATIENCE, on_terminal, python, wait_until, write

from filecache.testing import coarse_clock

SITE = """
import os
from filecache import cached_by_file

print("noise")
os.system("echo more noise")

@cached_by_file({source!r}, {options})
def load():
    {doc!r}
    raise SystemExit("the loader ran")
"""


@pytest.fixture
def app(tmp_path):
    class App:
        def add(self, name, source="app/__init__.py", options="", doc="Things."):
            write(tmp_path / name, SITE.format(source=source, options=options, doc=doc))

        def __call__(self, *args):
            # With -P, only the command itself can make the current folder importable.
            return python("-P", "-m", "filecache", *args, cwd=tmp_path)

        def names(self, *args):
            return [site["name"] for site in json.loads(self("list", "--json", *args).stdout)]

    write(tmp_path / "app/__init__.py", "")
    write(tmp_path / "app/__main__.py", "raise SystemExit('main ran')")
    return App()


def of_sites(output):
    return [(found["site"], found["code"]) for found in json.loads(output) if found["site"]]


def test_list_covers_submodules_and_nothing_else(app, tmp_path):
    app.add("app/a.py", options="tags=('secret',)")
    app.add("app/no_init/b.py")
    app.add("dependency.py")
    write(tmp_path / "app/c.py", "import dependency")
    (tmp_path / "app/loop").symlink_to("no_init/..", target_is_directory=True)
    assert app.names("app") == ["app.a.load", "app.no_init.b.load"]
    assert app.names("app", "--tag", "secret") == ["app.a.load"]
    assert app.names("app.a", "dependency") == ["app.a.load", "dependency.load"]


def test_table(app):
    app.add("app/a.py", "auth.json", "always_digest=True, maxsize=1, tags='secret'")
    result = app("list", "app")
    assert result.returncode == 0
    assert result.stdout.splitlines() == [
        "SITE / WHERE  CACHES   SOURCES    POLICY",
        "app.a.load    Things.  auth.json  #secret",
        f"app{os.sep}a.py:8                        always_digest",
        "                                  maxsize=1",
    ]


@pytest.mark.long
def test_long_and_hostile_text_stays_text(app):
    app.add(f"app/{'m' * 90}.py", "\x1b[2J\n\udcff\u202e" + "/folder" * 30, doc="word " * 40)
    for command in ("list", "audit"):
        output = app(command, "app").stdout
        assert r"\x1b[2J\n" in output
        assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["list", "audit"])
def test_failed_imports_are_reported_by_type(app, tmp_path, command):
    app.add("app/good.py", "absent.json")
    write(tmp_path / "app/a.py", "int('hunter2')")
    write(tmp_path / "app/b.py", "raise SystemExit(0)")
    write(tmp_path / "app/c.py", "import not_installed")
    result = app(command, "app")
    assert result.returncode == 1
    assert "app.good.load" in result.stdout
    assert [line for line in result.stderr.splitlines() if "noise" not in line] == [
        "filecache: skipped app.__main__",
        f"filecache: cannot import app.a: ValueError at {tmp_path / 'app/a.py'}:1",
        f"filecache: cannot import app.b: SystemExit at {tmp_path / 'app/b.py'}:1",
        "filecache: cannot import app.c: ModuleNotFoundError (no module named not_installed)",
        "filecache: to skip these, with any modules below them, add: "
        "--exclude app.a --exclude app.b --exclude app.c",
    ]


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["nope", "app.nope", "nope.a", "./app", "", "app.__main__", "a\nb"]
)
def test_unknown_package(app, name):
    result = app("list", name)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)


def test_audit_fails_on_errors_only(app):
    notes = "0 notes" if sys.platform == "linux" else "1 note"  # That mounts were not checked.
    app.add("app/a.py", "absent.json")
    assert app("audit", "app").returncode == 0
    app.add("app/b.py", options="tags='allowlist', keep_last_on=ValueError")
    result = app("audit", "app")
    assert result.returncode == 1
    assert result.stdout.startswith("error: app.b.load [fails-open]\n  cause:")
    assert result.stdout.endswith(f"2 sites: 1 error, 1 warning, {notes}\n")


@pytest.mark.parametrize("command", ["list", "audit", "scan", "probe"])
def test_help(app, command):
    assert "Exit status" in app(command, "--help").stdout


@pytest.mark.long
def test_probe_measures_a_coarse_and_slow_clock(tmp_path):
    with coarse_clock(0.05, offset=-3600):
        result = probe(str(tmp_path))
    assert result.resolution_ns == 50_000_000
    assert result.clock_offset_ns == pytest.approx(-3600e9, abs=1e9)
    assert result.missed_by_stat > 0.5
    assert result.missed_by_decorator == 0
    assert os.listdir(tmp_path) == []


@pytest.mark.long
def test_probe_command(app):
    assert "missed by filecache   0.00%" in app("probe", ".").stdout
    assert 0 <= json.loads(app("probe", ".", "--json").stdout)["missed_by_stat"] <= 1
    result = app("probe", "absent")
    assert result.returncode == 2
    assert result.stderr == "filecache: cannot probe 'absent': No such file or directory\n"


@pytest.mark.posix("signals that another process can send")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_probe_removes_its_file_when_killed(tmp_path, name):
    number = signal.Signals[name]
    script = """if True:
        import runpy, filecache.testing
        with filecache.testing.coarse_clock(1e6):
            runpy.run_module("filecache", run_name="__main__")
    """
    with subprocess.Popen([sys.executable, "-c", script, "probe", "."], cwd=tmp_path) as process:
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
        process.send_signal(number)
        assert process.wait(PATIENCE) == 128 + number
    assert os.listdir(tmp_path) == []


def test_imports_that_meddle_with_the_process(app, tmp_path):
    app.add("app/z.py")
    meddling = """
import atexit, io, os, sys, threading
sys.stdout = io.TextIOWrapper(sys.stdout.detach())
atexit.register(print, "late")
os.chdir("/")
"""
    for more in ("", "threading.Thread(target=threading.Event().wait).start()"):
        write(tmp_path / "app/a.py", meddling + more)
        result = app("audit", "--json", "app")
        assert (result.returncode, of_sites(result.stdout)) == (0, [])


def test_audit_says_what_it_could_not_judge(app, tmp_path):
    assert "Sites made later" in app("audit", "app").stdout
    site = "import filecache\nload = filecache.cached_by_file(lambda p: p)(lambda p: 1)\n"
    write(tmp_path / "app/a.py", site + "load(__file__)")
    assert "chosen per call: lambda p: p" in app("audit", "app").stdout


def test_failures_are_grouped_and_the_printed_flags_skip_them(app, tmp_path):
    for name in ("app/a.py", "app/b/__init__.py"):
        write(tmp_path / name, "open('ran', 'w'); import not_installed")
    *_, cause, advice = app("audit", "app").stderr.splitlines()
    assert cause.startswith("filecache: cannot import app.a, app.b: ModuleNotFoundError")
    (tmp_path / "ran").unlink()
    result = app("audit", "app", *shlex.split(advice.partition("add: ")[2]))
    assert result.returncode == 0
    assert result.stderr == "filecache: skipped app.__main__, app.a, app.b\n"
    assert not (tmp_path / "ran").exists()


def test_ways_to_exclude(app, tmp_path):
    for name in ("a", "deep/migrations/one", "s3_backend", "by/path", "needed"):
        app.add(f"app/{name}.py")
    write(tmp_path / "app/z.py", "from . import needed")
    patterns = ("migrations", "*_backend", "app/by/path.py", "app.needed", "typo")
    result = app("list", "--json", "app", *(f"--exclude={pattern}" for pattern in patterns))
    assert [site["name"] for site in json.loads(result.stdout)] == ["app.a.load", "app.needed.load"]
    assert "excluded, but imported by another module: app.needed\n" in result.stderr
    assert "--exclude typo matches no module\n" in result.stderr
    below = app("list", "app.deep.migrations.one", "--exclude=migrations")
    assert below.stderr == "filecache: skipped app.deep.migrations.one\n"


CALLABLES = """
from filecache import cached_by_file
def fails(): raise SystemExit("hunter2")
@cached_by_file(lambda: open("called", "w").close() or "absent.json", lambda: __file__)
def plain(): ...
@cached_by_file(lambda name="default.json": name)
def default(name="default.json"): ...
@cached_by_file(fails)
def broken(): ...
"""


def test_audit_calls_sources_that_need_no_arguments(app, tmp_path):
    write(tmp_path / "app/a.py", CALLABLES)
    output = app("audit", "--json", "app").stdout
    assert of_sites(output) == [
        ("app.a.default", "missing-file"),
        ("app.a.plain", "missing-file"),
        ("app.a.broken", "not-judged"),
        ("app.a.default", "not-judged"),
    ]
    assert "fails(), which raised SystemExit here" in output
    assert "hunter2" not in output


def test_list_shows_each_lambda_and_calls_none(app, tmp_path):
    write(tmp_path / "app/a.py", CALLABLES)
    assert json.loads(app("list", "--json", "app").stdout)[-1]["sources"] == [
        "lambda: open('...', '...').close() or 'absent.json'",
        "lambda: __file__",
    ]
    assert not (tmp_path / "called").exists()


@pytest.mark.posix("pseudo-terminals")
def test_only_a_terminal_wraps(app, tmp_path):
    app.add("app/a.py", path := "/folder" * 30, doc="word " * 40)
    assert path in app("list", "app").stdout
    lines = on_terminal("-m", "filecache", "list", "app", cwd=tmp_path).splitlines()
    assert 80 < max(map(len, lines)) <= 100


@pytest.mark.parametrize("command", ["list", "audit"])
def test_a_password_in_a_lambda_is_not_shown(app, tmp_path, command):
    bodies = [
        "name or 'sftp://user:hunter2@host/a'",
        "f'sftp://{name}:hunter2@host/a'",
        "'https://' + name + '/a?token=' + 'hunter2'",
        "f'{name}/a?token=hunter2'",
        "name.with_options(secret='hunter2')",
        "name + '/a?api-key=hunter2'",
        "name.fetch('host=db password=hunter2')",
        "name.fetch('db', 'bob', f'{name}hunter2')",
    ]
    sites = (
        f"_{n} = cached_by_file(lambda name: {body})(lambda name: 1)"
        for n, body in enumerate(bodies)
    )
    write(tmp_path / "urls.py", "\n".join(["from filecache import *", *sites]))
    shown = app(command, "urls", "--json").stdout
    assert "lambda(name)" in shown
    assert "hunter2" not in shown
