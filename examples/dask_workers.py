"""Tasks on a Dask cluster share one parse through a store, and see an edit between two runs.

pip install "dask[distributed]" && python examples/dask_workers.py

With the extra `remote`, give it a folder in a bucket, such as s3://my-bucket/demo. The prices and
the store then both live there, so the workers need no disk in common.
"""

import csv
import os
import shutil
import sys
import tempfile
from pathlib import Path

from distributed import Client

from filecache import cached_by_file, open_file

# Workers import this script too, and inherit the variable.
WHERE = os.environ.get("PRICES_FOLDER") or next(iter(sys.argv[1:]), None) or tempfile.mkdtemp()
if "://" in WHERE:
    from upath import UPath

    FOLDER = UPath(WHERE)
else:
    FOLDER = Path(WHERE)


# Nothing outside this loader sets up its libraries, so all workers can share its entries.
@cached_by_file(store=FOLDER / "store", isolated=True)
def prices(path):
    return {name: int(price) for name, price in csv.reader(open_file(path))}


def bill(path, count):
    return count * prices(path)["tea"], os.getpid(), prices.cache_info().misses


def run(client, path):
    # Without pure=False, Dask itself may answer a repeated task from memory.
    first = client.submit(bill, path, 1, pure=False).result()
    rest = client.gather([client.submit(bill, path, 1, pure=False) for _ in range(19)])
    results = [first, *rest]
    parses = {worker: max(n for _, pid, n in results if pid == worker) for _, worker, _ in results}
    return sum(cost for cost, _, _ in results), parses


if __name__ == "__main__":
    os.environ["PRICES_FOLDER"] = str(FOLDER)
    file, parses = FOLDER / "prices.csv", {}
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        for price in (3, 4):
            file.write_text(f"tea,{price}\n")
            total, by_worker = run(client, file)
            parses |= by_worker
            print(f"20 teas cost {total}; parses so far: {sum(parses.values())}")
    if not sys.argv[1:]:
        shutil.rmtree(FOLDER)
