"""``kernel_events=True`` in processes that mount, fork, run out of things or close everything."""

import json
import os
import sys
import textwrap

import pytest
from support import ROOT, in_mount_namespace, python

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")]

PRELUDE = """
import json, os, resource, select, subprocess, sys, time
from pathlib import Path
from filecache import Glob, audit, cached_by_file, list_sites, read_text
from filecache.testing import coarse_clock
from support import hidden_edit, kernel_watches, write

clock = coarse_clock(10**6)
clock.__enter__()
root = Path.cwd()
key = write(root / "folder/key", "old")

def listening(path):
    return cached_by_file(kernel_events=True)(lambda: read_text(path))

def shell(command):
    subprocess.run(command, shell=True, check=True)

def ways():
    return sorted(path.checked_by for site in list_sites() for path in site.paths)

def causes():
    return [found.cause for found in audit() if found.code == "events-fallback"]

load = listening(key)
"""


@pytest.fixture
def run(tmp_path):
    def run(script, *, before="", prefix=()):
        source = f"{before}\n{PRELUDE}\n{textwrap.dedent(script)}\nprint(json.dumps(result))"
        paths = f"{ROOT}:{ROOT / 'tests'}"
        done = python("-c", source, cwd=tmp_path, prefix=prefix, PYTHONPATH=paths)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("point", ["folder", "folder/key"])
def test_a_mount_over_the_path(run, point):
    script = f"""
        write("other/folder/key", "new")
        result = [load()]
        shell("mount --bind other/{point} {point}")
        result += [load()]
        hidden_edit("other/folder/key", "end")
        result += [load()]
        shell("umount {point}")
        result += [load(), ways(), len(kernel_watches())]
    """
    assert run(script, prefix=in_mount_namespace(":")) == [
        "old",
        "new",
        "end",
        "old",
        ["events"],
        1,
    ]


def test_a_mount_elsewhere_causes_no_reload(run):
    script = """
        load()
        shell("mkdir other && mount -t tmpfs none other")
        result = [load(), load.cache_info().misses, ways()]
    """
    assert run(script, prefix=in_mount_namespace(":")) == ["old", 1, ["events"]]


def test_a_mount_over_the_working_directory(run):
    script = """
        os.chdir("folder")
        load = listening("key")
        load()
        shell(f"mount -t tmpfs none {root}/folder")
        result = [load()]
        hidden_edit("key", "new")
        result += [load(), ways()]
    """
    assert run(script, prefix=in_mount_namespace(":")) == ["old", "new", ["stat"]]


def test_overlay_copy_up(run):
    script = """
        shell("mkdir top && mount -t tmpfs none top && mkdir top/upper top/work top/merged")
        for name in ("a/b/in place", "a/b/replaced", "a/b/deleted", "a/b/linked", "a/twin"):
            write(f"top/lower/{name}", "old")
        os.link("top/lower/a/twin", "top/lower/a/other twin")
        layers = "lowerdir=lower,upperdir=upper,workdir=work"
        shell(f"cd top && mount -t overlay none -o {layers} merged")
        top = root / "top/merged/a"
        tree = Glob(top, "**/*")
        whole = cached_by_file(tree, kernel_events=True)(
            lambda: {path.name: read_text(path) for path in tree.paths()}
        )
        result = [whole() and ways()]
        for text in ("new", "end"):
            for step in (
                lambda: write(top / "b/in place", text),
                lambda: write(top / "next", text).replace(top / "b/replaced"),
                lambda: (top / "b/deleted").unlink(missing_ok=True),
                lambda: write(top / f"b/{text}", text),
                lambda: os.link(top / "b/linked", top / f"../{text}"),
                lambda: write(top / f"../{text}", text),
                lambda: write(top / "other twin", text),
            ):
                whole()
                step()
                truth = {path.name: path.read_text() for path in top.rglob("*") if path.is_file()}
                assert whole() == truth
    """
    assert run(script, prefix=in_mount_namespace(":")) == [["events"] * 4 + ["stat"] * 2]


@pytest.mark.parametrize("name", ["top", "renamed"])
def test_a_real_fuse_mount_falls_back(run, name):
    script = f"""
        shell("mkdir -p top/view && bindfs -o attr_timeout=0 folder top/view")
        try:
            load()
            os.rename("top", "{name}")
            load = listening(root / "{name}/view/key")
            load()
            hidden_edit(key, "new")  # Behind the mount's back, so there is no event on it.
            result = [load(), "server" in ways(), "fuse" in causes()[0]]
        finally:
            shell("umount -l {name}/view")
    """
    prefix = in_mount_namespace("command -v bindfs >/dev/null", as_root=True)
    assert run(script, prefix=prefix) == ["new", True, True]


