import pytest

from filecache import cached_by_file


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def follows(clock):
    """Assert that a loader hits until each edit, and then gives what the plain function does."""

    def check(function, *edits, args=(), **options):
        load = cached_by_file(**options)(function)
        for edit in edits:
            before, misses = load(*args), load.cache_info().misses
            assert (load(*args), load.cache_info().misses) == (before, misses)
            edit()
            assert load(*args) == function(*args) != before
            clock.settle(lambda: load(*args))
        return load

    return check
