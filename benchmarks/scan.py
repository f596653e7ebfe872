"""Score ``filecache scan`` against labelled packages: ``python -m benchmarks.scan LABELS``.

Each row of LABELS names a function that reads a file time. ``cache`` should be found, and
``either`` is not scored. Any other finding is a false alarm, labelled or not.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

Function = tuple[str, str]  # Its file and its qualified name.


def read_labels(path: Path) -> dict[str, dict[Function, str]]:
    labels: dict[str, dict[Function, str]] = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            release = f"{row['package']}=={row['version']}"
            labels[release][row["file"], row["function"]] = row["label"]
    return labels


def unpack(release: str, folder: Path) -> None:
    """Wheels only, so that none of the package's code runs."""
    options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--ignore-requires-python"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", str(folder), release]
    subprocess.run(command, check=True, capture_output=True)


def scan(folder: Path) -> tuple[set[Function], float]:
    command = [sys.executable, "-P", "-m", "filecache", "scan", "--json", "--exclude=bin/*.py", "."]
    began = time.perf_counter()
    output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout
    seconds = time.perf_counter() - began
    found = (each for each in json.loads(output) if each["code"] == "stat-keyed-cache")
    return {(each["file"], each["function"]) for each in found}, seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scan", description=__doc__)
    parser.add_argument("labels", type=Path, metavar="LABELS")
    right = missed = false = 0
    path = parser.parse_args().labels
    for release, labels in read_labels(path).items():
        with tempfile.TemporaryDirectory() as name:
            unpack(release, folder := Path(name))
            lines = sum(file.read_bytes().count(b"\n") for file in folder.rglob("*.py"))
            found, seconds = scan(folder)
        caches = {function for function, label in labels.items() if label == "cache"}
        alarms = {function for function in found - caches if labels.get(function) != "either"}
        print(
            f"{release}: {len(found & caches)} of {len(caches)}, {lines:,} lines, {seconds:.1f} s"
        )
        for word, functions in (("missed", caches - found), ("false alarm", alarms)):
            for function in sorted(functions):
                print(f"  {word}:", *function)
        right += len(found & caches)
        missed += len(caches - found)
        false += len(alarms)
    print(f"recall {right / (right + missed):.0%} ({right} of {right + missed})")
    print(f"precision {right / (right + false):.0%} ({right} of {right + false})")


if __name__ == "__main__":
    main()
