"""Edits of a program's code between real processes: which are a miss, and which are not."""

import os

import pytest
from store.edits import COMPUTED, EDITS, IN_ONE_MODULE
from store.programs import causes, entries
from support import HOME, needing_rust, write

LOADER = """
    @cached_by_file(store=STORE)
    def load():
        ran()
        read_text("data")
        return {}
"""
long = pytest.mark.long


def skip_without_libraries(code):
    if "pydantic" in code:
        needing_rust("pydantic")
    for library in ("msgspec", "pandas"):
        if library in code:
            pytest.importorskip(library)


def check_an_edit(scripts, above, result, helper, folder="app", has_unrelated=True):
    seen = []
    for number, draft in [("30", 1), ("30", 2 if has_unrelated else 1), ("60", 1)]:
        unrelated = f"# Draft {draft}.\ndef unrelated(): return {draft}"
        code = (above.replace("30", number), unrelated, LOADER.format(result))
        scripts.script(f"{folder}/main.py", *code, f"print(load(), end={' ' * draft!r})")
        scripts.put(f"{folder}/helpers.py", helper.replace("30", number), unrelated)
        seen.append(scripts.run(f"{folder}/main.py"))
    assert (seen, scripts.stderr) == ([("30", 1), ("30", 0), ("60", 1)], "")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[long] * bool(at % 8)) for at, name in enumerate(EDITS)]
)
@pytest.mark.full
def test_an_edit_is_a_miss_and_an_unrelated_one_is_not(scripts, name):
    skip_without_libraries(EDITS[name][0])
    check_an_edit(scripts, *EDITS[name], has_unrelated=name not in COMPUTED)


@pytest.mark.parametrize("name", IN_ONE_MODULE)
def test_with_no_source_objects_are_described(program, name, caplog):
    above, result = IN_ONE_MODULE[name]
    skip_without_libraries(above)
    loader = "@cached_by_file('data', store=STORE)\ndef load():\n    runs.append(1)\n    return "
    source = f"{above}\n{loader}{result}"
    seen = [program.call(source.replace("30", number)) for number in ("30", "30", "60")]
    assert [(int(value), runs) for value, runs in seen] == [(30, 1), (30, 0), (60, 1)]
    assert not caplog.records


def test_with_no_source_what_cannot_be_described_stays_in_memory(program):
    source = """
        import logging, sqlite3, threading
        LOG, LOCK, DB = logging.getLogger("app"), threading.Event(), (n for n in ["hunter2"])
        load = cached_by_file("data", store=STORE)(lambda: LOG and LOCK and DB and 1)
    """
    app = program.start(source)
    assert app.load() == 1
    assert not entries(program.store)
    assert "program.DB, which holds a generator" in causes("not-stored")[0]


def test_a_change_in_place_to_a_large_global(program):
    source = """
        TABLE = list(range(5000))
        load = cached_by_file("data", store=STORE)(lambda at: TABLE[at])
    """
    app = program.start(source)
    app.load(0)
    app.TABLE[1] = "changed"
    assert app.load(1) == "changed"
    assert program.call(source, 1)[0] == 1


@pytest.mark.parametrize(
    "memo",
    [
        "R = None\ndef rates():\n    global R\n    return (R := R or read_text('rates'))",
        "import functools\nrates = functools.cache(lambda: read_text('rates'))",
    ],
)
def test_a_memo_that_an_earlier_load_filled_from_a_file(program, memo):
    source = f"{memo}\nload = cached_by_file('data', store=STORE)(lambda key: rates())"
    for rate in ("1", "2"):
        write("rates", rate)
        app = program.start(source)
        assert [app.load("first"), app.load("second")] == [rate, rate]


def test_a_memo_that_keeps_growing_is_refused(program):
    source = """
        MEMO = {}
        @cached_by_file("data", store=STORE)
        def load(key):
            return [MEMO.setdefault((key, n), n) for n in range(200)]
    """
    app = program.start(source)
    for key in range(20):
        app.load(key)
    assert len(entries(program.store)) < 5
    assert "program.MEMO" in causes("not-stored")[0]


