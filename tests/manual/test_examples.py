import warnings

import pytest
from support import hidden_edit, needing_rust, python, reader, write


def test_rotate_key():
    lines = python("examples/rotate_key.py").stdout.splitlines()
    assert [line for line in lines if "->" in line] == [
        "  stat-only  {'key': 'sk-old', 'port': 3} -> {'key': 'sk-old', 'port': 3}  STALE",
        "  filecache  {'key': 'sk-old', 'port': 3} -> {'key': 'sk-new', 'port': 5}  fresh",
    ]
    assert lines[-1] == "    loads: 2, edits only the digest caught: 1"


def test_gateway_tour():
    assert [line[23:] for line in python("-m", "examples.gateway").stdout.splitlines()] == [
        "http://localhost:3 sk-old",
        "http://localhost:3 sk-new",
        "http://localhost:5 sk-new",
        "http://localhost:5 sk-new ParserError",
        "http://localhost:7 sk-new",
        "user-2 is not paired",
    ]


@pytest.mark.long
def test_gateway_passes_filecache_check():
    result = python("-m", "pytest", "--filecache-check", "tests/manual/test_gateway.py")
    assert result.returncode == 0, result.stdout


@pytest.mark.by_stat
def test_monitoring(file, no_old_sites):
    needing_rust("pydantic")
    from examples import monitoring

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Starlette's own deprecations are not ours to mend.
        from fastapi.testclient import TestClient
    file = write(file.with_name("caf\udce9"), "old")
    load = reader(file)
    load()
    hidden_edit(file, "new")
    load(), load()
    name = "support.reader.<locals>.load"
    with TestClient(monitoring.app) as client:
        (site,) = [s for s in client.get("/filecache").json()["sites"] if s["name"] == name]
        metrics = client.get("/metrics").text
    assert site["paths"] == [{"path": str(file), "state": "racy", "checked_by": "stat"}]
    assert f'filecache_loads_total{{site="{name}"}} 2.0' in metrics
    assert f'filecache_digest_catches_total{{site="{name}"}} 1.0' in metrics
    assert f'filecache_entries{{site="{name}"}} 1.0' in metrics
    assert "was edited" in next(
        line for line in metrics.splitlines() if "last_cause{" in line and name in line
    )
