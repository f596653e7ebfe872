"""The rest of the process behaves as it did. Each program starts with no hook installed."""

import importlib.util
import textwrap

import pytest
from support import python, write

HEAD = """
import os, sys
from filecache import *
def hook(): cached_by_file("absent")(lambda: 1)()
"""
PROGRAMS = {
    "nothing is installed until a load follows": """
        import queue, threading
        added = []
        sys.addaudithook(lambda event, _: event == "sys.addaudithook" and added.append(1))
        state = lambda: (id(os.stat), threading.Thread.start.__code__, sys.meta_path[:], added[:])
        before = state()
        load = cached_by_file("a")(lambda: 1)
        Watcher("a").changed(), cached_by_file("a", follow=False)(lambda: 1)()
        assert state() == before
        load()
        assert all(now != then for now, then in zip(state(), before))
    """,
    "the stand-in passes for the builtin": """
        import copy, inspect, pickle, traceback
        real = os.stat
        def facts(f):
            seen = repr(f), f.__name__, f.__doc__, hash(f), f in os.supports_fd
            return seen, inspect.isbuiltin(f), str(inspect.signature(f))
        before = [real]
        hook()
        assert os.stat is not before[0] and os.stat == before[0]
        assert facts(os.stat) == facts(before[0])
        assert real is os.stat is pickle.loads(pickle.dumps(os.stat)) is copy.deepcopy(os.stat)
        assert pickle.loads(pickle.dumps(before[0])) is before[0]
        assert type("Holder", (), {"stat": os.stat})().stat(".") == os.stat(".")
        try:
            os.stat("absent")
        except OSError as error:
            assert len(traceback.extract_tb(error.__traceback__)) == 1
    """,
    "a name that was imported earlier is followed": """
        from os import access
        load = cached_by_file()(lambda name: access(name + ".flag", os.F_OK))
        assert [load("a"), open("a.flag", "w").close(), load("a")] == [False, None, True]
    """,
    "a patch that is there first": """
        from unittest import mock
        load = cached_by_file()(lambda name: os.path.exists(name + ".flag"))
        with mock.patch("os.stat", wraps=os.stat) as patch:
            assert [load("a"), open("a.flag", "w").close(), load("a")] == [False, None, True]
            assert os.stat is patch and patch.called
        assert [load("b"), open("b.flag", "w").close(), load("b")] == [False, None, True]
        with mock.patch("os.stat", side_effect=FileNotFoundError) as patch:
            skips_stat = os.name == "nt" and sys.version_info >= (3, 12)  # `exists` is native.
            assert load("b") is skips_stat and os.stat is patch
    """,
    "pyfakefs": """
        from pyfakefs.fake_filesystem_unittest import Patcher
        from os import stat
        import pathlib
        load = cached_by_file()(lambda path: pathlib.Path(path).read_text())
        for _ in range(2):
            with Patcher() as patcher:
                patcher.fs.create_file("/made/up", contents="1")
                assert [stat("/made/up").st_size, load("/made/up")] == [1, "1"]
                pathlib.Path("/made/up").write_text("22")
                assert load("/made/up") == "22"
            hook()
            assert not os.path.exists("/made/up")
    """,
    "freezegun": """
        import freezegun, pathlib
        load = cached_by_file()(lambda name: pathlib.Path(name + ".txt").read_text())
        with freezegun.freeze_time("2001-01-01"):
            for text in "12":
                pathlib.Path("a.txt").write_text(text)
                assert load("a") == text
    """,
    "gevent": """
        hook()
        import gevent.monkey; gevent.monkey.patch_all(ssl=False)
        import pathlib, concurrent.futures
        pool = concurrent.futures.ThreadPoolExecutor(2)
        read = pathlib.Path.read_text
        load = cached_by_file()(lambda n: pool.submit(read, pathlib.Path(n + ".txt")).result())
        for text in "12":
            pathlib.Path("a.txt").write_text(text)
            assert [each.get() for each in [gevent.spawn(load, "a") for _ in "abc"]] == [text] * 3
        pool.shutdown()
    """,
    "coverage": """
        import coverage, threading
        (measure := coverage.Coverage(data_file=None)).start()
        @cached_by_file("absent")
        def load():
            (thread := threading.Thread(target=__import__, args=["colorsys"])).start()
            thread.join()
        load(), load(), measure.stop()
        assert load.cache_info().misses == 1 and measure.report(file=open(os.devnull, "w"))
    """,
    "lxml polars safetensors duckdb cloudpickle": """
        import cloudpickle, duckdb, inspect, lxml.etree, pickle, polars, safetensors, threading
        from lxml.etree import parse
        signature = inspect.signature(duckdb.sql)
        hook()
        native = parse, lxml.etree.iterparse, duckdb.connect, safetensors.safe_open
        for each in (*native, duckdb.sql, threading.Thread.start):
            assert pickle.loads(pickle.dumps(each)) is each is pickle.loads(cloudpickle.dumps(each))
        assert inspect.signature(duckdb.sql) == signature
        open("a.xml", "w").write("<a/>")
        class Mine(lxml.etree.iterparse): ...
        assert isinstance(Mine("a.xml"), lxml.etree.iterparse)
        assert issubclass(Mine, lxml.etree.iterparse)
        load = cached_by_file()(lambda name: parse(name + ".xml").getroot().tag)
        assert [load("a"), open("a.xml", "w").write("<b/>"), load("a")] == ["a", 4, "b"]
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(tmp_path, name):
    for module in () if name.startswith(("a ", "the ", "nothing ")) else name.split():
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    write("main.py", HEAD + textwrap.dedent(PROGRAMS[name]))
    done = python("main.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


CPYTHON = """
import io, unittest
def run():
    tests = unittest.defaultTestLoader.loadTestsFromName(sys.argv[1])
    result = unittest.TextTestRunner(io.StringIO()).run(tests)
    failed = sorted(test.id() for test, _ in result.failures + result.errors)
    print(result.testsRun, failed, file=open("../result", "a"))
{"plain": run, "outside": lambda: (hook(), run()), "inside": cached_by_file()(run)}[sys.argv[2]]()
"""


@pytest.mark.long
@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    ["os", "shutil", "pathlib", "glob", "tempfile", "queue", "threading", "concurrent_futures"],
)
def test_cpythons_own_tests(tmp_path, name):
    if python("-c", f"import test.test_{name}").returncode:
        pytest.skip("this Python was installed without that test")
    write("main.py", HEAD + CPYTHON)
    for way in ("plain", "outside", "inside"):
        (tmp_path / way).mkdir()
        python("../main.py", f"test.test_{name}", way, cwd=tmp_path / way)
    plain, *others = (tmp_path / "result").read_text().splitlines()
    assert int(plain.split()[0]) > 10
    assert others == [plain, plain]
