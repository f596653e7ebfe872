"""Another thread calls an outer loader, at each line of a change to its inner loader's table."""

import itertools
import sys
import weakref

import pytest
from support import PATIENCE, in_thread

from filecache import cached_by_file
from filecache._cache import table


def run_with_a_call_at(line, change, call):
    """Tell whether *change* got that far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != table.__file__:
            return None
        if event == "line" and next(lines) == line:
            in_thread(call).result(PATIENCE)
        return trace

    sys.settrace(trace)
    try:
        change()
    finally:
        sys.settrace(None)
    return next(lines) > line


def reopen(inner):
    """As a miss does while another thread is letting go of the key's last slot."""
    entries = inner._self_site.table
    (key,) = entries.alive
    inner.cache_clear()
    entries.alive[key] = weakref.ref(table.Slot(key))
    return lambda: entries.open_slot(key, ())


@pytest.mark.parametrize(
    "prepare",
    [lambda inner: inner.cache_clear, lambda inner: lambda: inner.cache_invalidate(1), reopen],
    ids=["clear", "invalidate", "reopen"],
)
@pytest.mark.parametrize("is_empty", [False, True])
def test_the_next_clear_still_reaches_the_outer_loader(file, prepare, is_empty):
    def race_at(line):
        answers = ["old"]
        inner = cached_by_file(file, maxsize=1)(lambda key: answers[-1])
        outer = cached_by_file()(lambda: inner(1))
        inner(1)
        change = prepare(inner)
        if is_empty:
            change()
        has_raced = run_with_a_call_at(line, change, outer)
        assert outer() == "old"
        inner(2)
        answers.append("new")
        inner.cache_clear()
        assert outer() == "new", line
        return has_raced

    assert len(list(itertools.takewhile(race_at, itertools.count()))) > 5
