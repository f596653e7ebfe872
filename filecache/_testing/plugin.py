"""The pytest fixtures and the ``--filecache-check`` option."""

# This module loads in every pytest run on the machine, so it must suit old versions too.
from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .._cache.registry import clear_all
from .check import Check
from .coarse import coarse_clock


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

    @pytest.hookimpl(hookwrapper=True)  # Before pluggy 1.1, no other kind of wrapper exists.
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "setup" or not (problems := "\n".join(self._check.take_problems())):
            return
        if report.failed:  # The test's own failure comes first.
            report.sections.append(("filecache", problems))
        elif not report.skipped:
            report.outcome, report.longrepr = "failed", problems
