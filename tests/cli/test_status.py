"""``filecache status``, of real processes."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from urllib.request import ProxyHandler, build_opener

import pytest
from support import PATIENCE, ROOT, in_mount_namespace, python, wait_until, write

from examples.gateway.home import SAMPLE

APP = """
import json, os, sys
from filecache import *

@cached_by_file(keep_last_on=ValueError)
def config():
    return json.loads(read_text("config.json"))

@cached_by_file(maxsize=None)
def tenant(name):
    return config() | json.loads(read_text(f"{name}.json"))

@cached_by_file(tags="secret")
def session(token):
    return read_text(f"{token}.key")

for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except Exception as error:
        print(type(error).__name__, flush=True)
"""


def status(folder):
    done = python("-m", "filecache", "status", folder, "--json")
    return done.returncode, json.loads(done.stdout)


def states(folder):
    code, rows = status(folder)
    return code, [(row["site"].rpartition(".")[2], row["state"]) for row in rows]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "status"


@pytest.fixture
def worker(tmp_path, folder):
    """Evaluates a line in another process."""
    for name in ("config", "acme", "other"):
        write(tmp_path / f"{name}.json", '{"value": "hunter2"}')
    env = os.environ | {"FILECACHE_STATUS_DIR": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", APP], cwd=tmp_path, env=env, **pipes) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        ask.process = process
        yield ask


def test_a_worker_from_its_first_load_to_its_end(worker, folder, tmp_path):
    worker("tenant('acme'), tenant('other')")
    code, (config, tenant) = status(folder)
    assert (code, config["cause"], config["changed"]) == (0, "first load", [])
    assert tenant["pid"] == int(worker("os.getpid()"))

    write(tmp_path / "acme.json", "{")
    assert [row["changed"] for row in status(folder)[1]] == [[], [str(tmp_path / "acme.json")]]
    worker("tenant('acme')"), worker("tenant('typo')"), worker("tenant.cache_refresh('other')")
    assert states(folder) == (1, [("config", "ok"), ("tenant", "failing")])
    assert status(folder)[1][1]["broken"] == [str(tmp_path / "acme.json")]
    write(tmp_path / "acme.json", "{}")
    assert states(folder) == (0, [("config", "ok"), ("tenant", "untried")])

    write(tmp_path / "config.json", "[")
    assert status(folder)[1][1]["changed"] == [
        str(tmp_path / f"{n}.json") for n in ("acme", "config")
    ]
    worker("config()")
    assert states(folder) == (1, [("config", "last-good"), ("tenant", "untried")])
    shown = python("-m", "filecache", "status", folder).stdout
    assert re.search("last-good .* JSONDecodeError on .*config.json'; its value is of", shown)
    worker("clear_all()")
    assert status(folder) == (0, [])

    worker("config()")
    assert states(folder) == (1, [("config", "failing")])
    worker.process.kill(), worker.process.wait()
    assert status(folder) == (0, [])


@pytest.mark.posix("modes")
def test_the_folder_is_private_and_holds_no_value_or_token(worker, folder, tmp_path):
    write(tmp_path / "tok-123456789.key", "hunter2")
    worker("tenant('acme'), session('tok-123456789')")
    (tmp_path / "tok-123456789.key").unlink()
    worker("session('tok-123456789')")
    (file,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)
    assert "***.key" in (text := file.read_text())
    assert "hunter2" not in text
    assert "123456789" not in text


def test_a_load_writes_as_much_beside_many_entries_as_beside_few(worker, folder, tmp_path):
    for number in range(1002):
        write(tmp_path / f"{number:04}.json", "{}")

    def growth(number):
        (file,) = folder.iterdir()
        before = file.stat()
        worker(f"tenant('{number:04}') and None")
        return file.stat().st_size - before.st_size

    worker("config()")
    few = growth(0)
    worker("len([tenant(f'{n:04}') for n in range(1000)])")
    assert min(growth(1000), growth(1001)) < 1.2 * few
    assert growth(1001) == 0  # A hit.
    worker("len([tenant.cache_refresh('0000') for _ in range(5000)])")
    assert next(folder.iterdir()).stat().st_size < 3000 * few


def test_a_mistyped_name_is_no_failure_of_a_site_that_works(worker, folder):
    worker("tenant('acme')"), worker("tenant('acne')")
    assert states(folder) == (0, [("config", "ok"), ("tenant", "ok")])


def test_a_key_that_is_evicted_or_cleared_loses_its_row(worker, folder, tmp_path):
    parse = "lambda name: json.loads(read_text(f'{name}.json'))"
    worker(f"(load := cached_by_file(maxsize=1, keep_last_on=ValueError)({parse}))('acme')")
    write(tmp_path / "acme.json", "{")
    worker("load('acme'), config()")
    assert states(folder) == (1, [("<lambda>", "last-good"), ("config", "ok")])
    worker("load('other')")
    assert states(folder) == (0, [("<lambda>", "ok"), ("config", "ok")])
    worker("load.cache_clear()")
    assert states(folder) == (0, [("config", "ok")])


@pytest.mark.posix("resource limits")
def test_a_worker_that_could_not_write_is_not_shown_as_well(worker, folder):
    worker("config()")
    limit = "(r := __import__('resource')).setrlimit(r.RLIMIT_FSIZE, (1, -1))"
    assert worker(f"{limit} or len(tenant('acme'))") == "1"
    assert states(folder) == (1, [("*", "unknown")])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_child_that_runs_another_program_is_no_worker(worker, folder):
    worker("config()")
    child = worker("__import__('subprocess').Popen(['sleep', '60'], preexec_fn=os.setsid).pid")
    pids = [row["pid"] for row in status(folder)[1]]
    os.kill(int(child), signal.SIGKILL)
    assert pids == [worker.process.pid]


def test_a_full_disk_fails_no_call(tmp_path, folder):
    write(tmp_path / "config.json", "{}")
    folder.mkdir()
    prefix = in_mount_namespace(
        f"mount -t tmpfs -o size=4k,mode=700 none {folder} && head -c 4096 /dev/zero >{folder}/x"
    )
    script = APP.replace("sys.stdin", "['config()', 'config.cache_refresh()']")
    done = python("-c", script, cwd=tmp_path, prefix=prefix, FILECACHE_STATUS_DIR=str(folder))
    assert (done.stdout, done.stderr.count("cannot be written")) == ("{}\n{}\n", 1)


def test_a_folder_that_is_not_there_is_refused(folder):
    done = python("-m", "filecache", "status", folder)
    assert (done.returncode, "cannot read" in done.stderr) == (2, True)


@contextlib.contextmanager
def gateway(tmp_path, folder, *options):
    """Yield gunicorn's process, and a function that sends it one request."""
    pytest.importorskip("gunicorn")
    home = shutil.copytree(SAMPLE, tmp_path / "home", copy_function=shutil.copyfile)
    app = """
        from examples.gateway.wsgi import application, gateway_for
        gateway_for("work").handle("user-2")
    """
    write(tmp_path / "served.py", textwrap.dedent(app))
    env = os.environ | {"FILECACHE_STATUS_DIR": str(folder), "GATEWAY_HOME": str(home)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/work/user-2"
        command = [sys.executable, "-m", "gunicorn", "-w3", f"-bfd://{listener.fileno()}", *options]
        command += [f"--pythonpath={tmp_path}", "served:application"]

        def request():
            with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE) as response:
                return response.read().decode()

        with subprocess.Popen(command, cwd=ROOT, env=env, pass_fds=[listener.fileno()]) as server:
            try:
                yield server, request
            finally:
                server.terminate()


