"""An exception from a signal handler, at every line: nothing stale, swallowed, leaked or stuck."""

import asyncio
import contextlib
import contextvars
import errno
import linecache
import os
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    LIBRARY,
    PATIENCE,
    connect,
    descriptor_count,
    hidden_edit,
    in_thread,
    is_locked,
    loads,
    on_signal,
    open_files,
    wait_until,
    waiting,
    write,
)

from filecache import (
    Glob,
    Stamp,
    Watcher,
    cached_by_file,
    clear_all,
    depends_on,
    depends_on_value,
    file_cache_version,
    list_dir,
    open_file,
    read_bytes,
    read_text,
)


class Timeout(Exception):
    pass


class Injection:
    """At one run of one line of the library, raises or calls *action*, as a handler would."""

    def __init__(self, target, action):
        self.target, self.action = target, action
        self.runs, self.place = Counter(), None

    def __enter__(self):
        if self.place is None:
            sys.settrace(self._enter_frame)

    def __exit__(self, *_):
        sys.settrace(None)

    def _enter_frame(self, frame, event, arg):
        name = frame.f_code.co_filename
        return self._step if name.startswith(LIBRARY) and "coarse" not in name else None

    def _step(self, frame, event, arg):
        if event == "line":
            self.runs[line := (frame.f_code.co_filename, frame.f_lineno)] += 1
            if (line, self.runs[line]) == self.target:
                self.place = line
                if isinstance(self.action, type):
                    raise self.action
                self.action()
        return self._step


def injections(action, done=None, within=""):
    """Yield a dry run, then one injection for the first and the last run of each line it ran.

    The lines in the set *done* are left out, and each line that is hit is added to it.
    So are those of files whose path lacks *within*.
    """
    done = set() if done is None else done
    yield (survey := Injection(None, action))
    assert survey.runs
    for line, runs in survey.runs.items():
        # `try:` is no instruction. Before a call's first one, the call has not begun.
        is_due = line not in done and within in line[0]
        if is_due and not linecache.getline(*line).strip().startswith("try:"):
            for run in sorted({1, runs}):
                yield (injection := Injection((line, run), action))
                done.add(injection.place)


def method_call(file):
    class Store:
        path = file

        @cached_by_file(lambda self: self.path, on_change=lambda old, new: None, copy=True)
        def load(self):
            return file.read_text()

    store = Store()
    return lambda: store.load()


def glob_call(file):
    glob = Glob(file.parent, "*.json")
    return cached_by_file(glob)(lambda: "".join(map(read_text, glob.paths())))


def followed_call(file):
    def call():
        depends_on()
        if not file.exists():  # From Python 3.14 on, it catches any `OSError`, a timeout too.
            return sys.version_info >= (3, 14) and "fallback"
        return os.listdir(file.parent) and file.read_text()

    return call


def listing_call(file):
    return lambda: "".join(read_text(file.parent / name) for name in list_dir(file.parent))


# Each makes a call that returns the file's text. A line is interrupted in the first kind that runs
# it, so the bare calls come first: a loader around one would make up for its missing safeguard.
KINDS = {
    "depends_on": lambda file: lambda: depends_on(file) or file.read_text(),
    "followed": followed_call,
    "bare read": lambda file: lambda: read_text(file),
    "open_file": lambda file: lambda: open_file(file).read(),
    "list_dir": listing_call,
    "value": lambda file: lambda: depends_on_value(file.read_text),
    "declared": lambda file: cached_by_file(file)(file.read_text),
    "read": lambda file: cached_by_file()(lambda: read_text(file)),
    "glob": glob_call,
    "method": method_call,
    "nested": lambda file: cached_by_file()(method_call(file)),
}


def injections_by_kind(error, config):
    """The kinds share one test, so what is left out does not depend on which other tests run."""
    done = None if config.option.full else set()
    for kind in KINDS:
        for injection in injections(error, done):
            yield kind, injection


def prepare(clock, file, call, state):
    """Return what the file holds."""
    write(file, "old")
    if state == "cold":
        clear_all()  # So that the kernel's queue has to be opened too.
    else:
        call()
    if state == "settled":
        clock.settle(call, call)
    if state == "edited":
        hidden_edit(file, "new")
    return file.read_text()


