"""The pytest fixtures and the ``--filecache-check`` option."""

from collections.abc import Generator, Iterator

import pytest

from ._check import Check
from ._coarse import coarse_clock
from ._registry import clear_all


@pytest.fixture(name="coarse_clock")
def _coarse_clock() -> Iterator[None]:
    """Round file timestamps to whole seconds, so that same-size edits hide from stat."""
    with coarse_clock():
        yield


@pytest.fixture
def filecache_clear() -> Iterator[None]:
    """Empty every @cached_by_file site before and after the test."""
    clear_all()
    yield
    clear_all()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("filecache").addoption(
        "--filecache-check",
        action="store_true",
        help="fail a test if a cached loader opens a file that it does not depend on, "
        "or if a hit differs from a fresh run of the loader",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--filecache-check"):
        check = Check()
        check.install()
        clear_all()  # What conftest.py loaded has not been checked.
        config.add_cleanup(check.uninstall)
        config.pluginmanager.register(_Reporter(check))


class _Reporter:
    """Fails the test afterwards, since the code under test might swallow an exception."""

    def __init__(self, check: Check) -> None:
        self._check = check

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
        except BaseException as error:  # The test's own failure comes first.
            for problem in self._check.take_problems():
                error.add_note(problem)
            raise
        if problems := self._check.take_problems():
            pytest.fail("\n".join(problems), pytrace=False)

    pytest_runtest_teardown = pytest_runtest_call
