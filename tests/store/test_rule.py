"""When a stored result holds, in real processes."""

import hashlib
import os
import subprocess
import sys
import time
import zlib
from functools import partial

import pytest
from store.edits import CHANGE_A_GLOBAL
from store.programs import HEAD, entries
from support import ROOT

from filecache._store import earlier
from filecache._store.entry import Reader

pytestmark = pytest.mark.long

PRECISION = ("import decimal", "decimal.getcontext().prec")
SET = "decimal.getcontext().prec = "
# Above the stage, what it returns, the script that calls it, and other files. 30 becomes 60.
SETUPS = {
    "a seed": (
        "import random",
        "random.random()",
        "import util\ndef main():\n util.seed(30)\n print(load())\nmain()",
        {"util.py": "from random import seed"},
    ),
    "from a file": (
        *PRECISION,
        f"import decimal\n{SET}int(open('n').read())\nprint(load())",
        {"n": "30"},
    ),
    "from a computed name": (
        *PRECISION,
        f"import decimal\n{SET}int(open(chr(110)).read())\nprint(load())",
        {"n": "30"},
    ),
    "from a file, before any store": (
        *PRECISION,
        "print(load())",
        {"n": "30", "first.py": f"import decimal\nN = 'n'\n{SET}int(open(N).read())"},
    ),
    "from a joined path, before any store": (
        *PRECISION,
        "print(load())",
        {
            "conf/n": "30",
            "paths.py": "FOLDER = 'conf'",
            "first.py": "import decimal, pathlib, paths\n"
            f"{SET}int((pathlib.Path(paths.FOLDER) / 'n').read_text())",
        },
    ),
    "from a name in another case, before any store": (
        *PRECISION,
        "print(load())",
        {"Prec": "30", "first.py": f"import decimal\n{SET}int(open('PREC'.title()).read())"},
    ),
    "from a name with its accent apart, before any store": (
        *PRECISION,
        "print(load())",
        {
            "e\u0301": "30",
            "first.py": "import decimal, unicodedata as u\n"
            f"{SET}int(open(u.normalize('NFD', '\xe9')).read())",
        },
    ),
    "from a script that is executed": (
        *PRECISION,
        "exec(open(chr(110) + '.py').read())\nprint(load())",
        {"n.py": f"import decimal\n{SET}30"},
    ),
    "from another stored loader": (
        *PRECISION,
        "import decimal, filecache\n@filecache.cached_by_file(store='store')\n"
        f"def n(): return int(open(chr(110)).read())\n{SET}n()\nprint(load())",
        {"n": "30"},
    ),
    "in an assignment of a later stage": (
        *PRECISION,
        "import decimal as d, filecache\n@filecache.cached_by_file()\n"
        "def later():\n old = d.setcontext(d.Context(30))\n return load()\nprint(later())",
        {},
    ),
    "from a loader's worker thread": (
        *PRECISION,
        "import concurrent.futures as c, decimal, filecache, pathlib\n@filecache.cached_by_file()\n"
        "def n(): return c.ThreadPoolExecutor().submit(pathlib.Path(chr(110)).read_text).result()\n"
        f"{SET}int(n())\nprint(load())",
        {"n": "30"},
    ),
    "from a loader that has called a stored one": (
        *PRECISION,
        "import decimal, filecache, os\n@filecache.cached_by_file(store='store')\n"
        "def new(pid): ...\n@filecache.cached_by_file()\n"
        f"def n(): return new(os.getpid()) or open(chr(110)).read()\n{SET}int(n())\nprint(load())",
        {"n": "30"},
    ),
    "from a name in bytes": (
        *PRECISION,
        f"import decimal\n{SET}int(open(bytes([110])).read())\nprint(load())",
        {"n": "30"},
    ),
    "from another loader": (
        *PRECISION,
        f"import decimal, filecache as f\n{SET}"
        "f.cached_by_file()(lambda: int(f.read_text(chr(110))))()\nprint(load())",
        {"n": "30"},
    ),
    "in main": (*PRECISION, f"import decimal\ndef main():\n {SET}30\n print(load())\nmain()", {}),
    "in a caller's caller": (
        *PRECISION,
        f"import decimal\ndef f(): return load()\ndef g():\n if 1:\n  {SET}30\n  print(f())\ng()",
        {},
    ),
    "in an argument": (*PRECISION, f"import decimal\ndef up(n): {SET}n\nprint(up(30), load())", {}),
    "later in a loop": (
        *PRECISION,
        f"import decimal\nfor n in (0, 1):\n n and print(load())\n {SET}30",
        {},
    ),
    "later in a function called twice": (
        *PRECISION,
        f"import decimal\ndef f(n):\n n and print(load())\n {SET}30\nf(0), f(1)",
        {},
    ),
    "in a later stage": (
        *PRECISION,
        "import decimal, filecache\n@filecache.cached_by_file()\n"
        f"def later():\n {SET}30\n return load()\nprint(later())",
        {},
    ),
    "a class that the data names": (
        "import pickle",
        "pickle.loads(b'cmodel\\nM\\n)R.').f()",
        "print(load())",
        {"model.py": "class M:\n def f(s): return 30"},
    ),
    "a function that the data names": (
        "import pickle",
        "pickle.loads(b'cmodel\\nf\\n)R.')",
        "print(load())",
        {"model.py": "def f(): return 30"},
    ),
    "a memo": (
        "import functools\nget = functools.cache(lambda: open('n').read())",
        "get()",
        "import stages\nstages.get()\nprint(load())",
        {"n": "30"},
    ),
    "click": (
        "import click",
        "click.get_current_context().params['n']",
        "import click\n@click.command()\n@click.option('--n', default=30)\n"
        "def main(n): print(load())\nmain()",
        {},
    ),
    **{name: (*parts, "print(load())", {}) for name, parts in CHANGE_A_GLOBAL.items()},
}


