"""I/O errors at every step, and what a long life does to memory."""

import contextlib
import errno
import gc
import itertools
import os
import sys

import pytest
from support import IS_WINE, descriptor_count, hidden_edit, loads, write

from filecache import Glob, cached_by_file, clear_all, read_text


@contextlib.contextmanager
def failing(number, error):
    """Make the system call with this index fail. Yields the calls made."""
    calls = []

    def faulty(real):
        def call(*args, **kwargs):
            calls.append(real.__name__)
            if len(calls) == number + 1:
                raise error
            return real(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("stat", "fstat", "open", "read", "scandir"):
            patch.setattr(os, name, faulty(getattr(os, name)))
        yield calls


def swallowing(read):
    def load():
        try:
            return read()
        except OSError:
            return "default"

    return load


def loader(kind, file):
    glob = Glob(file.parent, "*")
    if kind == "declared":
        return cached_by_file(file)(file.read_text)
    if kind == "read":
        return cached_by_file()(swallowing(lambda: read_text(file)))
    if kind == "glob":
        return cached_by_file(glob)(swallowing(lambda: "".join(map(read_text, glob.paths()))))
    inner = cached_by_file(file)(lambda: read_text(file))
    return cached_by_file()(swallowing(inner))


@pytest.mark.parametrize("kind", ["declared", "read", "glob", "nested"])
@pytest.mark.parametrize("state", ["cold", "racy", "edited", "settled", "settled and edited"])
@pytest.mark.parametrize("code", [errno.EIO, errno.EMFILE, errno.EACCES, "interrupt"])
def test_a_fault_at_each_step_leaves_nothing_stale(clock, file, kind, state, code, pytestconfig):
    descriptors = descriptor_count()
    for number in itertools.count():
        write(file, current := "old")
        load = loader(kind, file)
        if state != "cold":
            load()
        if "settled" in state:
            clock.settle(load, load)
        if "edited" in state:
            (write if "settled" in state else hidden_edit)(file, current := "new")
        error = KeyboardInterrupt() if code == "interrupt" else OSError(code, "injected")
        with failing(number, error) as calls, contextlib.suppress(KeyboardInterrupt):
            assert load() in (current, "default")
        assert load() == current
        clock.settle(load)
        before = loads(load)
        assert [load(), loads(load)] == [current, before]
        if len(calls) <= number:
            break
    assert number > 0 or (pytestconfig.option.kernel_events and state in ("racy", "settled"))
    clear_all()
    assert descriptor_count() == descriptors


def test_result_loaded_while_unreadable_is_not_cached(file, monkeypatch):
    def refuse(*args):
        raise PermissionError

    load = cached_by_file(file)(lambda: "default")
    monkeypatch.setattr(os, "open", refuse)
    load(), load()
    assert (loads(load), load.cache_info().currsize) == (2, 0)


@pytest.mark.long
@pytest.mark.parametrize("churn", ["edits", "keys", "instances"])
def test_memory_and_descriptors_stay_flat(tmp_path, churn, pytestconfig):
    file = write(tmp_path / "f", "000000")

    class Store:
        @cached_by_file(file, keep_last_on=ValueError, on_change=lambda old, new: None)
        def load(self, key=None):
            return [read_text(file)]

    store = Store()
    # Under Wine, each call to the system takes far longer.
    rounds = 100_000 if pytestconfig.option.full and not IS_WINE else 10_000
    with file.open("r+b", buffering=0) as writer:

        def usage_after(numbers):
            for number in numbers:
                if churn == "edits":
                    writer.seek(0), writer.write(b"%06d" % number)
                    assert store.load() == [f"{number:06}"]
                else:
                    store.load(number) if churn == "keys" else Store().load()
            gc.collect()
            return sys.getallocatedblocks(), descriptor_count()

        blocks, descriptors = usage_after(range(1000))
        blocks_later, descriptors_later = usage_after(range(1000, 1000 + rounds))
    assert loads(Store.load) >= 1000 + rounds
    assert blocks_later - blocks < 2000
    assert descriptors_later - descriptors in (0, 1)  # We may keep one while the writer is open.