# A load after an edit passes through the lines of a cold one.
STATES = [pytest.param("cold", marks=pytest.mark.full), "racy", "settled", "edited"]


@pytest.mark.long
@pytest.mark.parametrize("state", STATES)
@pytest.mark.parametrize(
    ("error", "caught_by"), [(TimeoutError, "an outer loader"), (KeyboardInterrupt, "the caller")]
)
def test_at_every_line(clock, file, state, error, caught_by, pytestconfig):
    descriptors = descriptor_count() + 4 * pytestconfig.option.kernel_events
    with ThreadPoolExecutor(1) as elsewhere:
        for kind, injection in injections_by_kind(error, pytestconfig):
            call = KINDS[kind](file)
            current = prepare(clock, file, call, state)

            def attempt(call=call, chances=[contextlib.nullcontext()] * 3 + [injection]):  # noqa: B008
                try:
                    with chances.pop():
                        return call()
                except error:
                    return "fallback"

            load = cached_by_file()(attempt) if caught_by == "an outer loader" else attempt
            first, where = load(), (kind, injection.place)
            assert first == ("fallback" if injection.place else current), where
            assert descriptor_count() <= descriptors, where
            assert elsewhere.submit(load).result(5) == current, where
            (write if state == "settled" else hidden_edit)(file, "end")
            assert load() == "end", where


@pytest.mark.long
@pytest.mark.parametrize("state", ["empty", pytest.param("stored", marks=pytest.mark.full)])
def test_at_every_line_of_the_store(program, state, pytestconfig):
    source = """
        inner = cached_by_file(lambda name: f"./{name}")(lambda name: read_text(name))
        @cached_by_file(Glob(".", "dat*"), store=STORE)
        def load():
            return inner(depends_on_value(os.getenv, "UNSET", "data"))
    """
    program.call(source)
    descriptors = descriptor_count() + 4 * pytestconfig.option.kernel_events
    # Otherwise only the store's own lines: the other proofs interrupt the rest.
    for injection in injections(TimeoutError, within="" if pytestconfig.option.full else "_store"):
        hidden_edit("data", "old")
        if state == "stored":
            program.call(source)
        load = program.start(source).load
        with contextlib.suppress(TimeoutError), injection:
            load()
            assert injection.place is None
        assert descriptor_count() <= descriptors, injection.place
        assert load() == "old", injection.place
        hidden_edit("data", "new")
        assert program.call(source)[0] == "new", injection.place


@pytest.mark.long
@pytest.mark.parametrize("state", STATES)
def test_at_every_line_of_an_async_call(clock, file, state):
    async def interrupted(load, injection):
        with contextlib.suppress(Timeout), injection:
            await load()
            assert injection.place is None
        return await load()

    for injection in injections(Timeout):

        @cached_by_file(file)
        async def load():
            return read_text(file)

        current = prepare(clock, file, lambda: asyncio.run(load()), state)
        assert asyncio.run(asyncio.wait_for(interrupted(load, injection), 5)) == current


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("state", [pytest.param("cold", marks=pytest.mark.full), "edited"])
@pytest.mark.parametrize(
    "where",
    [
        "this thread",
        pytest.param("a forked child", marks=[pytest.mark.posix("fork"), pytest.mark.full]),
    ],
)
def test_a_handler_may_call_the_loader_at_every_line(clock, file, state, where):
    def handler():
        if where == "this thread":
            assert load() == current
        elif pid := os.fork():
            assert os.waitpid(pid, 0)[1] == 0
        else:
            signal.alarm(5)
            try:
                os._exit(load() != current)
            finally:
                os._exit(1)

    for injection in injections(handler):
        load = KINDS["declared"](file)
        current = prepare(clock, file, load, state)
        with injection:
            assert load() == current


