import json
import os
import shutil
import time

import pytest
from store.programs import entries
from support import ROOT, python, write

SCRIPT = """
    @cached_by_file("data", store=STORE)
    def small(number): return ran()
    @cached_by_file("data", store=STORE)
    def large(): return ran(), bytes(100_000)
    large(), small(1), small(2)
"""


def store(*args):
    return python("-m", "filecache", "store", *args)


@pytest.fixture
def folder(scripts):
    scripts.script("main.py", SCRIPT)
    scripts.run("main.py")
    return scripts.top / "store"


def listed(folder):
    return {each["loader"]: each for each in json.loads(store("list", folder, "--json").stdout)}


def test_list(folder):
    found = listed(folder)
    assert [(name, each["entries"]) for name, each in found.items()] == [
        ("__main__.large", 1),
        ("__main__.small", 2),
    ]
    assert sum(each["bytes"] for each in found.values()) == sum(
        map(os.path.getsize, entries(folder))
    )
    assert found["__main__.large"]["last_used"] == entries(folder)[0].stat().st_mtime_ns / 1e9
    heading, large, _ = map(str.split, store("list", folder).stdout.splitlines())
    assert (heading[:3], large[:2], large[3]) == (
        ["LOADER", "ENTRIES", "SIZE"],
        ["__main__.large", "1"],
        "KiB",
    )


def test_prune_takes_the_least_recently_used_and_only_ours(folder, scripts):
    large, one, two = entries(folder)
    foreign = [
        write(one.with_name("a" * 40), "Not ours."),
        write(one.with_name("notes"), "filecache"),
        write(folder / "other" / one.name, "filecache"),
    ]
    for days, paths in ((40, [one, *foreign]), (20, [large])):
        for path in paths:
            os.utime(path, (time.time() - days * 86400,) * 2)
    assert store("prune", folder, "--older-than", "30d").stdout.startswith("Removed 1 entry ")
    assert store("prune", folder, "--max-size", "0.05M").returncode == 0
    assert entries(folder) == sorted([two, *foreign])
    assert scripts.run("main.py")[1] == 2


def test_format_1(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/store-format-1", tmp_path / "store")
    assert sum(each["entries"] for each in listed(folder).values()) == len(entries(folder)) > 0
    store("prune", folder, "--max-size", "0")
    assert entries(folder) == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("list absent", "cannot use 'absent'"),
        ("prune README.md --max-size 1G", "cannot use 'README.md'"),
        ("prune docs", "--max-size or --older-than"),
        ("prune docs --max-size 2,5G", "'2,5G' is not a size"),
        ("prune docs --older-than 30", "'30' is not an age"),
    ],
)
def test_bad_input(line, cause):
    done = store(*line.split())
    assert (done.returncode, cause in done.stderr) == (2, True)
