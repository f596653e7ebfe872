"""Run under an old pytest by .ci/run: it passes, and fails with --filecache-check."""

from filecache import cached_by_file


def test_undeclared_read(coarse_clock, filecache_clear, tmp_path):
    path = tmp_path / "key"
    path.write_text("old")
    load = cached_by_file(__file__, follow=False)(lambda: path.read_text())
    load()
    path.write_text("new")
    assert load() == "old"