def stage(result, options=""):
    return f"@cached_by_file('data', store=STORE{options})\ndef load():\n ran()\n return {result}"


@pytest.mark.parametrize("case", SETUPS)
def test_what_ran_before_the_call_counts(scripts, case):
    above, result, main, others = SETUPS[case]
    pytest.importorskip("click") if case == "click" else None
    seen = []
    for n in ("30", "60"):
        scripts.script("stages.py", above.replace("30", n), stage(result))
        scripts.put("first.py", "")
        for name, text in {
            "main.py": f"import first\nfrom stages import load\n{main}",
            **others,
        }.items():
            scripts.put(name, text.replace("30", n))
        seen.append(scripts.run("main.py")[0])
    for entry in entries(scripts.top / "store"):
        entry.unlink()
    assert seen[0] != seen[1] == scripts.run("main.py")[0]


def test_what_follows_the_call_and_later_stages_do_not_count(scripts):
    for n, runs in ((1, 1), (2, 0)):
        later = f"@cached_by_file(store=STORE)\ndef later():\n k = {n}\n return load() * k"
        main = f"def main():\n 'Draft {n}.'\n print(later() + {n})\n print({n})"
        scripts.script("job.py", f"# {n}", stage("3"), later, main, "main()", f"print({n})")
        assert scripts.run("job.py") == (f"{4 * n}\n{n}\n{n}", runs)


def test_a_hit_draws_the_same_random_numbers(scripts):
    use = "random.seed(1)\nprint(load(), random.random())"
    scripts.script("job.py", "import random", stage("random.random()"), use)
    first = scripts.run("job.py")
    assert scripts.run("job.py") == (first[0], 0)


@pytest.mark.parametrize("options", ["store=STORE", ""])
def test_a_stage_that_changes_a_frame_spoils_nothing(scripts, options):
    pytest.importorskip("pandas")
    job = f"""
        import pandas
        @cached_by_file("data", {options})
        def raw(): return pandas.DataFrame({{"x": [1]}})
        @cached_by_file(store=STORE)
        def doubled():
            frame = raw()
            frame["x"] *= 2
            return frame.x.sum()
        @cached_by_file(store=STORE)
        def plain(): return raw().x.sum()
        print(doubled(), raw().x.sum(), plain())
    """
    scripts.script("job.py", job)
    assert [scripts.run("job.py")[0] for _ in range(2)] == ["2 1 1"] * 2


@pytest.mark.parametrize("options", [", store=STORE", ""])
def test_clearing_an_inner_loader_reaches_other_processes(scripts, options):
    inner = f"@cached_by_file('data'{options})\ndef inner(): return 1"
    scripts.script("stages.py", inner, stage("inner()"))
    scripts.put("job.py", "import stages; stages.load()")
    scripts.put("clear.py", "import stages; stages.inner.cache_clear()")
    assert [scripts.run(name)[1] for name in ("job.py", "job.py", "clear.py", "job.py")] == [
        1,
        0,
        0,
        1,
    ]


