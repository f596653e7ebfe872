"""Run every benchmark and print Markdown tables: ``python -m benchmarks``."""

import argparse
import os
import platform
import tempfile
import timeit
from pathlib import Path

from . import alternatives, chart, targets

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--chart", type=Path, metavar="PNG", help="also draw cost against stale reads")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    stat_us = min(timeit.repeat(lambda: os.stat(folder), number=1000)) * 1000
    print(f"Python {platform.python_version()} on {platform.system()}; os.stat: {stat_us:.1f} us\n")

    results = alternatives.compare(Path(folder))
    print("| Cache | Cost in `os.stat` calls | Stale reads |\n|---|--:|--:|")
    for name, result in results.items():
        print(f"| {name} | {result.cost:.2f} | {result.stale:.1%} |")
    if arguments.chart:
        chart.draw(results, arguments.chart)

    print("\n| Case | Measured | Target | Unit |\n|---|--:|--:|---|")
    for case, measured, unit, limit in targets.measure(Path(folder)):
        missed = " (missed)" if measured > limit else ""
        print(f"| {case} | {measured:.2f}{missed} | {limit} | {unit} |", flush=True)
