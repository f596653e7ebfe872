"""Real libraries, a real Redis, a full disk, and writers that race and are killed."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import textwrap
import time

import pytest
from store.programs import causes, entries
from support import IS_WINE, hidden_edit, in_mount_namespace, python, wait_until, write

pytestmark = pytest.mark.long

KEYED = """
    @cached_by_file(store=STORE)
    def load(key):
        runs.append(1)
        return read_text("data")
"""


@contextlib.contextmanager
def redis_on_loopback():
    redis = pytest.importorskip("redis")
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("FILECACHE_REQUIRE_MOUNTS") else pytest.skip)("no Redis")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            with redis.Redis("127.0.0.1", port, retry=None) as client:
                yield client, server
        finally:
            server.kill()


@pytest.fixture(params=["diskcache", "fsspec", "redis"])
def mapping(request, tmp_path_factory):
    library, folder = pytest.importorskip(request.param), tmp_path_factory.mktemp("mapping")
    if request.param == "diskcache":
        with library.Cache(folder) as cache:
            yield cache
    elif request.param == "fsspec":
        yield library.get_mapper(str(folder / "new"))
    else:
        with redis_on_loopback() as (client, _):
            yield client


def test_a_real_mapping(program, mapping, caplog):
    program.store = mapping
    assert [program.call(KEYED, key)[1] for key in (1, 2, 1, 2)] == [1, 1, 0, 0]
    mapping["theirs"] = b"kept"
    hidden_edit("data", "new")
    assert [program.call(KEYED, 1) for _ in range(2)] == [("new", 1), ("new", 0)]
    load = program.start(KEYED).load
    assert [load.cache_invalidate(2), load.cache_invalidate(2)] == [True, False]
    load.cache_clear()
    assert program.call(KEYED, 1) == ("new", 1)
    assert mapping["theirs"] == b"kept"
    assert not caplog.records


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_redis_dies(program, caplog):
    with redis_on_loopback() as (program.store, server):
        app = program.start(KEYED)
        app.load(0)
        server.kill(), server.wait()
        assert [app.load(1), app.load(2)] == ["old", "old"]
    assert causes("store-failed") == ["the store raised ConnectionError"]
    assert len(caplog.records) == 1


def test_a_full_disk(tmp_path):
    script = """
        import os
        from filecache import *
        load = cached_by_file("data", store="small/store")(lambda size: bytes(size))
        print([len(load(size)) for size in (10**6, 10**6 + 1, 1)])
        print([len(names) for _, _, names in os.walk("small/store")])
    """
    (tmp_path / "small").mkdir()
    prefix = in_mount_namespace(f"mount -t tmpfs -o size=64k none {tmp_path}/small")
    done = python("-c", textwrap.dedent(script), cwd=tmp_path, prefix=prefix)
    assert done.stdout.splitlines() == ["[1000000, 1000001, 1]", "[0, 1]"]
    assert done.stderr.count("\n") == done.stderr.count("ENOSPC") == 1


RACER = """
import sys
from pathlib import Path
from filecache import *
from filecache.testing import coarse_clock

def parse():
    while (content := read_bytes("data"))[:8] != content[8:]:
        pass
    return [int(content[:8])], content * 50_000

with coarse_clock(), open(sys.argv[1], "a", buffering=1) as log:
    while True:
        floor = Path("finished").stat().st_size
        load = cached_by_file(store="store")(parse)  # With nothing in memory.
        [number], padding = load()
        is_right = number >= floor and padding == b"%08d" % number * 100_000
        how = "loaded" if load.cache_info().misses else "found"
        log.write(f"{how if is_right else 'wrong'}\\n")
"""


@pytest.mark.alone
def test_processes_that_race_and_are_killed_get_nothing_stale_or_half(tmp_path):
    data, finished = write(tmp_path / "data", "0" * 16), write(tmp_path / "finished", "")

    def start():
        command = [sys.executable, "-c", RACER, "log"]
        return subprocess.Popen(command, cwd=tmp_path, stderr=errors)

    with (tmp_path / "errors").open("w") as errors, data.open("r+b", buffering=0) as writer:
        racers = [start() for _ in range(3)]
        try:
            wait_until((tmp_path / "log").exists)
            for number in range(1, 601):
                writer.seek(0), writer.write(b"%08d" % number * 2)
                with finished.open("ab") as count:  # Wine's truncate overshoots for a moment.
                    count.write(b".")
                time.sleep(0.1 if IS_WINE else 0.015)  # Time for a few loads.
                if number % 40 == 0:
                    racers[0].kill(), racers.pop(0).wait()
                    racers.append(start())
        finally:
            for racer in racers:
                racer.kill(), racer.wait()
    assert set((tmp_path / "log").read_text().split()) == {"loaded", "found"}
    assert (tmp_path / "errors").read_text() == ""
    versions = [path for path in entries(tmp_path / "store") if path.suffix != ".tmp"]
    assert 1 <= len(versions) <= 9  # A call's first result, and eight later ones.
