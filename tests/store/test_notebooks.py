"""In a real kernel."""

import contextlib

import pytest
from support import PATIENCE, write

from filecache import cached_by_file

CELLS = [
    "%load_ext filecache\nfrom filecache import *\nruns = []",
    "SCALE = 1",
    "def tidy(number): return number + 1",
    """
@cached_by_file(store=STORE)
def parsed():
    runs.append("parsed")
    return int(read_text("data"))

@cached_by_file(store=STORE)
def tidied():
    runs.append("tidied")
    return tidy(parsed())

@cached_by_file(store=STORE)
def scaled():
    runs.append("scaled")
    return tidied() * SCALE
""",
]
ASK = "print(scaled(), *sorted(runs)); runs.clear()"


@pytest.fixture
def kernel(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    write(tmp_path / "data", "3")

    @contextlib.contextmanager
    def start():
        with manager.run_kernel(cwd=tmp_path, startup_timeout=PATIENCE) as client:

            def run(*cells):
                shown = []
                for cell in cells:
                    reply = client.execute_interactive(cell, output_hook=shown.append, timeout=60)
                    assert reply["content"]["status"] == "ok", reply["content"].get("evalue")
                return "".join(each["content"].get("text", "") for each in shown).strip()

            yield run

    return start


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("store", [None, "store"])
def test_an_edit_reruns_the_stages_that_it_reaches(kernel, store):
    with kernel() as run:
        assert run(f"STORE = {store!r}", *CELLS, ASK) == "4 parsed scaled tidied"
        assert run("unrelated = 1", CELLS[2], ASK) == "4"
        assert run("SCALE = 2", ASK) == "8 scaled"
        assert run("def tidy(number): return number + 2", ASK) == "10 scaled tidied"
        assert "global __main__.SCALE was edited" in run("SCALE = 1", "print(explain(scaled))")
        assert run(CELLS[2], ASK).startswith("4")
    with kernel() as run:  # Restart and run all.
        assert run(f"STORE = {store!r}", *CELLS, ASK) == (
            "4" if store else "4 parsed scaled tidied"
        )


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_autoreload(kernel, tmp_path, mode):
    def save(factor, term):
        source = f"""
            from filecache import *
            def helper(): return {term}
            @cached_by_file()
            def load():
                return int(read_text("data")) * {factor} + helper()
        """
        write(tmp_path / "stages.py", source.replace("\n" + " " * 12, "\n").rstrip() + "\n")

    with kernel() as run:
        save(1, 0)
        run(f"%load_ext autoreload\n%autoreload {mode}", "from stages import load; import stages")
        assert run("print(load(), load(), stages.load())") == "3 3 3"
        save(10, 0)
        assert run("print(load(), stages.load())") == "30 30"
        run("%load_ext filecache", "load(), stages.load()")
        save(10, 100)
        assert run("print(load(), stages.load())") == "130 130"


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
def test_code_that_is_reached_through_a_text_or_an_argument(kernel):
    cell = """
import pandas, dataclasses
@dataclasses.dataclass
class Rule:
    def floor(self): return FLOOR
frame = pandas.DataFrame({"total": [15, 25]})
above = cached_by_file()(lambda frame: len(frame.query("total > @FLOOR")))
first = cached_by_file()(lambda steps: steps[0]())
keyed = cached_by_file(key=lambda rule: 1)(lambda rule: rule.floor())
steps = [lambda: FLOOR]
"""
    ask = "print(above(frame), first(steps), keyed(Rule()))"
    with kernel() as run:
        assert run(CELLS[0], cell, "FLOOR = 10", ask).endswith("2 10 10")
        assert run("FLOOR = 20", ask).endswith("1 20 20")


def test_replaced_code_brings_its_own_sources(tmp_path):
    def define(name):
        space = {"cached_by_file": cached_by_file, "__name__": "stages"}
        path = repr(str(write(tmp_path / name, name)))
        body = f"def load(): return __import__('pathlib').Path({path}).read_text()"
        exec(f"@cached_by_file({path})\n{body}", space)
        return space["load"]

    old, new = define("a"), define("b")
    old.__code__ = new.__code__
    assert old() == "b"
    write(tmp_path / "b", "edited")
    assert old() == "edited"


def test_replacing_a_loaders_code_drops_its_results(file):
    load = cached_by_file(file)(lambda: "old")
    outer = cached_by_file()(lambda: load())
    outer()
    load.__code__ = (lambda name="new": name).__code__
    load.__defaults__ = ("new",)
    assert [outer(), load("other")] == ["new", "other"]
