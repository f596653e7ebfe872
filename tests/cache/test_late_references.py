"""A weak reference that outlives its place in a dictionary.

Without the GIL, one that another thread made is let go only when that thread next runs. These
tests hold it themselves, so that it happens on every build.
"""

import weakref

from filecache._base.weak import reference_in
from filecache._files.freshness import FileRecord, latest, remember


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
