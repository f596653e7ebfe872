"""What following costs a hit, and what its hooks cost the rest of the process."""

import copy
import json
import logging
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from filecache import cached_by_file

from .alternatives import config
from .timing import Call, Row, ratios, settle, stat

_PAIRS = 15


def measure(folder: Path) -> Iterator[Row]:
    file, flag = folder / "followed.json", str(folder / "absent")
    file.write_bytes(config(0))
    os.environ["PICK"], picked = str(file), ContextVar("picked", default=file)
    loaders = {
        "Hit on one followed file": lambda: len(file.read_bytes()),
        "The same, with an `exists`": lambda: os.path.exists(flag) or len(file.read_bytes()),
        "The same, returning 5 KB of parsed JSON": lambda: json.loads(file.read_bytes()),
        "The same file, picked by an environment variable": lambda: len(
            Path(os.environ["PICK"]).read_bytes()
        ),
        "The same file, picked by a context variable": lambda: len(picked.get().read_bytes()),
        "Hit on a value of 1 MB": lambda: file.read_bytes() and _rows(4_000),
        "Hit on a value of 100 MB": lambda: file.read_bytes() and _rows(400_000),
    }
    calls = {case: cached_by_file()(loader) for case, loader in loaders.items()}
    calls["Hit with `copy=True`, 5 KB of JSON"] = cached_by_file(copy=True)(
        lambda: json.loads(file.read_bytes())
    )
    settle(*calls.values())
    path = str(file)
    wrapped = {case: lambda call=call: call() for case, call in calls.items()}
    for case, cost in ratios(lambda: stat(path), wrapped).items():
        yield Row(case, cost, "os.stat")
    yield from _bystanders()


def _rows(count: int) -> list[dict[str, int]]:
    """Each takes about 250 bytes."""
    return [{"id": n, "port": -n} for n in range(count)]


def _bystanders() -> Iterator[Row]:
    """A hook cannot be taken out, so each pair of timings has a process of its own."""
    command = [sys.executable, "-m", __name__]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(_PAIRS)]
    for case in runs[0]:
        cost = statistics.median(run[case] for run in runs)
        yield Row(f"{case}, with the hooks in", cost, "the same before")


def _work() -> dict[str, Call]:
    import flask

    app = flask.Flask(__name__)
    app.get("/")(lambda: {"ok": True})
    client, data, log = app.test_client(), json.loads(config(0)), logging.Logger("bystander")
    log.addHandler(logging.FileHandler(os.devnull))
    return {
        "A Flask request": lambda: client.get("/"),
        "A log message": lambda: log.info("message"),
        "`deepcopy`": lambda: copy.deepcopy(data),
        "`os.path.exists`": lambda: os.path.exists(__file__),
    }


def _cost(call: Call) -> float:
    """In runs of a loop that no hook touches, since the machine's own speed drifts."""
    number = int(0.004 / timeit.timeit(call, number=20) * 20) + 1
    return statistics.median(
        timeit.timeit(call, number=number)
        / number
        / timeit.timeit("sorted(range(99))", number=2000)
        for _ in range(40)
    )


if __name__ == "__main__":
    work, load = _work(), cached_by_file(__file__)(lambda: None)
    before = {case: _cost(call) and _cost(call) for case, call in work.items()}
    load()
    print(json.dumps({case: _cost(call) / before[case] for case, call in work.items()}))