def test_the_same_version_from_another_commit(scripts):
    scripts.script("job.py", "import team", stage("team.N"), "print(load())")
    for n in "12":
        scripts.put("site/team.py", f"N = {n}")
        scripts.put("site/team-1.dist-info/RECORD", f"team.py,sha256={n},5\n")
        assert scripts.run("job.py", PYTHONPATH=f"{scripts.top / 'site'}") == (n, 1)


def test_a_notebook_needs_no_extension(scripts):
    pytest.importorskip("IPython")
    cells = [
        "from filecache import *",
        "def f(): return 1",
        "load = cached_by_file('data')(lambda: f())",
    ]
    cells += ["print(load())", "def f(): return 2", "print(load())"]
    shell = "from IPython import InteractiveShell as S\nrun = S.instance().run_cell"
    scripts.put("kernel.py", shell, f"list(map(run, {cells}))")
    assert scripts.run("kernel.py", IPYTHONDIR=str(scripts.top / "ipython"))[0] == "1\n2"


def test_versions_live_side_by_side(scripts):
    seen = []
    for code, data in ("11", "21", "12", "11", "21", "12"):
        scripts.put("data", data), scripts.script("job.py", stage(code), "load()")
        seen.append(scripts.run("job.py")[1])
    assert seen == [1, 1, 1, 0, 0, 0]


def test_maxsize_does_not_bound_the_folder(scripts):
    load = "@cached_by_file('data', store=STORE)\ndef load(n): ran()"
    scripts.script("job.py", load, "list(map(load, range(300)))")
    assert [scripts.run("job.py")[1] for _ in range(2)] == [300, 0]


def test_the_limit_drops_the_least_recently_used_but_nothing_in_use(scripts):
    job = """
        options = {"store": STORE, "store_limit": "350K", "isolated": True}
        @cached_by_file("data", **options)
        def part(name): ran(); return name * 100_000
        @cached_by_file(**options)
        def whole(names): return len([part(name) for name in names])
        whole(os.environ["N".upper()])
    """
    scripts.script("job.py", job)
    asked = ["a", "b", "c", "a", "d", "ac", "b", "efghi", "ihgfe"]
    assert [scripts.run("job.py", N=names)[1] for names in asked] == [1, 1, 1, 0, 1, 0, 1, 5, 0]


def start(scripts):
    return subprocess.Popen([sys.executable, scripts.top / "job.py"], cwd=scripts.top, stderr=-1)


@pytest.mark.posix("flock")
def test_cold_processes_load_once_and_a_killed_one_holds_nobody_up(scripts):
    pause = "__import__('time').sleep(1.5)"
    scripts.script("job.py", stage(pause), "load()")
    time.sleep(0.05)
    with start(scripts) as doomed:
        doomed.stderr.readline()
        workers = [start(scripts) for _ in range(3)]
        doomed.kill()
    assert sum(worker.communicate(timeout=12)[1].count(b"RAN") for worker in workers) == 1
    assert len(entries(scripts.top / "store")) == 1


def test_objects_go_by_their_content(scripts):
    job = """
        class Model:
            def __init__(self, slope): self.slope = slope
            @cached_by_file("data", store=STORE)
            def apply(self, other): ran(); return self.slope * other.slope
        print(Model(2).apply(Model(5)), Model(3).apply(Model(5)), Model(3).apply(Model(7)))
    """
    scripts.script("job.py", job)
    assert [scripts.run("job.py") for _ in range(2)] == [("10 15 21", 3), ("10 15 21", 0)]


def test_one_new_partition_is_one_parse_through_a_pool(scripts):
    job = """
        from concurrent.futures import ThreadPoolExecutor
        @cached_by_file(store=STORE)
        def day(path): ran(); return int(path.read_text())
        @cached_by_file(store=STORE)
        def total():
            with ThreadPoolExecutor(4) as pool:
                return sum(pool.map(day, Path("days").iterdir()))
        print(total())
    """
    scripts.script("job.py", job)
    for day in range(200):
        scripts.put(f"days/{day}", "1")
    scripts.run("job.py"), scripts.put("days/new", "1")
    assert scripts.run("job.py") == ("201", 1)


