"""Which changes of code are a miss for a stored entry."""

from argparse import Namespace

import pytest
from store.programs import entries
from support import needing_rust, python, write

SOURCE = """
    import argparse, dataclasses, enum, functools, re, threading

    SEPARATOR, OPTIONS, PATTERN = ",", {"skip": [1]}, re.compile("a")
    ARGS = argparse.Namespace(verbose=False)
    LOCK, COUNTS, total = threading.Lock(), {"n": 0}, 0

    class Mode(enum.Enum):
        FAST = 10

    @dataclasses.dataclass
    class Row:
        width: int = 20
        def clean(self):
            return 30

    ROW = Row(40)

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args) or 50
        return wrapper

    @functools.cache
    def memoized():
        return 60

    @logged
    def helper(default=70):
        return [number + 80 for number in OPTIONS["skip"]], memoized(), helper

    @cached_by_file("named")
    def inner():
        return read_text("data"), 90

    @cached_by_file()
    def found_late():
        return read_text("data"), 100

    @cached_by_file(store=STORE)
    def load():
        global total
        total += 1
        COUNTS["n"] += 1
        runs.append(1)
        # A comment.
        with LOCK:
            helper(), inner(), globals()["found_late"]()
        return SEPARATOR, PATTERN, ARGS.verbose, Mode.FAST.value, ROW.clean(), 110
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((f" {number}", " 1") for number in (10, 20, 30, 50, 60, 80, 90, 100, 110)),
        ("(40)", "(1)"),
        ("=70", "=1"),
        ('","', '";"'),
        ("[1]", "[2]"),
        ('"a"', '"b"'),
        ("False", "True"),
        ('"named"', '"another"'),
    ],
)
def test_a_change_is_a_miss(program, old, new):
    program.call(SOURCE)
    assert old in SOURCE
    assert (
        program.call(
            SOURCE.replace(f"{old}\n", f"{new}\n") if old[1:] == "10" else SOURCE.replace(old, new)
        )[1]
        == 1
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# A comment.", "\n\n"),
        ('{"n": 0}, 0', '{"n": 5}, 5'),
        ("    ROW = ", "    UNUSED = 1\n    ROW = "),
    ],
)
def test_comments_counters_and_other_code_are_not(program, old, new):
    program.call(SOURCE)
    assert program.call(SOURCE.replace(old, new))[1] == 0


@pytest.mark.parametrize(
    "thing",
    [
        "THING = array.array('b', [{}])",
        "THING = types.MappingProxyType(dict(a={}))",
        "THING = string.Template('{}')",
        "THING = configparser.ConfigParser(dict(a='{}'))",
        "THING = datetime.date(2020, 1, {})",
        "THING = list(range(5000)) + [{}]",
        "THING = wrapt.decorator(lambda f, _, a, k: f())(lambda: {})",
        "THING = functools.singledispatch(lambda x: 0); THING.register(int, lambda x: {})",
        "class THING(pydantic.BaseModel): timeout: int = {}",
    ],
)
def test_values_and_wrappers_from_libraries(program, thing):
    extra = f", {needing_rust('pydantic').__name__}" if "pydantic" in thing else ""
    source = (
        f"import array, configparser, datetime, functools, string, types, wrapt{extra}\n"
        f"{thing}\n"
        "@cached_by_file('data', store=STORE)\ndef load(): runs.append(THING)"
    )
    assert [program.call(source.format(number))[1] for number in (1, 1, 2)] == [1, 0, 1]


def test_only_the_attributes_that_it_names_count(program):
    source = "@cached_by_file('data', store=STORE)\ndef load(): runs.append(args.sep)"
    given = [{"sep": ",", "out": "a"}, {"sep": ",", "out": "b"}, {"sep": ";", "out": "b"}]
    assert [program.call(source, args=Namespace(**each))[1] for each in given] == [1, 0, 1]


def test_a_large_global_is_gone_through_once(program):
    source = """
        class Table(list):
            def __iter__(self):
                runs.append("pass")
                return super().__iter__()
        TABLE = Table(range(2000))
        @cached_by_file("data", store=STORE)
        def load(key):
            return TABLE[key]
    """
    app = program.start(source)
    assert [app.load(key) for key in range(20)] == list(range(20))
    assert app.runs == ["pass"]


def test_a_path_in_a_global(program):
    source = "load = cached_by_file(store=STORE)(lambda: read_text(PATH))"
    write("other", "new")
    assert [program.call(source, PATH=path)[0] for path in ("data", "other")] == ["old", "new"]


@pytest.mark.long
def test_real_processes_with_other_hash_seeds_and_a_helper_module(tmp_path):
    write(tmp_path / "data", "old")
    write(
        tmp_path / "main.py",
        "import helpers\n"
        "from filecache import cached_by_file\n"
        "@cached_by_file(store='store')\n"
        "def load(names):\n"
        "    print('ran', end=' ')\n"
        "    import late\n"
        "    return helpers.double(late.text()), 'a' in {'a', 'b', 'c'}\n"
        "print(load({'x', 'y', 'z'})[0])\n",
    )
    late = "from filecache import *\ntext = cached_by_file()(lambda: read_text('data'){})\n"
    printed = []
    for seed, (factor, ending) in enumerate([(2, ""), (2, ""), (1, ""), (1, ".upper()")]):
        write(tmp_path / "helpers.py", f"def double(text): return text * {factor}\n")
        write(tmp_path / "late.py", late.format(ending))
        done = python("-B", "main.py", cwd=tmp_path, PYTHONHASHSEED=str(seed))
        printed.append(done.stdout.strip() + done.stderr)
    assert printed == ["ran oldold", "oldold", "ran old", "ran OLD"]


RELEASED = """
    @cached_by_file(lambda name: f"./{name}")
    def inner(name):
        return read_text(name)

    @cached_by_file("absent", Glob(".", "dat*"), store=STORE)
    def load(name):
        runs.append(1)
        return {name: inner(name), "unset": depends_on_value(os.getenv, "FILECACHE_UNSET")}
"""


def test_a_newer_format_is_a_miss(program):
    program.call(RELEASED, "data")
    (entry,) = entries(program.store)
    entry.write_bytes(entry.read_bytes().replace(b"filecache\3", b"filecache\4", 1))
    assert program.call(RELEASED, "data")[1] == 1