@long
def test_a_project_in_the_folder_of_its_virtual_environment(scripts):
    """Windows lists that folder itself among the site folders."""
    windows = "import site, sys\nsys.prefix = sys.path[0]\nreal = site.getsitepackages()"
    scripts.put("first.py", windows, "site.getsitepackages = lambda: [sys.prefix, *real]")
    scripts.put("helpers.py", "import uuid\nN = uuid.uuid4().hex\ndef get(): return N")
    scripts.script("job.py", "from helpers import get", LOADER.format("get()"))
    scripts.put("main.py", "import first, helpers, job\nprint(job.load() == helpers.N)")
    assert [scripts.run("main.py") for _ in range(2)] == [("True", 1)] * 2


@long
def test_a_project_whose_path_looks_installed(scripts):
    check_an_edit(scripts, "import helpers", "helpers.N()", "def N(): return 30", "site-packages/a")


@long
def test_a_package_with_relative_imports(scripts):
    scripts.put("app/pkg/__init__.py", "")
    scripts.put("app/pkg/top.py", "def get():\n    from .deep import low\n    return low.get()")
    scripts.put("app/pkg/deep/low.py", "def get():\n    import helpers\n    return helpers.N")
    check_an_edit(scripts, "import pkg.top", "pkg.top.get()", "N = 30")


@long
def test_a_module_that_was_absent(scripts):
    above = "import decimal\ntry: import local\nexcept ImportError: pass"
    scripts.script("main.py", above, LOADER.format("decimal.getcontext().prec"), "print(load())")
    assert scripts.run("main.py") == ("28", 1)
    scripts.put("local.py", "import decimal\ndecimal.getcontext().prec = 9")
    assert scripts.run("main.py") == ("9", 1)


def test_later_stages_and_printing_do_not_rerun_the_first(scripts):
    for draft in (1, 2):
        later = f"""
            import decimal
            @cached_by_file(store=STORE, maxsize={draft})
            def second(): return load() * {draft}
            def main(): json.dump(second(), sys.stdout)
            if __name__ == "__main__":
                for path in ["x"]: main()
                sys.stdout.write(" {draft}" * bool(load()))
        """
        scripts.script("job.py", LOADER.format("json.loads(path := read_text('data'))"), later)
        assert scripts.run("job.py") == (f"{3 * draft} {draft}", draft == 1)


SETUPS = [
    "decimal.getcontext().prec = 30\nprint(load())",
    "N = 30\ncontext = decimal.getcontext()\ncontext.prec = N\nprint(load())",
    "with decimal.localcontext(prec=30):\n    print(load())",
    "for n in [30]:\n    decimal.setcontext(decimal.Context(n))\nprint(load())",
    "def main():\n    decimal.getcontext().prec = 30\n    print(load())\nmain()",
    "def set_up(n): decimal.getcontext().prec = n\nset_up(30)\nprint(load())",
    "decimal.getcontext().prec = int(sys.argv[1])\nprint(load())",
    "decimal.getcontext().prec = int(os.environ['N'])\nprint(load())",
]


@long
@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("module", ["job", "stages"])
def test_a_library_that_the_script_sets_up(scripts, setup, module):
    parts, seen = ["import decimal", LOADER.format("decimal.getcontext().prec")], []
    scripts.script("stages.py", *parts)
    head = parts if module == "job" else ["import decimal\nfrom stages import load"]
    for number, end in [("30", ""), ("30", ", end=''"), ("60", "")]:
        scripts.script("job.py", *head, setup.replace("30", number).replace("())", f"(){end})"))
        seen.append(scripts.run("job.py", number, N=number))
    assert seen == [("30", 1), ("30", 0), ("60", 1)]