@pytest.mark.parametrize(("options", "runs"), [("", 1), (", isolated=True", 0)])
def test_only_an_isolated_stage_is_shared(scripts, options, runs):
    scripts.script("stages.py", stage("3", options))
    scripts.put("train.py", "import stages\nstages.load()")
    scripts.put(
        "plot.py",
        "import csv, stages, filecache\nstages.load()\nprint(filecache.explain(stages.load).cause)",
    )
    assert [scripts.run("train.py")[1], scripts.run("train.py", "--fast")[1]] == [1, runs]
    cause, count = scripts.run("plot.py")
    assert (count, "isolated=True" in cause) == (runs, bool(runs))


def test_joblibs_workers_use_an_isolated_parents_entries(scripts):
    pytest.importorskip("joblib")
    use = "import joblib\nprint(load(), joblib.Parallel(2)(joblib.delayed(load)() for _ in 'ab'))"
    scripts.script("job.py", stage("os.getpid()", ", isolated=True"), use)
    printed, runs = scripts.run("job.py")
    assert (printed.count(printed.split()[0]), runs) == (3, 1)


@pytest.mark.parametrize("path", ["data", "/proc/version"])
def test_a_file_of_unknown_age_does_not_cost_every_process_a_run(scripts, path):
    if not (scripts.top / path).parent.exists():
        pytest.skip("needs /proc")
    scripts.put("data", "1")
    scripts.head = HEAD  # With the extra run, on Windows too.
    remote = "import filecache._files.libc as libc\nlibc.file_system_of = lambda path: 'smbfs'"
    scripts.script("job.py", remote, stage(f"len(Path({path!r}).read_text())"), "load()")
    runs = []
    for pause in (2.6, 2.6, 0):
        runs.append(scripts.run("job.py")[1])
        time.sleep(pause)
    assert runs == [1, 1, 0]


def setting_up(scripts, setup):
    main = f"import decimal, os, sys\n{setup}\nfrom stages import load\nprint(load())"
    scripts.script("stages.py", PRECISION[0], stage(PRECISION[1]))
    scripts.put("main.py", main)


@pytest.mark.parametrize(
    ("name", "asked"), [("app_n", "'app_n'"), ("APP_N", "'app_'.upper() + chr(78)")]
)
def test_a_variable_counts_however_it_is_named(scripts, name, asked):
    setting_up(scripts, f"{SET}int(os.getenv({asked}, 9))")
    given = ({}, {name: "3"}, {name: "5"})
    assert [scripts.run("main.py", **each)[0] for each in given] == ["9", "3", "5"]


@pytest.mark.parametrize("path", ["'n'", "sys.argv[1]"])
def test_a_file_counts_when_it_appears(scripts, path):
    setting_up(scripts, f"if os.path.exists({path}):\n {SET}int(open({path}).read())")
    seen = [scripts.run("main.py", "n")[0]]
    for text in "35":
        scripts.put("n", text)
        seen.append(scripts.run("main.py", "n")[0])
    assert seen == ["28", "3", "5"]


def test_the_default_encoding_counts(scripts):
    scripts.put("data", "\xe9")
    read = "open('data', errors='replace').read()"
    scripts.script("job.py", stage(read), f"print(load() == {read})")
    run = partial(scripts.run, "job.py", LC_ALL="C")
    assert [run(PYTHONUTF8=mode) for mode in "011"] == [("True", 1), ("True", 1), ("True", 0)]


def test_an_edit_while_the_process_idles_before_our_import(scripts):
    helpers = scripts.put("helpers.py", "def get(): return 30")
    scripts.script("job.py", "import helpers", stage("helpers.get()"))
    edit = f"time.sleep(0.1), open({str(helpers)!r}, 'w').write('def get(): return 60')"
    wait = f"if helpers.get() == 30:\n {edit}\n time.sleep(2)"
    scripts.put("main.py", "import helpers, time", wait, "import job", "print(job.load())")
    assert scripts.run("main.py")[0] == "30"
    assert "not-stored" in scripts.stderr
    assert scripts.run("main.py")[0] == "60"


def test_an_early_file_is_found_far_from_the_program(tmp_path):
    """Under Wine, the checkout is on another drive."""
    path = str(ROOT / "README.md")
    found = earlier.named(earlier.tokens_in(path), [str(tmp_path)])
    assert any(os.path.samefile(each, path) for _, each in found)