def test_a_folder_that_is_closed_to_us_later(run):
    script = """
        load()
        key.parent.chmod(0)
        try:
            result = load()
        except PermissionError:
            result = "refused"
        key.parent.chmod(0o700)
    """
    in_mount_namespace(":")
    assert run(script, prefix=["unshare", "-U", "--map-user=1", "--map-group=1"]) == "refused"


@pytest.mark.parametrize(("limit", "number"), [("watches", 0), ("watches", 12), ("instances", 0)])
def test_past_a_limit(run, limit, number):
    script = """
        files = [write(root / f"many/{number}", "old") for number in range(20)]
        load = cached_by_file(Glob(root / "many", "*"), kernel_events=True)(
            lambda: [file.read_text() for file in files].count("new")
        )
        result = [load(), sorted(set(ways())), "max_user_" in causes()[0]]
        for count, file in enumerate(files, 1):
            hidden_edit(file, "new")
            assert load() == count
    """
    prefix = in_mount_namespace(f"echo {number} > /proc/sys/user/max_inotify_{limit}")
    assert run(script, prefix=prefix) == [0, ["events", "stat"] if number else ["stat"], True]


@pytest.mark.parametrize("spare", [1, 3, 5])
def test_few_descriptors_left(run, spare):
    script = f"""
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        held = [os.dup(0) for _ in range(65 - len(os.listdir("/proc/self/fd")) - {spare})]
        result = [load()]
        hidden_edit(key, "new")
        result += [load()]
        for number in held:
            os.close(number)
        time.sleep(2.1)
        result += [load(), ways()]
        hidden_edit(key, "end")
        result += [load()]
    """
    assert run(script) == ["old", "new", "new", ["events"], "end"]


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_fork_with_and_without_hooks(run, fork):
    script = f"""
        import ctypes
        load()
        watches = kernel_watches()
        hidden_edit(key, "new")
        if (child := {fork}()) == 0:
            seen = [load()]
            hidden_edit(key, "end")
            seen += [load(), ways(), len(kernel_watches())]
            load.cache_clear()
            os._exit(seen != ["new", "end", ["events"], 1])
        result = [os.waitpid(child, 0)[1], kernel_watches() == watches, load()]
        if (child := {fork}()) == 0:
            load.cache_clear()  # It must not take the parent's watches with it.
            os._exit(0)
        os.waitpid(child, 0)
        result += [kernel_watches() == watches]
    """
    assert run(script) == [0, True, "end", True]


@pytest.mark.parametrize(
    "reopen", ["None", "os.open(os.devnull, os.O_RDONLY)", "os.pipe()[0]", "libc.epoll_create1(0)"]
)
@pytest.mark.parametrize("which", [":", "0:1", "1:2", "2:3"])
def test_a_daemon_closes_our_descriptors(run, reopen, which):
    script = f"""
        import ctypes
        libc = ctypes.CDLL(None)
        load()
        ours = [int(name) for name in os.listdir("/proc/self/fd") if int(name) > 100]
        for number in (closed := sorted(ours)[{which}]):
            os.close(number)
        theirs = [os.dup2(new, number) for number in closed if (new := {reopen})]
        hidden_edit(key, "new")
        result = [len(ours), load(), ways()]
        hidden_edit(key, "end")
        result += [load(), all(os.fstat(number) for number in theirs)]
    """
    assert run(script) == [3, "new", ["events"], "end", True]


@pytest.mark.parametrize("when", ["before", "after"])
def test_gevent(run, when):
    pytest.importorskip("gevent")
    patch = "import gevent.monkey; gevent.monkey.patch_all(ssl=False)"
    script = f"""
        load()
        {patch if when == "after" else ""}
        def work(number):
            own = listening(path := write(root / f"folder/{{number}}", "000"))
            for count in range(100):
                hidden_edit(path, f"{{count:03}}")
                assert (own(), load()) == (f"{{count:03}}", "old")
                gevent.sleep(0)
            return ways()[-1]
        result = [each.get() for each in [gevent.spawn(work, number) for number in range(5)]]
    """
    assert run(script, before=patch if when == "before" else "") == ["events"] * 5


def test_a_python_without_ctypes(run):
    script = """
        load()
        hidden_edit(key, "new")
        result = [load(), ways(), "needs Linux" in causes()[0]]
    """
    before = "import sys; sys.modules['ctypes'] = None"
    assert run(script, before=before) == ["new", ["content"], True]


@pytest.mark.alone
def test_a_second_writer_hides_no_write_of_the_first(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the race needs two cores")
    counts = json.loads(python(ROOT / "tests/proofs/two_writers.py", tmp_path).stdout)
    assert counts["reads"] > 5000
    assert counts["stale"] == 0