@long
@pytest.mark.parametrize(
    "setup",
    [
        "def main(): DB.execute('create table t as select 30')\nmain()",
        "DB.executescript(open('s').read())",
    ],
)
def test_an_object_that_cannot_be_described_is_set_up(scripts, setup):
    loader = LOADER.format("DB.execute('select * from t').fetchone()[0]")
    for number in ("30", "60"):
        scripts.put("s", f"create table t as select {number}")
        above = "import sqlite3\nDB = sqlite3.connect('')"
        scripts.script("job.py", above, loader, setup.replace("30", number), "print(load())")
        assert scripts.run("job.py") == (number, 1)


@long
@pytest.mark.parametrize(
    ("above", "result", "ignores_others"),
    [
        ("", "os.environ['N']", True),
        ("", "os.getenv('N', ran)", True),
        ("from os import environ", "environ.get('N')", True),
        ("", "'N' in os.environ and os.environ.get('N')", True),
        ("import struct\nS = struct.Struct(os.environ['N'] + 's')", "S.size", True),
        ("KEY = 'N'", "os.environ[KEY]", True),
        ("def f():\n    from os import getenv as get\n    return get('N')", "f()", False),
        ("def env(name): return os.environ[name]", "env('N')", False),
        ("E = ''", "os.getenv('N' + E)", False),
        ("ENV = os.environ", "ENV['N']", False),
        ("from os import getenv as get", "get('N')", False),
        ("", "os.path.expandvars('$N')", False),
        ("from pydantic_settings import *\nclass S(BaseSettings):\n    n: int", "S().n", False),
        ("", "sys.argv[1]", True),
        (
            "import argparse\nP = argparse.ArgumentParser()\nP.add_argument('n')",
            "P.parse_args().n",
            True,
        ),
    ],
)
def test_variables_and_arguments_count(scripts, above, result, ignores_others):
    skip_without_libraries(above)
    scripts.script("main.py", above, LOADER.format(result), "print(load())")
    others = ["a", "a", "b" if ignores_others else "a"]
    seen = [scripts.run("main.py", n, N=n, OTHER=x) for n, x in zip("121", others, strict=True)]
    assert seen == [("1", 1), ("2", 1), ("1", 0)]


@long
@pytest.mark.parametrize(
    "path", ["Path(__file__).with_name('prices')", "'prices'", "Path(sys.path[0], 'prices')"]
)
def test_two_checkouts_keep_an_entry_each(scripts, path):
    for name in ("main", "branch"):
        scripts.put(f"{name}/prices", name), scripts.put(f"{name}/data", "")
        scripts.script(f"{name}/app.py", LOADER.format(f"read_text({path})"), "print(load())")
    seen = [scripts.run(f"{name}/app.py", cwd=name) for name in ("main", "branch") * 2]
    assert seen == [("main", 1), ("branch", 1), ("main", 0), ("branch", 0)]


@long
def test_the_globals_of_a_module_that_is_imported_late(scripts):
    scripts.put("helpers.py", "import os\nN = os.environ['N']")
    late = "def late():\n    import helpers\n    return helpers.N"
    scripts.script("main.py", late, LOADER.format("late()"), "print(load())")
    assert [scripts.run("main.py", N=n) for n in "112"] == [("1", 1), ("1", 0), ("2", 1)]


def test_two_scripts_keep_an_entry_each(scripts):
    for name in "ab":
        scripts.script(f"{name}.py", LOADER.format(repr(name)), "print(load())")
    assert [scripts.run(f"{n}.py") for n in "abab"] == [("a", 1), ("b", 1), ("a", 0), ("b", 0)]


@long
@pytest.mark.parametrize(
    "result",
    [
        "read_text(Path('conf').resolve())",
        "read_text(Path.home() / 'conf')",
        "read_text(os.environ['CONF'])",
        "read_text(dotenv.find_dotenv('conf', usecwd=True))",
        "Path.cwd().name",
    ],
)
def test_one_tool_in_two_projects(scripts, result):
    scripts.script("tool.py", "import dotenv", LOADER.format(result), "print(load())")
    for name in "ab":
        scripts.put(f"{name}/conf", name), scripts.put(f"{name}/data", "")
    for name, runs in zip("abab", (1, 1, 0, 0), strict=True):
        folder = scripts.top / name
        variables = {"CONF": str(folder / "conf"), HOME: str(folder)}
        assert scripts.run("tool.py", cwd=name, **variables) == (name, runs)