def test_the_command_line_counts_in_a_script_that_merely_imports_a_kernel(scripts):
    pytest.importorskip("ipykernel")
    setting_up(scripts, f"import ipykernel\n{SET}int(sys.argv[1])")
    assert [scripts.run("main.py", n)[0] for n in "35"] == ["3", "5"]


def test_an_import_counts_when_it_goes(scripts):
    scripts.put("app/__init__.py", "x = 1"), scripts.put("app/up.py", f"import decimal\n{SET}3")
    for names, expected in (("x, up", "3"), ("x", "28")):
        setting_up(scripts, f"from app import {names}")
        assert scripts.run("main.py")[0] == expected


def test_a_hit_repeats_a_seed_of_a_generator_that_the_load_imported(scripts):
    pytest.importorskip("numpy")
    load = stage("0").replace("ran()", "ran(); import numpy.random; numpy.random.seed(1)")
    scripts.script("job.py", load, "load()\nimport numpy.random\nprint(numpy.random.rand())")
    first = scripts.run("job.py")
    assert scripts.run("job.py") == (first[0], 0)


def test_pandas_may_be_imported_late_and_ask_for_the_size_of_a_touched_file(scripts):
    pytest.importorskip("pandas")
    load = stage("pandas.read_csv('data').columns[0]").replace("ran()", "ran(); import pandas")
    scripts.script("job.py", load, "print(load())")
    time.sleep(0.2)  # So that the load owes no extra run.
    assert scripts.run("job.py") == ("3", 1)
    scripts.put("data", "3")
    assert scripts.run("job.py") == ("3", 0)


def test_a_scratch_file_and_an_output_cost_no_run(scripts):
    before = """
        import tempfile
        OUT = "out"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "x").write_text("1"), Path(folder, "x").read_text()
    """
    scripts.script("job.py", stage("1"), before, "load()", "Path(OUT).write_text(str(os.getpid()))")
    assert [scripts.run("job.py")[1] for _ in range(3)] == [1, 0, 0]


def records(scripts):
    for entry in entries(scripts.top / "store"):
        with entry.open("rb") as file:
            yield zlib.decompress(Reader(file).leading_parts()[0]).decode()


def test_an_entry_holds_no_text_of_the_program_and_no_digest_of_a_secret(scripts):
    scripts.put("pin", "4821")
    secret = "cached_by_file(tags=['secret'])(lambda: read_text('pin'))"
    before = f"URL = 'db://u:HUNTER2@host/x'\nos.path.exists(URL)\n(pin := {secret})()"
    scripts.script("job.py", stage("1"), before, "load()")
    assert [scripts.run("job.py")[1] for _ in range(2)] == [1, 0]
    [record] = records(scripts)
    assert "pin" in record
    assert "HUNTER2" not in record
    assert hashlib.sha256(b"4821").hexdigest()[:16] not in record


@pytest.mark.parametrize("then", ["", "pin.cache_clear()", "del pin; import gc; gc.collect()"])
def test_a_secret_file_is_known_by_any_of_its_names(scripts, then):
    scripts.put("Pin", "4821")
    if not (other := scripts.top / "PIN").exists():  # As on a file system that ignores case.
        other.hardlink_to(scripts.top / "Pin")
    before = "(pin := cached_by_file(tags=['secret'])(lambda path: read_text(path)))('PIN')"
    scripts.script("job.py", before, then, stage("1"), "load()")
    assert [scripts.run("job.py")[1] for _ in range(2)] == [1, 0]
    [record] = records(scripts)
    assert "file ***" in record
    assert hashlib.sha256(b"4821").hexdigest()[:16] not in record


def test_a_secret_file_is_known_from_another_working_directory(scripts):
    scripts.put("pin", "4821"), scripts.put("work/data", "")
    before = "(pin := cached_by_file(tags=['secret'])(lambda path: read_text(path)))('pin')"
    scripts.script("job.py", before, "os.chdir('work')", stage("1"), "load()")
    assert [scripts.run("job.py")[1] for _ in range(2)] == [1, 0]
    [record] = records(scripts)
    assert hashlib.sha256(b"4821").hexdigest()[:16] not in record
    assert "file ***" in record


def test_a_new_file_counts_if_the_script_finds_it_and_reads_it(scripts):
    setup = f"for path in sorted(pathlib.Path('conf').iterdir()):\n {SET}int(path.read_text())"
    setting_up(scripts, f"import pathlib, stages\n{setup}")
    seen = []
    for text in "355":
        scripts.put(f"conf/{text}", text)
        seen.append(scripts.run("main.py"))
    assert seen == [("3", 1), ("5", 1), ("5", 0)]


