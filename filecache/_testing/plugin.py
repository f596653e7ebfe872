"""The pytest fixtures and the ``--filecache-check`` option. PYTEST_DONT_REWRITE"""

# This module loads in every pytest run on the machine, so it must suit old versions too.
from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .._audit.findings import audit_sites
from .._audit.rules import Finding
from .._audit.subjects import subject_of
from .._cache.plug_in import PlugIn, installed
from .._cache.registry import clear_all, empty_memory
from .._cli.report import finding_lines
from .check import HitCheck
from .coarse import coarse_clock

_MARKER = "no_filecache_check"


@pytest.fixture(name="coarse_clock")
def _coarse_clock() -> Iterator[None]:
    """Round file timestamps to whole seconds, so that same-size edits hide from stat."""
    with coarse_clock():
        yield


class _NoStores(PlugIn):
    async def start(self, load: Any) -> None:
        load.reuse = "never"


@pytest.fixture
def filecache_clear() -> Iterator[None]:
    """Give the test empty caches, and keep its loads from reading or writing any store."""
    installed.switch(no_stores := _NoStores())
    clear_all()
    yield
    clear_all()
    installed.switch(no_stores, False)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("filecache").addoption(
        "--filecache-check",
        action="store_true",
        help="fail a test if a hit differs from a fresh run of its loader; "
        "end with an audit of the sites used",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: leave this test out of --filecache-check")
    if config.getoption("--filecache-check"):
        check = HitCheck()
        installed.switch(check, True)
        empty_memory()  # What conftest.py loaded has not been checked.
        config.add_cleanup(lambda: installed.switch(check, False))
        config.pluginmanager.register(_Reporter(check))


class _Reporter:
    """Fails the test afterwards, since the code under test might swallow an exception."""

    def __init__(self, check: HitCheck) -> None:
        self._check = check
        self._findings: dict[tuple[str, str], Finding] = {}

    @pytest.hookimpl(hookwrapper=True)  # Before pluggy 1.1, no other kind of wrapper exists.
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        is_left_out = item.get_closest_marker(_MARKER) is not None
        installed.switch(self._check, not is_left_out)
        yield
        if is_left_out:
            empty_memory()  # What it loaded is unchecked, and it may have changed any value.

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "setup":
            return
        if report.when == "call" and (sites := self._check.take_used_sites()):
            # Now, while the test's files exist. On the report, which pytest-xdist carries home.
            findings = audit_sites(map(subject_of, sites), in_service=True)
            report.filecache_findings = [vars(each) for each in findings if each.severity != "note"]
        if not (problems := "\n".join(self._check.take_problems())):
            return
        if report.failed:  # The test's own failure comes first.
            report.sections.append(("filecache", problems))
        elif not report.skipped:
            report.outcome, report.longrepr = "failed", problems

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for fields in getattr(report, "filecache_findings", ()):
            self._findings.setdefault((fields["site"], fields["code"]), Finding(**fields))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        findings = sorted(self._findings.values(), key=lambda each: each.severity)
        terminalreporter.section("filecache audit")
        terminalreporter.write_line(
            "\n".join(finding_lines(findings)).strip()
            or "No findings at the sites that tests used."
        )
