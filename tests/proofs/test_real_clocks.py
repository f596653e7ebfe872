"""The promise on real coarse file systems, and on a rounded clock where those cannot be had."""

import json
import shlex
import sys

import pytest
from internals import compiled
from support import ROOT, in_mount_namespace, python

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="needs GNU tools and fork"),
]


FULL_ONLY = [
    pytest.param(name, marks=pytest.mark.full) for name in ("simulated", "ext4 with 1 s timestamps")
]


@pytest.fixture(params=[{}, {"KERNEL_EVENTS": "1"}], ids=["stat", "events"])
def way(request):
    return request.param


@pytest.fixture(params=["simulated", "ramfs", "ext4 with 1 s timestamps"])
def run_script(request, tmp_path, way):
    folder = tmp_path / "mount"
    folder.mkdir()
    point, image = shlex.quote(str(folder)), shlex.quote(str(tmp_path / "image"))
    prefix, tick = (), ()
    if request.param == "simulated":
        tick = (1,)
    elif request.param == "ramfs":
        prefix = in_mount_namespace(f"mount -t ramfs none {point}")
    else:
        make = f"truncate -s 16M {image} && mkfs.ext4 -qF -I 128 {image} >&2"
        prefix = in_mount_namespace(f"{make} && mount -o loop {image} {point}", as_root=True)

    def run(name):
        result = python(ROOT / "tests/proofs" / name, folder, *tick, prefix=prefix, **way)
        assert result.returncode == 0, result.stderr
        print(result.stdout)
        return json.loads(result.stdout)

    return run


@pytest.mark.parametrize("run_script", ["ramfs", *FULL_ONLY], indirect=True)
def test_rewrites_and_real_writers(run_script):
    results = run_script("rewrites.py")
    assert len(results) == 7
    assert {stale["filecache"] for stale in results.values()} == {0}
    assert results["in place"]["stat"] > 1000


@pytest.mark.skipif(compiled is None, reason="this is the pure-Python build")
@pytest.mark.parametrize("run_script", ["ramfs", "ext4 with 1 s timestamps"], indirect=True)
def test_edits_behind_the_accelerator(run_script):
    counts = run_script("settled.py")
    assert counts["compiled hits"] == counts["files"] == 200
    assert counts["stale"] == 0
    assert counts["control stale"] > 100


@pytest.mark.alone
@pytest.mark.parametrize("run_script", ["ramfs", *FULL_ONLY], indirect=True)
def test_no_read_is_older_than_the_last_finished_write(run_script):
    counts = run_script("stress.py")
    for kind in ("threads", "tasks", "children"):
        assert counts[f"{kind} reads"] > 100
        assert counts[f"{kind} stale"] == 0
    assert counts["control stale"] > 0


@pytest.mark.full
@pytest.mark.parametrize("way", [{}], ids=["events"])
@pytest.mark.parametrize("run_script", ["ramfs", *FULL_ONLY], indirect=True)
def test_threads_racing_to_drain_the_queue(run_script):
    counts = run_script("races.py")
    assert counts["reads"] > 1_000_000 / 3  # On each of three file systems.
    assert counts["stale"] == 0
    assert counts["control stale"] > 0
