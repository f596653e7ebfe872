"""Timing several calls against each other on a noisy machine."""

import multiprocessing
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, TypeVar

ROUNDS = 101
_SAMPLE_SECONDS = 0.004

# The builtin itself. `os.stat` is a little slower once a loader has followed its reads.
stat = sys.modules[os.name].stat

T = TypeVar("T")
Call = Callable[[], object]


class Row(NamedTuple):
    case: str
    measured: float
    unit: str


def ratios(baseline: Call, calls: dict[str, Call]) -> dict[str, float]:
    """Return each call's cost in baselines: the median over rounds that interleave them all."""
    timers = {name: _timer(call) for name, call in calls.items()}
    base = _timer(baseline)
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            samples[name].append(timer() / base())
    return {name: statistics.median(values) for name, values in samples.items()}


def apart(function: Callable[..., T], *args: object) -> T:
    """Run it in a new process, since cash and filecache each hook the one that they are in."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def settle(*calls: Call) -> None:
    """Bring caches to where a long-running process has them."""
    for call in calls:
        call()
    time.sleep(3)
    for call in calls:
        call()


def _timer(call: Call) -> Callable[[], float]:
    call(), call(), call()  # The first calls load, and would make the samples too short.
    timer = timeit.Timer(call)
    number = max(1, int(_SAMPLE_SECONDS / (timer.timeit(3) / 3)))
    return lambda: timer.timeit(number) / number
