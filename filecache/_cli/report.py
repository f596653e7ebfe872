"""Sites, findings and measurements as text for a terminal."""

import os
import re
import unicodedata
from collections import Counter
from itertools import zip_longest

from .._audit.listing import SiteInfo
from .._audit.rules import Finding
from .._base.text import counted, printable
from .._files.paths import working_directory
from .probe import ProbeResult

_HEADER = [["SITE / WHERE"], ["CACHES"], ["SOURCES"], ["POLICY"]]
_NO_SITES = "No such cache site is made on import. Sites made later show only in the live process."
_FLAGS = ("always_digest", "kernel_events", "store", "key", "copy", "on_change")
_GAP = "  "
_MIN_COLUMN = 12


def sites_table(sites: list[SiteInfo], width: int) -> str:
    if not sites:
        return _NO_SITES
    rows = [_HEADER, *([list(map(printable, cell)) for cell in _cells(site)] for site in sites)]
    columns = [
        max(_width(text) for cell in column for text in cell) for column in zip(*rows, strict=True)
    ]
    while sum(columns) + len(_GAP) * (len(columns) - 1) > width and max(columns) > _MIN_COLUMN:
        # Names are searched for and clicked on, so the other columns give way first.
        shrinkable = [i for i, column in enumerate(columns) if column > _MIN_COLUMN]
        columns[max(shrinkable, key=lambda i: columns[i] * (1 if i else 0.5))] -= 1
    return "\n\n".join(_row(row, columns) for row in rows).replace("\n\n", "\n", 1)


def finding_lines(findings: list[Finding]) -> list[str]:
    lines = []
    for finding in findings:
        lines.append(f"{finding.severity}: {finding.site or 'all sites'} [{finding.code}]")
        lines += [f"  cause:  {finding.cause}", f"  remedy: {finding.remedy}", ""]
    return list(map(printable, lines))


def findings_text(findings: list[Finding], site_count: int) -> str:
    if not site_count:
        return _NO_SITES
    totals = Counter(finding.severity for finding in findings)
    counts = [counted(totals[severity], severity) for severity in ("error", "warning", "note")]
    return "\n".join(
        [*finding_lines(findings), f"{counted(site_count, 'site')}: {', '.join(counts)}"]
    )


def probe_text(result: ProbeResult) -> str:
    resolution = "never moved" if result.resolution_ns is None else _duration(result.resolution_ns)
    side = "ahead of" if result.clock_offset_ns > 0 else "behind"
    if result.missed_by_decorator:
        verdict = "Edits were missed even by content. Do not cache files from here."
    elif result.missed_by_stat:
        verdict = "The bug bites here: a cache that trusts stat alone can keep an old value."
    else:
        verdict = "stat saw every rewrite here. Another kernel or volume may not."
    lines = [
        f"directory             {printable(result.directory)}",
        f"timestamp resolution  {resolution}",
        f"file clock            {_duration(abs(result.clock_offset_ns))} {side} ours",
        f"same-size rewrites    {result.rewrites:,}",
        f"missed by stat alone  {result.missed_by_stat:.2%}",
        f"missed by filecache   {result.missed_by_decorator:.2%}",
    ]
    return "\n".join([*lines, "", verdict])


def _cells(site: SiteInfo) -> list[list[str]]:
    policy, is_watcher = site.policy, site.name.endswith("<Watcher>")
    options = [
        *(f"#{tag}" for tag in site.tags),
        *(name for name in _FLAGS if getattr(policy, name)),
        *([f"keep_last_on {', '.join(policy.keep_last_on)}"] if policy.keep_last_on else []),
        *([f"recheck_after={policy.recheck_after:g}"] if policy.recheck_after else []),
        *([f"ttl={policy.ttl:g}"] if policy.ttl is not None else []),
        *([f"maxsize={policy.maxsize}"] if policy.maxsize != 128 and not is_watcher else []),
    ]
    here = os.path.join(working_directory(), "")
    where = f"{site.file.removeprefix(here)}:{site.line}" if site.file else "-"
    sources = list(site.sources) or ["found while loading"]
    return [[site.name, where], [site.doc or "-"], sources, options or ["default"]]


def _row(cells: list[list[str]], columns: list[int]) -> str:
    wrapped = [
        [line + " " * (width - _width(line)) for text in cell for line in _wrap(text, width)]
        for cell, width in zip(cells, columns, strict=True)
    ]
    return "\n".join(
        _GAP.join(part or " " * width for part, width in zip(line, columns, strict=True)).rstrip()
        for line in zip_longest(*wrapped)
    )


def _wrap(text: str, width: int) -> list[str]:
    """Unlike textwrap, break after the dots and slashes of a name, and allow for wide letters."""
    lines = [""]
    for word in text.split(" "):
        space = " "
        for piece in _pieces(word, width):
            joined = lines[-1] + space + piece if lines[-1] else piece
            if _width(joined) <= width:
                lines[-1] = joined
            else:
                lines.append(piece)
            space = ""
    return lines


def _pieces(word: str, width: int) -> list[str]:
    if _width(word) <= width:
        return [word]
    parts = re.split(r"(?<=[./\\])", word)
    return [piece for part in parts for piece in ([part] if _width(part) <= width else part)]


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char)
        for char in text
    )


def _duration(ns: int) -> str:
    unit, size = ("s", 1e9) if ns >= 1e9 else ("ms", 1e6) if ns >= 1e6 else ("us", 1e3)
    return f"{ns / size:,.1f} {unit}"
