"""Helpers shared by the tests."""

import bisect
import contextlib
import importlib
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from unittest import mock

import pytest
from internals import clock, retimed, setting

import filecache
from filecache import audit, cached_by_file, file_signature, list_sites

LIBRARY = str(Path(filecache.__file__).parent)
ROOT = Path(__file__).parent.parent
SECOND = 10**9
PATIENCE = 30  # Seconds after which a wait counts as a deadlock. Nothing is timed.
IS_WINDOWS = sys.platform == "win32"
# Imported only there, since one proof runs without ctypes.
IS_WINE = IS_WINDOWS and hasattr(__import__("ctypes").windll.ntdll, "wine_get_version")
# A name that is not UTF-8. Windows has none, and takes what is not ASCII instead.
ODD = "\xe9" if IS_WINDOWS else os.fsdecode(b"\xe9")
HOME = "USERPROFILE" if IS_WINDOWS else "HOME"
READING_A_FOLDER = PermissionError if IS_WINDOWS else IsADirectoryError

runs_trio = pytest.mark.not_on_wine("the socket calls that trio starts with")

_real_stat = os.stat


class Clock:
    """Simulated time for the library and for file timestamps. It moves only when advanced."""

    def __init__(self, marker, tick=1.0, offset=0.0):
        self.now = 1_000_000_000 * SECOND
        self.tick = round(tick * SECOND)
        self.offset = round(offset * SECOND)
        self._marker = marker
        self._starts, self._times = [], []
        self.advance(0)

    def advance(self, seconds):
        # Find a real timestamp that is later than every write so far, and none to come.
        before = boundary = self._touch()
        while boundary == before:
            boundary = self._touch()
        self.now += round(seconds * SECOND)
        self._starts.append(boundary)
        self._times.append(self.now + self.offset)

    def settle(self, *loaders):
        """First sight, three seconds, and the confirming call."""
        for seconds in (3, 0):
            for loader in loaders:
                loader()
            self.advance(seconds)

    @contextlib.contextmanager
    def installed(self):
        def now(*_):
            return self.now

        if IS_WINDOWS:  # There the library binds its clocks as it is imported.
            true_time = contextlib.ExitStack()
            true_time.enter_context(mock.patch.multiple(clock, system_ns=now, steady_ns=now))
            # It would compare content for good, and the tests of settling would prove nothing.
            true_time.enter_context(mock.patch.object(*setting("file_system_of"), lambda _: "apfs"))
        else:
            true_time = mock.patch.object(time, "clock_gettime_ns", now)
        with retimed(self._retime), true_time, mock.patch.object(time, "time_ns", now):
            yield self

    def _touch(self):
        with open(self._marker, "ab") as marker:  # On Windows, utime reads another clock.
            marker.write(b".")
        return _real_stat(self._marker).st_mtime_ns

    def _retime(self, ns):
        if ns >= self._starts[0]:  # Otherwise it was set with utime, in simulated time.
            ns = self._times[bisect.bisect_right(self._starts, ns) - 1]
        return ns // self.tick * self.tick


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def signature(path):
    return file_signature(os.stat(path))


def hidden_edit(path, text):
    """Rewrite a file. The assertion is the control: a stat-only cache misses this edit."""
    before = signature(path)
    write(path, text)
    assert signature(path) == before


def swap_link(link, target):
    scratch = link.with_name("..tmp")
    scratch.symlink_to(target)
    scratch.replace(link)


def reader(path, **options):
    """A cached loader that opens *path* itself."""

    @cached_by_file(path, **options)
    def load():
        return Path(path).read_text()

    return load


def default_to_kernel_events():
    for function in (cached_by_file, filecache.Watcher.__init__.__wrapped__):
        function.__kwdefaults__["kernel_events"] = True


