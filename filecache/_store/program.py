"""All the code behind one entry: that of its loaders, of what they import late, and its source."""

import sys
from collections.abc import Iterable
from typing import Any

from .._cache.site import Site
from . import loaders, modules
from .code import Code
from .errors import Outdated, Unfit
from .source import Source


class Program:
    def __init__(self, codes: list[Code]) -> None:
        """The outer loader's comes first. Each inner one's is the code that made its result."""
        self.codes = list(codes)
        self.parts: dict[str, str] = {}
        self.late: set[str] = set()  # The labels that late modules have added.
        for code in codes:
            for label, digest in code.parts.items():
                if self.parts.setdefault(label, digest) != digest:
                    raise Unfit(f"an inner result was made when {_plain(label)} was different")

    def write_down(self) -> dict[str, Any]:
        """After the load, when it has made its imports."""
        late = self.add_late_modules(None)
        loose: list[str] = []
        if any(code.computes_imports() for code in self.codes):
            loose = [name for name in sys.modules.copy() if not name.startswith("__")]
        return {"parts": self.parts, "late": late, **Source(self.codes, loose).write_down()}

    def check(self, saved: dict[str, Any]) -> bool:
        """Raise `Outdated` if it differs. Return False if a new save would make this quicker."""
        self.add_late_modules(saved["late"])
        compare(self.parts, saved["parts"], self.parts.keys() | saved["parts"].keys())
        return Source(self.codes, saved["loose"]).check(saved)

    def sites(self) -> list[Site]:
        self.add_late_modules(None)
        return [site for code in self.codes for site in code.sites]

    def add_late_modules(self, names: list[str] | None) -> list[str]:
        """Count the globals of those that a function imports: of all so far, or of those named."""
        for name in names or ():
            loaders.import_again(name)
        found: dict[str, modules.Space] = {}
        late = None
        while True:
            wanted = {name for code in self.codes for name in code.imports} - found.keys()
            new = {
                name: module.space
                for name in wanted
                if (names is None or name in names)
                and (module := modules.find(name))
                and module.space
                and module.kind(self.codes[0].own_package) == "own"
            }
            if not new:
                break
            found |= new
            self.codes.append(late := Code.of_modules(found.values(), self.codes))
        if late is not None:  # The load may have filled its memos already.
            read = {label: each for label, each in late.parts.items() if label not in late.written}
            self.late = late.parts.keys() - self.parts.keys()
            self.parts = read | self.parts
        return sorted(found)


def compare(now: dict[str, str], then: dict[str, str], labels: Iterable[str]) -> None:
    if different := [label for label in labels if now.get(label) != then.get(label)]:
        both = now.keys() & then.keys()  # One of those is the likelier cause.
        raise Outdated(_plain(min(different, key=lambda each: (each not in both, each))))


def _plain(label: str) -> str:
    return label.partition("#")[0]