def workers(folder, server):
    rows = status(folder)[1] if folder.exists() else []
    return {r["pid"]: r for r in rows if r["site"].endswith(".config") and r["pid"] != server.pid}


@pytest.mark.long
@pytest.mark.posix("gunicorn")
@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_the_gateway_broken_in_one_worker(tmp_path, folder, options):
    with gateway(tmp_path, folder, *options) as (server, request):
        wait_until(lambda: len(workers(folder, server)) == 3)
        assert status(folder)[0] == 0
        config = write(tmp_path / "home/profiles/work/config.yaml", "providers: [")
        assert request().startswith("http://")

        rows = workers(folder, server).values()
        (broken,) = [row for row in rows if row["state"] == "last-good"]
        assert (status(folder)[0], broken["broken"]) == (1, [str(config)])
        assert [row["changed"] for row in rows if row is not broken] == [[str(config)]] * 2


@pytest.mark.long
@pytest.mark.posix("gunicorn")
def test_a_late_worker_shows_the_older_value_of_its_master(tmp_path, folder):
    config = tmp_path / "home/profiles/work/config.yaml"
    with gateway(tmp_path, folder, "--preload", "-w1") as (server, request):
        wait_until(lambda: workers(folder, server))
        oldest = request()
        write(config, config.read_text().replace("port: 3", "port: 55"))
        newer = request()
        write(config, "providers: [")
        assert request() == newer != oldest
        ((pid, early),) = workers(folder, server).items()

        os.kill(pid, signal.SIGKILL)
        assert request() == oldest
        (late,) = workers(folder, server).values()
        assert (early["state"], late["state"]) == ("last-good", "last-good")
        assert (early["inherited"], late["inherited"]) == (False, True)
        assert late["value_loaded_at"] < early["value_loaded_at"]
