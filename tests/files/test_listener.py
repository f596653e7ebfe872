"""A thread that begins to watch a file while another is reading that file's events."""

import sys

import pytest
from internals import listening
from proofs.test_interruptions import injections
from support import write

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
