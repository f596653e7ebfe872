"""A thread that begins to watch a file or a folder while another is reading its events."""

import contextlib
import os
import sys
import threading
import time

import pytest
from internals import listening
from proofs.test_interruptions import injections
from support import PATIENCE, in_thread, write

from filecache import Glob, Watcher, cached_by_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


def test_a_watch_that_begins_at_any_line_of_a_drain_hears_the_next_write(file):
    events, bells = listening(), []
    mask = events.inotify.MODIFY

    def watch():
        bells.append(listener.watch(str(file), mask, events.Inode))

    for injection in injections(watch):
        listener = events.Listener()
        listener.catch_up()
        listener.kernel.add_watch(str(file), mask)  # The other thread has come this far.
        write(file, "one")
        with injection:
            listener.catch_up()
        write(file, "two")
        listener.catch_up()
        listener.end()
        assert not any(bells), injection.place
    assert bells


def test_a_walk_that_ends_at_any_line_of_a_drain_misses_no_new_file(file, tmp_path, monkeypatch):
    scanned, resumed, scandir = threading.Event(), threading.Event(), os.scandir
    bystander = Watcher(file, kernel_events=True)

    def scan_and_pause(folder):
        entries = list(scandir(folder))
        scanned.set()
        assert resumed.wait(PATIENCE)
        return contextlib.nullcontext(entries)

    def end_the_walk():
        resumed.set()
        time.sleep(0.02)

    monkeypatch.setattr(os, "scandir", scan_and_pause)
    for number, injection in enumerate(injections(end_the_walk, within="watches")):
        (folder := tmp_path / str(number)).mkdir()
        glob = Glob(folder, "*.md")
        load = cached_by_file(glob, kernel_events=True)(glob.paths)
        scanned.clear(), resumed.clear()
        first = in_thread(load)
        assert scanned.wait(PATIENCE)
        new = write(folder / "new.md", "text")
        with injection:
            bystander.changed()
        resumed.set()
        first.result(PATIENCE)
        assert list(load()) == [new], injection.place
