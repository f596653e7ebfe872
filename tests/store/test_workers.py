"""A loader that no worker can import, sent by cloudpickle."""

import inspect
import json
import pickle
import textwrap
import threading

import cloudpickle
import pytest
from support import ROOT, python, reader, write

from filecache import cached_by_file

SCRIPT = """
import functools, json, os, pickle, sys, threading
from pathlib import Path
import cloudpickle
from filecache import *

FACTOR = 1
Path("data").write_text("old")
{definitions}

def task():
    return load(), load.cache_info().misses, len(list_sites())

sent = [cloudpickle.dumps(task) for _ in range(3)]
FACTOR = 2
Path("sent").write_bytes(pickle.dumps([*sent, cloudpickle.dumps(task)]))
"""
WORKER = """
import gc, json, pickle
from pathlib import Path
first, second, third, changed = pickle.loads(Path("sent").read_bytes())
results = []
for sent in (first, second, None, third, changed):
    results += [pickle.loads(sent)()] if sent else Path("data").write_text("new") and []
    gc.collect()
print(json.dumps(results))
"""
DEFINITIONS = {
    "function": """
        @cached_by_file("data", tags="x", keep_last_on=KeyError, copy=True)
        def load(ending=""):
            return Path("data").read_text() * FACTOR + ending
    """,
    "recursive": """
        @cached_by_file(Glob(".", "dat*"), on_change=lambda old, new: load)
        def load(depth=0):
            return load(depth - 1) if depth else read_text("data") * FACTOR
    """,
    "method": """
        class Reader:
            @cached_by_file(lambda self: "data")
            @classmethod
            def load(self):
                return read_text("data") * FACTOR
        load = Reader.load
    """,
}


@cached_by_file(__file__)
def importable():
    return 1


def send(tmp_path, definitions):
    write(tmp_path / "main.py", SCRIPT.format(definitions=textwrap.dedent(definitions)))
    sender, worker = python("main.py", cwd=tmp_path), python("-c", WORKER, cwd=tmp_path)
    assert (sender.returncode, worker.stderr) == (0, ""), sender.stderr
    return json.loads(worker.stdout), sender.stderr


@pytest.mark.parametrize("kind", DEFINITIONS)
@pytest.mark.long
def test_it_arrives_cached_as_one_site_until_its_globals_change(tmp_path, kind):
    results, warnings = send(tmp_path, DEFINITIONS[kind])
    assert results[:3] == [["old", 1, 1], ["old", 1, 1], ["new", 2, 1]]
    assert results[3][:2] == ["newnew", 1]
    assert not warnings


def test_a_store_that_cannot_travel_stays_behind(tmp_path):
    definitions = """
        class Client(dict):
            def __reduce__(self):
                raise TypeError("hunter2")
        load = cached_by_file(store=Client())(lambda: read_text("data"))
    """
    results, warnings = send(tmp_path, definitions)
    assert results[1] == ["old", 1, 1]
    assert warnings.count("its store cannot be pickled") == 1
    assert "hunter2" not in warnings


def test_an_option_that_cannot_travel_costs_the_cache_and_no_error(file, caplog):
    with file.open() as unpicklable, file.open("a") as log:
        load = reader(file, on_change=lambda old, new: (unpicklable, log))
        assert pickle.loads(cloudpickle.dumps(load))() == "old"
    assert "so workers get it uncached" in caplog.text


def test_any_change_of_a_global_makes_a_new_site_and_no_error(program, caplog):
    app = program.start("""
        import array
        TABLE, client = array.array("b", [1]), None
        loaders = [cached_by_file("data", on_change=lambda *_: client)(lambda: TABLE[0])]
    """)
    first = cloudpickle.dumps(app.loaders[0])
    assert cloudpickle.dumps(app.loaders[0]) == first
    app.TABLE[0] = 2
    assert cloudpickle.dumps(app.loaders[0])[:200] != first[:200]  # The part that names the site.
    app.client = threading.Lock()
    assert pickle.loads(cloudpickle.dumps(app.loaders[0]))() == 2


def test_in_its_own_process_it_is_itself(file):
    load = reader(file)
    assert pickle.loads(cloudpickle.dumps(load)) is load
    assert inspect.isfunction(load)


def test_one_that_can_be_imported_goes_by_name():
    assert len(cloudpickle.dumps(importable)) < 100
    assert pickle.loads(cloudpickle.dumps(importable)) is importable


@pytest.mark.long
def test_twenty_joblib_tasks_make_one_load_in_each_worker(tmp_path):
    pytest.importorskip("joblib")
    script = """
        import os, joblib
        from filecache import *
        @cached_by_file()
        def load():
            print("load", os.getpid(), flush=True)
            return read_text("data")
        assert joblib.Parallel(2)(joblib.delayed(load)() for _ in range(20)) == ["old"] * 20
    """
    write(tmp_path / "data", "old")
    done = python("-c", textwrap.dedent(script), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert 1 <= done.stdout.count("load") <= 2


@pytest.mark.long
def test_the_dask_example():
    pytest.importorskip("distributed")
    assert python(ROOT / "examples/dask_workers.py").stdout.splitlines() == [
        "20 teas cost 60; parses so far: 1",
        "20 teas cost 80; parses so far: 2",
    ]
