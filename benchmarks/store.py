"""What the store costs a new process: ``python -m benchmarks.store``."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

ROUNDS = 21
DECORATORS = {
    "no cache": "decorate = lambda function: function",
    "joblib.Memory": "import joblib; decorate = joblib.Memory('joblib', verbose=0).cache",
    "diskcache": "import diskcache; decorate = diskcache.Cache('diskcache').memoize()",
    "filecache": "from filecache import *; decorate = cached_by_file(lambda path: path, store='s')",
}
PROGRAM = """
import sys, time
import pandas
{decorator}

@decorate
def load(path):
    return pandas.read_csv(path)

began = time.perf_counter()
frame = load(sys.argv[1])
print(time.perf_counter() - began, frame.iloc[0, 0])
"""
SMALL = """
import json, time
{decorator}

@decorate
def load(path):
    with open(path) as file:
        return json.load(file)

began = time.perf_counter()
total = sum(load(f"{{number}}.json")[0] for number in range({count}))
print(time.perf_counter() - began, total)
"""
ARRAY = """
import sys, time, numpy
{decorator}

@decorate
def load(path):
    return numpy.arange(62_500_000)

began = time.perf_counter()
array = load(sys.argv[1])
print(time.perf_counter() - began, array[-1])
"""
MANY_MODULES = """
import sys, time, m0
from filecache import *

load = cached_by_file(store="s")(lambda path: m0.run(read_text(path)))
began = time.perf_counter()
text = load(sys.argv[1])
print(time.perf_counter() - began, text)
"""


def write_table(path: Path, has_text: bool) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((10_000, 8)).round(8)).add_prefix("x")
    frame.insert(0, "first", 1)
    if has_text:
        frame["name"] = [f"customer-{number}" for number in random.integers(5000, size=10_000)]
    header, rows = frame.to_csv(index=False).split("\n", 1)
    path.write_text(f"{header}\n{rows * round(100e6 / len(rows))}")


def first_call(script: Path, table: Path) -> tuple[float, str]:
    command = [sys.executable, script.name, table.name]
    seconds, first = subprocess.check_output(command, cwd=script.parent, text=True).split()
    return float(seconds), first


def compare(folder: Path, has_text: bool) -> dict[str, tuple[float, bool]]:
    """Return the median time in seconds, and whether it is right after an edit."""
    write_table(table := folder / f"text-{has_text}.csv", has_text)
    time.sleep(3)
    scripts = {name: folder / f"with_{number}.py" for number, name in enumerate(DECORATORS)}
    for name, script in scripts.items():
        script.write_text(PROGRAM.format(decorator=DECORATORS[name]))
        first_call(script, table)
    os.sync()
    rounds = [{name: first_call(s, table)[0] for name, s in scripts.items()} for _ in range(ROUNDS)]
    with table.open("r+b") as file:
        file.seek(len(file.readline()))
        file.write(b"2")
    return {
        name: (
            statistics.median(times[name] for times in rounds),
            first_call(script, table)[1] == "2",
        )
        for name, script in scripts.items()
    }


def source_check(folder: Path) -> dict[str, float]:
    """Time a new process's first call, of a loader that reaches 50 modules of 100 lines each."""
    function = (
        "def f{0}(text):\n    words = text.split()\n    return [w for w in words if w != '{0}']\n\n"
    )
    for number in range(50):
        below = f"import m{number + 1}\n" if number < 49 else ""
        call = f"m{number + 1}.run(text)" if below else "text"
        body = "".join(map(function.format, range(24)))
        run = f"def run(text): return f0(text) and {call}\n"
        (folder / f"m{number}.py").write_text(below + body + run)
    (script := folder / "many.py").write_text(MANY_MODULES)
    (data := folder / "words").write_text("one")
    seconds: dict[str, list[float]] = {"a miss": [], "a hit": [], "a hit after a comment": []}
    for round_number in range(7):
        data.write_text(f"word{round_number}")
        for case, times in seconds.items():
            if "comment" in case:
                with (folder / "m25.py").open("a") as module:
                    module.write("# More.\n")
            times.append(first_call(script, data)[0])
    return {case: statistics.median(times) for case, times in seconds.items()}


def many_entries(folder: Path) -> Iterator[str]:
    """Time two processes in turn, each of which asks for every entry."""
    for count in (1_000, 10_000):
        (root := folder / f"small-{count}").mkdir()
        for number in range(count):
            (root / f"{number}.json").write_text(f"[{number}]")
        time.sleep(3)
        for name, decorator in DECORATORS.items():
            (script := root / "job.py").write_text(SMALL.format(decorator=decorator, count=count))
            time.sleep(0.05)
            first, second = (first_call(script, root)[0] for _ in range(2))
            yield f"| {count:,} | {name} | {first:.2f} s | {second:.2f} s |"


def large_array(folder: Path) -> Iterator[str]:
    scripts = {name: folder / f"array_{number}.py" for number, name in enumerate(DECORATORS)}
    del scripts["no cache"]
    for name, script in scripts.items():
        script.write_text(ARRAY.format(decorator=DECORATORS[name]))
        time.sleep(0.05)
        first_call(script, script)
    os.sync()
    rounds = [{name: first_call(s, s)[0] for name, s in scripts.items()} for _ in range(5)]
    for name in scripts:
        yield f"A 500 MB array, {name}: {statistics.median(each[name] for each in rounds):.2f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print("| Entries | Cache | First process | Second |\n|--:|---|--:|--:|")
        print(*many_entries(Path(name)), *large_array(Path(name)), sep="\n")
        for case, seconds in source_check(Path(name)).items():
            print(f"A program of 50 modules, {case}: {seconds * 1000:.0f} ms")
        numbers, text = (compare(Path(name), has_text) for has_text in (False, True))
    print("| Cache | Numbers | With a text column | Right after an edit |\n|---|--:|--:|---|")
    for name in DECORATORS:
        cells = [
            f"{each[name][0] / each['filecache'][0]:.2f} ({each[name][0] * 1000:.0f} ms)"
            for each in (numbers, text)
        ]
        is_right = numbers[name][1] and text[name][1]
        print(f"| {name} | {' | '.join(cells)} | {'yes' if is_right else 'no'} |")
