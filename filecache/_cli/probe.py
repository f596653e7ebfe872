"""Measuring whether a file system hides same-size edits from ``stat``."""

import dataclasses
import itertools
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._base import clock
from .._files.version import file_signature
from .._loader.decorator import cached_by_file

_REWRITES = 2000
_REWRITE_LIMIT_NS = 1_500_000_000
_TICKS_WANTED = 20
_TICK_LIMIT_NS = 2_500_000_000  # Long enough to see FAT's clock move.


@dataclasses.dataclass(frozen=True)
class ProbeResult:
    directory: str
    resolution_ns: int | None  # None if the timestamp never moved.
    clock_offset_ns: int  # Positive if the file clock is ahead of ours.
    rewrites: int
    missed_by_stat: float
    missed_by_decorator: float


def probe(directory: str) -> ProbeResult:
    descriptor, name = tempfile.mkstemp(prefix=".filecache-probe-", dir=directory)
    try:
        os.close(descriptor)
        resolution, offset = _measure_clock(Path(name))
        return ProbeResult(directory, resolution, offset, *_measure_misses(Path(name)))
    finally:
        os.unlink(name)


def _rewrites(scratch: Path, limit_ns: int) -> Iterator[bytes]:
    """Write new content of the same size in place, at least twice, until time is up."""
    deadline = clock.steady_ns() + limit_ns
    for number in itertools.count():
        content = b"%012d" % number
        with scratch.open("r+b") as file:
            file.write(content)
        yield content
        if number and clock.steady_ns() > deadline:
            return


def _measure_clock(scratch: Path) -> tuple[int | None, int]:
    # A timestamp is nearest to its clock just after it ticks, so keep each first sighting.
    offsets: dict[int, int] = {}
    for _ in _rewrites(scratch, _TICK_LIMIT_NS):
        mtime = os.stat(scratch).st_mtime_ns
        offsets.setdefault(mtime, mtime - clock.system_ns())
        if len(offsets) > _TICKS_WANTED:
            break
    steps = [later - earlier for earlier, later in itertools.pairwise(sorted(offsets))]
    # Not the least step: writes elsewhere can nudge a coarse kernel clock between its ticks.
    return statistics.median_low(steps) if steps else None, max(offsets.values())


def _measure_misses(scratch: Path) -> tuple[int, float, float]:
    load = cached_by_file(scratch)(scratch.read_bytes)
    load()
    signature = file_signature(os.stat(scratch))
    rewrites = by_stat = by_decorator = 0
    for content in itertools.islice(_rewrites(scratch, _REWRITE_LIMIT_NS), _REWRITES):
        previous, signature = signature, file_signature(os.stat(scratch))
        rewrites += 1
        by_stat += signature == previous
        by_decorator += load() != content
    return rewrites, by_stat / rewrites, by_decorator / rewrites