def test_a_new_file_counts_though_a_stage_reads_it_too(scripts):
    job = f"""
        import decimal
        @cached_by_file(store=STORE)
        def day(path): return path.read_text() and {PRECISION[1]}
        paths = sorted(Path("days").iterdir())
        {SET}min(int(path.read_text()) for path in paths)
        print(*map(day, paths))
    """
    scripts.script("job.py", job)
    scripts.put("days/5", "5"), scripts.run("job.py"), scripts.put("days/3", "3")
    assert scripts.run("job.py")[0] == "3 3"


def test_a_file_that_a_stage_read_first_is_not_new_to_the_next_process(scripts):
    job = """
        settings = cached_by_file()(lambda: read_text(chr(110)))
        @cached_by_file(store=STORE)
        def first(): ran(); return settings()
        @cached_by_file(store=STORE)
        def second(): ran(); return first()
        first(), settings(), second()
    """
    scripts.put("n", "1"), scripts.script("job.py", job)
    assert [scripts.run("job.py")[1] for _ in range(2)] == [2, 0]


@pytest.mark.parametrize(
    ("setup", "argument"),
    [
        (f"{SET}int(sys.stdin.read())", "x"),
        (f"{SET}int(input())", "x"),
        (f"from fileinput import FileInput\n{SET}int(next(FileInput([])))", "x"),
        (f"{SET}int(open('/dev/stdin').read())", "x"),
        (f"{SET}int(open(sys.argv[1]).read())", "/dev/stdin"),
        (f"import argparse\n{SET}int(argparse.FileType()(sys.argv[1]).read())", "-"),
    ],
)
@pytest.mark.posix("/dev/stdin")
def test_what_is_piped_in_counts(scripts, setup, argument):
    setting_up(scripts, setup)
    command = [sys.executable, "main.py", argument]
    run = partial(subprocess.check_output, command, cwd=scripts.top, text=True)
    assert [run(input=text) for text in "35"] == ["3\n", "5\n"]


def test_standard_input_costs_no_run_if_it_is_unnamed_or_a_device(scripts):
    run = partial(subprocess.run, [sys.executable, "main.py"], cwd=scripts.top, stderr=-1)
    for setup, stdin in (
        ("HELP = 'Ignores stdin'", subprocess.PIPE),
        ("sys.stdin.isatty()", subprocess.DEVNULL),
    ):
        setting_up(scripts, setup)
        assert [run(stdin=stdin).stderr.count(b"RAN") for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "call",
    [
        "user([sys.argv[1]])",
        "user({sys.argv[1]: 1})",
        "os.path.exists(os.path.join('keys', sys.argv[1])) and user(sys.argv[1:])",
    ],
)
def test_a_token_in_a_path_that_was_read_earlier_is_in_no_entry_and_no_cause(scripts, call):
    job = f"""
        import decimal
        @cached_by_file(tags=["secret"])
        def user(tokens): return Path("keys", *tokens).read_text()
        {SET}int({call})
        print(load(), explain(load).cause)
    """
    scripts.script("job.py", "import decimal", stage(PRECISION[1]), job)
    seen = []
    for text in ("3", None, "5"):
        text and scripts.put("keys/hunter2", text)
        printed, runs = scripts.run("job.py", "hunter2")
        assert "hunter2" not in printed
        seen.append((printed.split()[0], runs))
    assert seen == [("3", 1), ("3", 0), ("5", 1)]
    for record in records(scripts):
        assert "hunter2" not in record
        assert hashlib.sha256(b"3").hexdigest()[:16] not in record


def test_a_stage_with_a_token_in_its_path_is_not_saved(scripts):
    job = """
        @cached_by_file(store=STORE)
        def parse(path): ran(); return Path(path).read_text()
        @cached_by_file(tags=["secret"])
        def user(token): return parse(f"keys/{token}"), parse("public")
        user(os.environ["T"])
    """
    scripts.put("keys/hunter2", "1"), scripts.put("public", "1"), scripts.script("job.py", job)
    assert [scripts.run("job.py", T="hunter2")[1] for _ in range(2)] == [2, 1]
    assert "not-stored" in scripts.stderr
    [entry] = entries(scripts.top / "store")
    assert b"hunter2" not in entry.read_bytes()
