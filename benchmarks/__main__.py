"""Run every benchmark and print Markdown tables: ``python -m benchmarks``."""

import argparse
import os
import platform
import tempfile
import timeit
from pathlib import Path

from . import alternatives, chart, events, following, graphs, hits, large, mounts, ordinary, trees

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("--chart", type=Path, metavar="PNG", help="also draw cost against stale reads")
parser.add_argument("--files", type=int, nargs="*", default=trees.SIZES, help="sizes of the tree")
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

    print(f"\n| Cache | Right, of {len(ordinary.EDITS)} | A hit |\n|---|--:|--:|")
    for cells in ordinary.rows(Path(folder)):
        print("| {} | {} | {:.2f} |".format(*cells), flush=True)

    print("\n| Case | Cost | Unit |\n|---|--:|---|")
    for module in (hits, following, mounts, large, graphs):
        for case, measured, unit in module.measure(Path(folder)):
            print(f"| {case} | {measured:.2f} | {unit} |", flush=True)

    print("\n| With kernel events | Cost | Unit |\n|---|--:|---|")
    for case, measured, unit in events.measure(Path(folder), arguments.files):
        print(f"| {case} | {measured:.2f} | {unit} |", flush=True)

    print("\n| Files | Cache | First load | Hit | One edit | Parses per edit | KB |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for row in trees.measure(Path(folder), arguments.files):
        print("| {:,} | {} | {:.1f} | {:.2f} | {:.1f} | {:,} | {:.1f} |".format(*row), flush=True)
