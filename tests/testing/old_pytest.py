"""Run under an old pytest by .ci/run: it passes, and fails with --filecache-check."""

from pathlib import Path

from filecache import cached_by_file


def test_undeclared_read(coarse_clock, filecache_clear):
    assert cached_by_file()(Path(__file__).read_text)()