@long
def test_given_paths_hold_in_any_folder(scripts):
    data = scripts.put("shared/n", "7")
    source = (
        "@cached_by_file(store=STORE)\ndef load(folder): ran(); return read_text(folder + '/n')"
    )
    scripts.script("app/tool.py", source, f"print(load({str(data.parent)!r}))")
    (scripts.top / "other").mkdir()
    assert [scripts.run("app/tool.py", cwd=cwd) for cwd in ("app", "other")] == [("7", 1), ("7", 0)]


def install(scripts, name, version, module, requires=""):
    for old in scripts.top.glob(f"site/{name}-*"):
        old.rename(old.with_name(f"{name}-{version}.dist-info"))
    about = f"site/{name}-{version}.dist-info"
    needs = f"Requires-Dist: {requires}>=1\n" if requires else ""
    scripts.put(f"{about}/METADATA", f"Name: {name}\nVersion: {version}\n{needs}")
    scripts.put(f"{about}/RECORD", f"{module}/__init__.py,,\n")
    uses = "import back" if requires else ""
    scripts.put(f"site/{module}/__init__.py", uses, f"def version(): return {version}")


@long
@pytest.mark.parametrize("imports", ["import front", ""])
def test_an_upgrade_of_a_package_or_of_what_it_requires(scripts, imports):
    install(scripts, "Py_Front", 1, "front", requires="back.end")
    install(scripts, "back_end", 1, "back"), install(scripts, "other", 1, "other")
    late = "" if imports else "import front; "
    above = f"{imports}\ndef get(): {late}return front.version()"
    scripts.script("main.py", above, LOADER.format("get()"), "print(load())")
    for upgrade, expected in [
        (tuple, ("1", 1)),
        (lambda: install(scripts, "other", 2, "other"), ("1", 0)),
        (lambda: install(scripts, "Py_Front", 2, "front", requires="back.end"), ("2", 1)),
        (lambda: install(scripts, "back_end", 2, "back"), ("2", 1)),
    ]:
        upgrade()
        path = os.pathsep.join([str(scripts.top / "site"), os.environ.get("PYTHONPATH", "")])
        assert scripts.run("main.py", PYTHONPATH=path) == expected


EDIT = "p = Path({!r}); p.write_text(p.read_text().replace('3' + '0', '60'))\n"


@long
@pytest.mark.parametrize(
    "name", ["an import for its effect", "a star import", "a library's setting"]
)
@pytest.mark.parametrize("when", ["before", "after"])
def test_source_that_is_edited_while_the_process_runs(scripts, name, when):
    above, result, helper = EDITS[name]
    edit = f"if sys.argv[1:]:\n    {EDIT.format('helpers.py' if helper else 'main.py')}"
    edit = f"import time; time.sleep(0.05)\n{edit}"
    parts = (
        [above, edit, LOADER.format(result)]
        if when == "before"
        else [above, LOADER.format(result), edit]
    )
    scripts.put("helpers.py", helper), scripts.script("main.py", *parts, "print(load())")
    assert [scripts.run("main.py", "edit"), scripts.run("main.py")] == [("30", 1), ("60", 1)]


@long
def test_a_module_that_is_reloaded_is_not_stored(scripts):
    scripts.put("helpers.py", "def parse(): return 30")
    below = f"import importlib, time\ntime.sleep(0.05)\n{EDIT.format('helpers.py')}"
    parts = ["import helpers", LOADER.format("helpers.parse()"), below]
    scripts.script("main.py", *parts, "print(importlib.reload(helpers) and load())")
    assert [scripts.run("main.py") for _ in range(2)] == [("60", 1), ("60", 1)]


