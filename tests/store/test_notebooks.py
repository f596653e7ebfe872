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


def test_replacing_a_loaders_code_drops_its_results(file):
    load = cached_by_file(file)(lambda: "old")
    outer = cached_by_file()(lambda: load())
    outer()
    load.__code__ = (lambda name="new": name).__code__
    load.__defaults__ = ("new",)
    assert [outer(), load("other")] == ["new", "other"]