def python_calls(call):
    """How many functions written in Python *call* runs."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call")


def loads(loader):
    return loader.cache_info().misses


def site_of(loader):
    (site,) = [s for s in list_sites() if s.name == f"{loader.__module__}.{loader.__qualname__}"]
    return site


def audit_of(loader):
    return [
        found for found in audit() if found.site == f"{loader.__module__}.{loader.__qualname__}"
    ]


def findings(loader):
    return [(found.severity, found.code, found.path) for found in audit_of(loader)]


def needing_rust(module):
    if IS_WINE:
        pytest.skip(f"Wine lacks a library that {module}'s extension loads")
    return importlib.import_module(module)


def in_thread(function, *args):
    """Run in a daemon thread, so that a deadlock fails the test instead of hanging it."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def on_signal(number, handler):
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def is_waiting(frame):
    return frame.f_code.co_filename.startswith(LIBRARY) and frame.f_code.co_name == "wait"


def waiting():
    """How many threads are waiting for another's load, and have their place in the queue."""
    return sum(map(is_waiting, sys._current_frames().values()))


class Gate:
    """Holds the first loader that passes, until opened."""

    def __init__(self):
        self._first = threading.Lock()
        self._reached, self._opened = threading.Event(), threading.Event()

    def __call__(self):
        if self._first.acquire(blocking=False):
            self._reached.set()
            assert self._opened.wait(PATIENCE)

    def wait(self):
        assert self._reached.wait(PATIENCE)

    def open(self):
        self._opened.set()


def python(*args, cwd=ROOT, prefix=(), **env):
    return subprocess.run(
        [*prefix, sys.executable, *map(str, args)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "100", **env},
        capture_output=True,
        text=True,
        timeout=300,
    )


def in_mount_namespace(setup, *, as_root=False, teardown=":"):
    """Return a command prefix that runs the shell line *setup* in a private mount namespace."""
    script = f'{setup} || exit; "$@"; status=$?; {teardown}; exit $status'
    prefix = ["unshare", "-m" if as_root else "-Urm", "sh", "-c", script, "sh"]
    try:
        trial = subprocess.run([*prefix, "true"], capture_output=True, text=True, timeout=PATIENCE)
        reason = (trial.stderr.strip() or "it failed") if trial.returncode else None
    except FileNotFoundError:
        reason = "no unshare command"
    if reason:
        give_up = pytest.fail if os.environ.get("FILECACHE_REQUIRE_MOUNTS") else pytest.skip
        give_up(f"cannot make this mount here: {reason}")
    return prefix


def descriptor_count():
    if not IS_WINDOWS:
        return len(os.listdir("/dev/fd"))
    count = 0
    for number in range(64):  # The lowest free number is taken first.
        with contextlib.suppress(OSError):
            os.get_inheritable(number)
            count += 1
    return count


def open_files():
    """What this process's descriptors refer to."""
    links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return [os.readlink(link) for link in links if os.path.lexists(link)]


def inotify_descriptors():
    numbers = [n for n in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{n}")]
    return [int(n) for n in numbers if os.readlink(f"/proc/self/fd/{n}") == "anon_inode:inotify"]


def kernel_watches():
    """For each inotify instance of this process, how many watches it has."""
    notes = (Path(f"/proc/self/fdinfo/{number}").read_text() for number in inotify_descriptors())
    return [note.count("inotify wd:") for note in notes]


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def is_locked(path):
    """Ask the kernel's table, since opening the file to ask would drop the lock."""
    rows = [row.split() for row in Path("/proc/locks").read_text().splitlines()]
    inode = f":{_real_stat(path).st_ino}"
    return any(row[4] == str(os.getpid()) and row[5].endswith(inode) for row in rows)


def connect(path, script=""):
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript(
        script if "locking_mode" in script else f"pragma synchronous=off; {script}"
    )
    return contextlib.closing(connection)


def on_terminal(*args, cwd):
    """Run Python on a terminal 100 columns wide, and return all that it shows."""
    ours, theirs = os.openpty()
    environment = {**os.environ, "COLUMNS": "100"}
    with open(ours, "rb", buffering=0) as screen:
        command = [sys.executable, *args]
        with subprocess.Popen(command, cwd=cwd, env=environment, stdout=theirs, stderr=theirs):
            os.close(theirs)
            shown = b""
            with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
                while chunk := screen.read(4096):
                    shown += chunk
    return shown.decode().replace("\r\n", "\n")