@pytest.mark.parametrize("look", [file_cache_version, Stamp.take, read_bytes])
@pytest.mark.parametrize("kind", ["locked", "database"])
@pytest.mark.posix("POSIX locks")
def test_no_lock_is_lost_at_any_line(tmp_path, look, kind):
    import fcntl

    for number, injection in enumerate(injections(TimeoutError)):
        with contextlib.ExitStack() as stack:
            path = tmp_path / str(number)
            if kind == "database":
                stack.enter_context(connect(path, "pragma user_version=1; begin immediate"))
            else:
                fcntl.lockf(stack.enter_context(write(path, "x").open("r+")), fcntl.LOCK_EX)
            with contextlib.suppress(TimeoutError), injection:
                look(path), look(path)
                assert injection.place is None
            assert is_locked(path), injection.place
        path.unlink()
    for _ in range(50):
        file_cache_version(path)
    assert [name for name in open_files() if str(tmp_path) in name] == []


@contextlib.contextmanager
def handler_raising(error):
    def ring():
        raise error

    with on_signal(signal.SIGTERM, ring):
        yield lambda: signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("error", [TimeoutError(errno.ETIMEDOUT, "late"), OSError(), ValueError()])
@pytest.mark.by_stat
def test_a_handlers_error_while_hashing_is_not_an_io_error(file, monkeypatch, error):
    load = cached_by_file(file, keep_last_on=Exception)(lambda: 1)
    load()
    with handler_raising(error) as ring:
        monkeypatch.setattr(os, "read", lambda *_: ring())
        for call in (load, lambda: file_cache_version(file), lambda: Stamp.take(file)):
            with pytest.raises(type(error)):
                call()


def test_the_kernels_own_timeout_is_an_io_error(file, monkeypatch):
    def time_out(*_):
        raise OSError(errno.ETIMEDOUT, "the server is away")

    monkeypatch.setattr(os, "read", time_out)
    assert file_cache_version(file).digest == "TimeoutError"


@pytest.mark.parametrize("catcher", ["outer", "keep_last_on"])
def test_a_timeout_in_the_loader_is_not_recorded_against_the_file(file, catcher):
    rings = []

    @cached_by_file(file, keep_last_on=[Exception] * (catcher == "keep_last_on"))
    def inner():
        if rings:
            rings.pop()()
        return file.read_text()

    @cached_by_file()
    def outer():
        with contextlib.suppress(Timeout):
            return inner()

    outer()
    hidden_edit(file, "new")
    with handler_raising(Timeout) as ring:
        rings.append(ring)
        assert outer() != "new"
    assert outer() == "new"


def test_one_callers_timeout_is_not_anothers(file):
    others = []

    @cached_by_file(file)
    def load():
        if loads(load) == 1:
            others.append(in_thread(contextvars.Context().run, load))
            wait_until(waiting)
            ring()
        return file.read_text()

    with handler_raising(Timeout) as ring, pytest.raises(Timeout):
        load()
    assert others[0].result(PATIENCE) == "old"


@pytest.mark.posix("interval timers")
def test_real_signals_leak_no_descriptor(tmp_path):
    load = cached_by_file(file := write(tmp_path / "f", "x"), always_digest=True)(file.read_bytes)
    load()
    before = descriptor_count()

    def ring():
        raise Timeout

    with on_signal(signal.SIGALRM, ring):
        for number in range(1000):
            with contextlib.suppress(Timeout):
                signal.setitimer(signal.ITIMER_REAL, (50 + number % 97) / 1e6)
                while True:
                    load()
    assert descriptor_count() <= before
    assert loads(load) == 1


def test_code_that_looks_at_its_caller_is_no_handler(file):
    def on_change(old, new):
        caller = sys._getframe(1)
        raise ValueError(caller)

    load = cached_by_file(file, on_change=on_change)(file.read_text)
    load()
    hidden_edit(file, "new")
    assert load() == "new"


@pytest.mark.long
def test_an_interrupted_ask_loses_no_change(file):
    for number, injection in enumerate(injections(Timeout)):
        watcher, told = Watcher(file), []
        hidden_edit(file, f"{number:03}")
        with contextlib.suppress(Timeout), injection:
            told += watcher.changed()
        assert told + watcher.changed() == [file], injection.place