@pytest.mark.parametrize("option", ["store=STORE", ""])
@pytest.mark.parametrize("first_call", ["above", "below"])
def test_an_inner_value_of_older_code_is_not_saved_as_the_new_codes(program, option, first_call):
    source = f"""
        @cached_by_file({option})
        def clean():
            return len(read_text("data")) * SCALE
        {"clean()" * (first_call == "above")}
        @cached_by_file(store=STORE)
        def load():
            runs.append(1)
            return clean()
        clean()
        SCALE = 10
    """
    program.call(source, SCALE=1)
    assert program.call(source, SCALE=10)[0] == 30
    assert program.call(source, SCALE=10) == (30, 0)


@pytest.mark.parametrize(("maxsize", "days"), [(128, 140), (1, 5), (0, 5)])
@pytest.mark.parametrize("outer", ["store=STORE", ""])
def test_one_new_partition_is_one_parse(scripts, maxsize, days, outer):
    job = f"""
        @cached_by_file(store=STORE, maxsize={maxsize})
        def day(path): ran(); return int(read_text(path))
        @cached_by_file({outer})
        def total(): return sum(day(path) for path in Glob("days", "*").paths())
        print(total())
    """
    scripts.script("job.py", job)
    for day in range(1, days + 1):
        scripts.put(f"days/{day}", "1")
    scripts.run("job.py")
    scripts.put("days/0", "1")
    assert scripts.run("job.py") == (str(days + 1), 1)


@pytest.mark.parametrize(
    "function",
    [
        "own",
        "memoized",
        "inner",
        "json.dumps",
        "len",
        "str.upper",
        "','.join",
        "Path.cwd",
        "read_text",
    ],
)
def test_a_function_as_an_argument(program, function, caplog):
    source = f"""
        import functools, json
        def own(): return 30
        @functools.cache
        def memoized(): return 30
        @cached_by_file()
        def inner(): return 30
        @cached_by_file("data", store=STORE)
        def apply(function): runs.append(1)
        load = lambda: apply({function})
    """
    counts = [program.call(source.replace("30", number))[1] for number in ("30", "30", "60")]
    assert counts == [1, 0, function in ("own", "memoized", "inner")]
    assert not caplog.records


def test_a_hit_repeats_a_warning_about_its_sources(program):
    source = "load = cached_by_file(lambda: '*.csv', store=STORE)(lambda: runs.append(1))"
    program.call(source)
    app = program.start(source)
    assert (app.load(), app.runs) == (None, [])
    assert "wildcard" in causes("watches-nothing")[0]


def test_the_cause_names_what_differs_and_a_refresh_replaces_the_entry(scripts):
    def run(scale, helper, *args):
        scripts.put("helper.py", f"def tidy(n): return {helper}")
        scripts.script(
            "main.py",
            f"""
            import helper
            SCALE = {scale}
            @cached_by_file(store=STORE)
            def load():
                ran()
                return helper.tidy(int(read_text("data"))) * SCALE, os.getpid()
            pid = (load.cache_refresh if os.access(chr(95), os.F_OK) else load)()[1]
            print(explain(load).cause, pid, sep="|")
            """,
        )
        return scripts.run("main.py", *args)[0].split("|")

    assert run(1, "n")[0] == "first load"
    assert run(1, "n")[0] == "first load; found in the store"
    flag = scripts.put("_", "")  # A file that the script named would count.
    cause, pid = run(1, "n")
    flag.unlink()
    assert [cause, run(1, "n")] == ["refreshed", ["first load; found in the store", pid]]
    assert run(1, "n + 1")[0].endswith("the stored entry differs in function helper.tidy")
    scripts.put("data", "4")
    assert run(1, "n + 1")[0].endswith("the stored entry differs in file data")
    assert run(2, "n")[0].endswith("the stored entry differs in global __main__.SCALE")
