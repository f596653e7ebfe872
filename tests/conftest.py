import contextlib
import gc
import importlib
import os
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings, strategies
from internals import setting
from store.programs import Program, Scripts
from support import IS_WINDOWS, IS_WINE, Clock, default_to_kernel_events, write

from filecache import clear_all

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.register_profile(
    "long", settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
settings.load_profile("seeded")

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each child process compiles us anew.

collect_ignore = [] if "FILECACHE_SERVED" in os.environ else ["guest"]  # See .ci/platforms.

_open_listeners = []


def _on_audit_event(event, args):
    if event == "open":
        for listener in _open_listeners:
            listener(args[0])


sys.addaudithook(_on_audit_event)


def pytest_addoption(parser):
    parser.addoption(
        "--kernel-events", action="store_true", help="run the tests with that option as the default"
    )
    parser.addoption("--programs", default=0, help="which batch of random programs to store")
    parser.addoption(
        "--full", action="store_true", help="run every proof and injection, each at its full size"
    )


def pytest_collection_modifyitems(config, items):
    if not config.option.full:
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    if config.getoption("--kernel-events"):
        default_to_kernel_events()
        items[:] = [item for item in items if not item.get_closest_marker("by_stat")]


def pytest_runtest_setup(item):
    for mark in item.iter_markers("posix") if IS_WINDOWS else ():
        pytest.skip(f"Windows lacks {mark.args[0]}")
    for mark in item.iter_markers("not_on_wine") if IS_WINE else ():
        pytest.skip(f"Wine lacks {mark.args[0]}")


@pytest.fixture(scope="session", autouse=True)
def _skip_at_the_first_symlink_if_there_are_none(tmp_path_factory):
    """Windows needs a privilege for them, and Wine only pretends."""
    link = tmp_path_factory.mktemp("link") / "link"
    with contextlib.suppress(OSError):
        link.symlink_to("target")

    def skip(target, name, *_):
        if not str(name).endswith("current"):  # pytest's own, beside each tmp_path.
            pytest.skip("symlinks cannot be made here")

    with pytest.MonkeyPatch.context() as patch:
        if not link.is_symlink():
            patch.setattr(os, "symlink", skip)
        yield


def pytest_collection_finish():
    # Its first run looks for the owner of a generator, and would not find a frozen one.
    given(strategies.none())(lambda _: None)()
    gc.collect()
    gc.freeze()  # Many tests collect garbage, and need not go through the imported modules.


@pytest.fixture
def clock(tmp_path_factory):
    clear_all()  # Simulated time starts over, so an earlier test's signatures can recur.
    with Clock(tmp_path_factory.mktemp("clock") / "marker").installed() as clock:
        yield clock


@pytest.fixture
def file(clock, tmp_path):
    """A file written just now, on a clock with one-second timestamps."""
    return write(tmp_path / "auth.json", "old")


@pytest.fixture
def io_calls(clock, tmp_path, monkeypatch):
    """Counts each stat, open and scandir below `tmp_path`."""
    calls = Counter()

    def count(kind, path):
        if not isinstance(path, int) and os.fsdecode(path).startswith(str(tmp_path)):
            calls[kind] += 1

    def counted(kind, real):
        return lambda path, **options: (count(kind, path), real(path, **options))[1]

    with monkeypatch.context() as patch:
        for kind in ("stat", "scandir"):
            patch.setattr(os, kind, counted(kind, getattr(os, kind)))
        _open_listeners.append(lambda path: count("open", path))
        yield calls
        _open_listeners.pop()


@pytest.fixture
def no_old_sites():
    """Sites of earlier tests linger until their reference cycles are collected."""
    gc.collect()


@pytest.fixture
def program(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("data", "old")
    yield (program := Program(tmp_path / "store"))
    program.stop()


@pytest.fixture
def scripts(tmp_path):
    write(tmp_path / "data", "3")
    return Scripts(tmp_path)


@pytest.fixture
def as_if_alone(monkeypatch):
    """Read as a program with one thread does, whatever threads pytest has."""
    monkeypatch.setattr(*setting("_has_threads"), lambda: False)


@pytest.fixture(autouse=True)
def _forget_earlier_reads():
    """After one test with a store, every later open would be hashed, and count for the next."""
    if (earlier := sys.modules.get("filecache._store.earlier")) is None:
        yield
        return
    earlier.files.clear(), earlier.of_loaders.clear(), earlier._latest.clear()
    store = importlib.import_module("filecache._store.store").Store
    limit, initialize = earlier.MAX_FILES, store.__init__

    def listen_again(*args):
        earlier.MAX_FILES = limit
        initialize(*args)

    # The hook cannot be removed, so it is kept quiet until this test makes a store.
    earlier.MAX_FILES, store.__init__ = 0, listen_again
    yield
    earlier.MAX_FILES, store.__init__ = limit, initialize
