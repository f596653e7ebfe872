"""A weak reference that outlives its place in a dictionary.

Without the GIL, one that another thread made is let go only when that thread next runs. These
tests hold it themselves, so that it happens on every build.
"""

import weakref

import pytest

from filecache import cached_by_file
from filecache._base.weak import reference_in
from filecache._files.freshness import FileRecord, latest, remember


@pytest.mark.parametrize(("method", "args"), [("cache_clear", ()), ("cache_invalidate", (1,))])
def test_a_clear_reaches_an_evicted_entry_whose_forerunner_died_late(file, method, args):
    answers = ["old"]
    inner = cached_by_file(file, maxsize=1)(lambda key: answers[-1])
    outer = cached_by_file()(lambda: inner(1))
    clear = getattr(inner, method)
    inner(1)
    (reference,) = inner._self_site.table.alive.values()
    forerunner = reference()
    clear(*args)
    assert outer() == "old"
    del forerunner
    assert reference() is None
    inner(2)
    answers.append("new")
    clear(*args)
    assert outer() == "new"


def test_a_record_is_shared_until_it_dies_itself():
    subject, old, new = object(), FileRecord(None, "racy"), FileRecord(None, "racy")
    remember(subject, old)
    (reference,) = weakref.getweakrefs(old)
    remember(subject, new)
    del old
    assert reference() is None
    assert latest(subject) is new
    del new
    assert latest(subject) is None


def test_a_callback_does_not_hand_back_the_reference_that_it_may_have_freed():
    references, value = {}, set()
    reference = references["key"] = reference_in(references, "key", value)
    assert reference.__callback__(reference) is None
    assert references == {"key": reference}
    del value
    assert references == {}
