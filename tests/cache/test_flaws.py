"""A site that cannot work says so: once in the log, and in the audit."""

import csv
import io
import itertools
import os
import time
from pathlib import Path

import pytest
from support import hidden_edit, write

from filecache import Glob, audit, cached_by_file, depends_on, read_text

pytestmark = pytest.mark.usefixtures("no_old_sites")


@pytest.fixture(autouse=True)
def rows(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write("rows.csv", "000")


def flaws(load):
    name = f"{load.__module__}.{load.__qualname__}"
    codes = ("watches-nothing", "returns-iterator", "never-hits", "not-followed")
    return [(f.severity, f.code) for f in audit() if f.site == name and f.code in codes]


def bump():
    return write("rows.csv", f"{int(Path('rows.csv').read_text()) + 1:03}")


inner = cached_by_file()(lambda: read_text("rows.csv"))
FLAWED = [
    ("watches-nothing", (), lambda: 1),
    ("not-followed", (), lambda: os.system("exit")),
    ("watches-nothing", ["*.csv"], lambda: 1),
    ("watches-nothing", ["rows.csv", "part-[0-9].csv"], lambda: 1),
    ("watches-nothing", ["https://user:hunter2@localhost/rows.csv"], lambda: 1),
    ("watches-nothing", [Path("s3://bucket/rows.csv")], lambda: 1),
    ("watches-nothing", [lambda: "data/*.csv"], lambda: 1),
    ("watches-nothing", (), lambda: depends_on("data/*.csv")),
    ("returns-iterator", ["rows.csv"], lambda: csv.reader(["a,b"])),
    ("returns-iterator", ["rows.csv"], lambda: map(str, [1])),
    ("returns-iterator", ["rows.csv"], lambda: io.StringIO("text")),
    ("never-hits", ["rows.csv"], lambda: bump()),
    ("never-hits", ["new.txt"], lambda: write("new.txt", str(time.monotonic_ns()))),
    ("never-hits", (), lambda: (read_text("rows.csv"), bump())),
    ("never-hits", [Glob(".", "*.out")], lambda: write(f"{time.monotonic_ns()}.out", "")),
]


@pytest.mark.parametrize(("code", "sources", "body"), FLAWED)
def test_says_so_once(code, sources, body, caplog):
    load = cached_by_file(*sources)(body)
    for _ in range(40):
        load()
    assert [(record.name, record.levelname) for record in caplog.records] == [
        ("filecache", "WARNING")
    ]
    assert code in caplog.text
    assert "hunter2" not in caplog.text
    assert flaws(load) == [("warning", code)]


@pytest.mark.parametrize(
    ("sources", "options", "body"),
    [
        ((), {}, lambda: inner()),
        ((), {}, lambda: Glob(".", "*.absent").paths()),
        (["absent.csv"], {}, lambda: 1),
        ([lambda: None], {}, lambda: 1),
        (["a[1].csv"], {}, lambda: 1),
        (["rows.csv"], {}, lambda: itertools.cycle("ab")),
        (["rows.csv"], {"copy": True}, lambda: io.StringIO("text")),
    ],
)
def test_sound_sites_say_nothing_however_often_they_reload(rows, sources, options, body, caplog):
    write("a[1].csv", "")
    load = cached_by_file(*sources, **options)(body)
    for number in range(40):
        hidden_edit(rows, f"{number:03}")
        load()
    assert (caplog.text, flaws(load)) == ("", [])


def test_a_wildcard_shows_before_any_load():
    assert flaws(cached_by_file("*.csv")(lambda: 1)) == [("warning", "watches-nothing")]


def test_a_busy_spell_is_forgotten_by_the_audit():
    load = cached_by_file("rows.csv")(lambda: loads.pop() and bump())
    loads = [False] + [True] * 30
    while loads:
        load()
    assert flaws(load) == []


@pytest.mark.parametrize(("maxsize", "keys"), [(2, 3), (128, 5000)])
def test_thrashing(rows, caplog, maxsize, keys):
    load = cached_by_file(maxsize=maxsize)(lambda key: depends_on(rows))
    for key in itertools.islice(itertools.cycle(range(keys)), keys + 100):
        load(f"hunter{key}")
    (finding,) = [found for found in audit() if found.code == "thrashing"]
    assert (finding.severity, "maxsize" in finding.remedy) == ("warning", True)
    assert caplog.text.count("[thrashing]") == 1
    assert "hunter" not in caplog.text


@pytest.mark.parametrize(
    ("maxsize", "keys"),
    [
        (2, range(200)),
        (0, [1] * 200),
        (2, [key for n in range(100) for key in [n % 3] * 20]),
    ],
    ids=["always new", "off", "mostly hits"],
)
def test_evictions_that_are_not_thrashing(rows, caplog, maxsize, keys):
    load = cached_by_file(rows, maxsize=maxsize)(lambda key: None)
    for key in keys:
        load(key)
    assert caplog.text == ""


def test_a_new_instance_at_an_old_address_is_not_a_reload(rows, caplog):
    class Client:
        @cached_by_file(rows, maxsize=2)
        def load(self): ...

    for _ in range(10):
        clients = [Client() for _ in range(20)]
        for client in clients:
            client.load()
        del clients, client
    assert caplog.text == ""
