"""Three stages over a year of partitions, each run in a new process."""

import pytest
from support import write

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]

PIPELINE = """
import pandas as pd
from upath import UPath
ROOT = UPath({root!r}, **{options!r})
FLOOR = {floor}

@cached_by_file(lambda path: path, store=ROOT / "store")
def partition(path):
    ran()
    return pd.read_csv(open_file(path)).assign(day=int(path.stem))

@cached_by_file(lambda root: Glob(root, "days/*.csv"), store=ROOT / "store")
def year(root):
    return pd.concat(map(partition, Glob(root, "days/*.csv").paths()), ignore_index=True)

@cached_by_file(store=ROOT / "store")
def kept(frame):
    print("kept", file=sys.stderr)
    return frame[frame.total > FLOOR]

@cached_by_file(store=ROOT / "store")
def report(root):
    return int(kept(year(root)).total.{summary}())

print(report(ROOT))
"""


@pytest.mark.parametrize("place", ["disk", pytest.param("bucket", marks=pytest.mark.full)])
def test_through_edits_of_data_and_code(scripts, request, place):
    pytest.importorskip("pandas"), pytest.importorskip("upath")
    if place == "bucket":
        s3 = request.getfixturevalue("s3")
        put, where = s3.put, {"root": str(s3.root), "options": s3.options}
    else:
        where = {"root": str(scripts.top), "options": {}}

        def put(key, text):
            write(scripts.top / key, text)

    def work(floor=0, summary="sum"):
        """Return how many partitions were parsed, and whether the second stage ran."""
        scripts.script("main.py", PIPELINE.format(**where, floor=floor, summary=summary))
        value, parses = scripts.run("main.py")
        assert scripts.stderr in ("", "kept\n")
        assert int(value) == {"sum": sum, "max": max}[summary](n for n in totals if n > floor)
        return parses, bool(scripts.stderr)

    days = 365 if request.config.option.full or place == "disk" else 30
    totals = [day % 7 for day in range(days)]
    for day, total in enumerate(totals):
        put(f"days/{day}.csv", f"total\n{total}\n")
    assert [work(), work()] == [(days, True), (0, False)]
    totals[10] = 9
    totals.append(8)
    put("days/10.csv", "total\n9\n"), put(f"days/{days}.csv", "total\n8\n")
    assert work() == (2, True)
    assert work(summary="max") == (0, False)
    if place == "bucket":
        entries = [path.read_bytes() for path in (s3.root / "store").glob("*report*")]
        assert entries
        assert not any(b"hunter2" in entry or b"dummy-key" in entry for entry in entries)
    else:
        assert work(floor=5)[1]
