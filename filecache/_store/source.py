"""The program so far: which of its source has run, or may have, by the time of a call.

Comments are no steps. A function counts once a counted step mentions it, but another loader does
not. In each frame of the stack, the steps that follow the call are cut off.
"""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from types import CodeType

from .encoding import digest
from .outline import EVERY, Outline, Step, has_effect

READS = re.compile(r"open|read|load|parse|connect|from_file|config|list_dir|depends_on", re.I)
_LOOKS = re.compile(rf"(?!parse_\w*args)(.*({READS.pattern}|exists|is_?file|run_path))", re.I)
READS_ARGUMENTS = {"argv", "orig_argv", "parse_args", "parse_known_args", "get_current_context"}

Cuts = dict[str, int]  # How many steps count: of the module under "", and of its functions.


class Selection:
    """The steps that count. *named* has the mentions from elsewhere, and *loaders* those in use."""

    def __init__(self, named: dict[str, int], loaders: Collection[str]) -> None:
        self.named, self._given, self._loaders = Counter(named), named, loaders
        self.steps: dict[str, dict[tuple[str, int], list[Step]]] = {}  # By module and function.
        self._modules: dict[str, tuple[Outline, Cuts]] = {}
        self._weights: dict[Step, int] = {}

    def add(self, module: str, outline: Outline, cuts: Cuts) -> None:
        self._modules[module], self.steps[module] = (outline, cuts), {}
        self._count(module, ("", 0), outline.steps[: cuts.get("")], 1)

    def complete(self, whole: Collection[str] = (), recounts: bool = True) -> None:
        """In *whole* modules, every function counts. Given counts stay, unless it *recounts*."""
        given = {} if recounts else self._given
        size = -1
        while size != (size := sum(self._weights.values())):
            for module, (outline, cuts) in self._modules.items():
                everything = 2 * (module in whole or EVERY in self.named)
                for name, units in outline.units.items():
                    times = min(max(given.get(name, self.named[name]), everything), 2)
                    for number, unit in enumerate(units):
                        if not (times or (unit.is_loader and name in (*cuts, *self._loaders))):
                            continue
                        steps = unit.steps
                        if unit.is_loader and name not in self._loaders:
                            steps = steps[1 : cuts.get(name, 0)]
                        elif times == 1 and not unit.is_loader:  # Or it has run to its end before.
                            steps = steps[: cuts.get(name)]
                        self._count(module, (name, number), steps, times or 1)

    def digest_of(self, module: str) -> str:
        counted = sorted(self.steps[module].items())
        return digest([(key, [step.digest for step in steps]) for key, steps in counted if steps])

    def texts(self) -> set[str]:
        return {text for step in self._weights for text in step.texts}

    def file_names(self, arguments: list[str]) -> set[str]:
        """The texts of the statements that may look at a file, and of those that feed them."""
        lines: dict[tuple[str, int], list[Step]] = {}
        for module, units in self.steps.items():
            for (name, _), steps in units.items():
                for step in () if name in self._loaders else steps:
                    lines.setdefault((module, getattr(step.node, "end_lineno", 0)), []).append(step)
        names = {name for steps in lines.values() for step in steps for name in step.mentions}
        wanted, found = set(filter(_LOOKS.match, names.difference(self._loaders))), set[str]()
        while new := [n for n, steps in lines.items() if any(_uses(s, wanted) for s in steps)]:
            for step in (step for number in new for step in lines.pop(number)):
                found.update(
                    step.texts, arguments * (not READS_ARGUMENTS.isdisjoint(step.mentions))
                )
                wanted.update(f"={name}" for name in step.mentions)
        return found

    def _count(self, module: str, key: tuple[str, int], steps: list[Step], times: int) -> None:
        self.steps[module][key] = steps
        for step in steps:
            if (more := times - self._weights.get(step, 0)) > 0:
                self._weights[step] = times
                self.named.update({name: more * count for name, count in step.mentions.items()})


def _uses(step: Step, wanted: set[str]) -> bool:
    return not wanted.isdisjoint((*step.mentions, *(f"={name}" for name in step.binds)))


def cuts_of(frames: Iterable[tuple[str, Outline, CodeType, int]]) -> dict[str, Cuts]:
    """For each module. The frames come outermost first, each with its latest instruction."""
    cuts: dict[str, Cuts] = {}
    for module, outline, code, instruction in frames:
        name = "" if code.co_name == "<module>" else code.co_qualname
        units = [(unit.steps, unit.is_loader) for unit in outline.units.get(name, ())]
        units = units if name else [(outline.steps, False)]
        for steps, is_loader in units if len(units) == 1 else ():
            span = _span_of(code, instruction)
            in_body = islice(enumerate(steps), bool(name), None)  # A header spans its function.
            found = [n for n, step in in_body if span and step.covers(*span)]
            if not found:
                continue
            if is_loader:  # A later stage counts only as far as it may have set something up.
                found = [0, *(n for n in range(found[0]) if has_effect(steps[n]))][-1:]
            known = cuts.setdefault(module, {})
            known[name] = max(known.get(name, 0), found[0] + 1)
    return cuts


@functools.lru_cache(1024)
def _span_of(code: CodeType, instruction: int) -> tuple[tuple[int, int], tuple[int, int]] | None:
    line, last, column, end = next(islice(code.co_positions(), instruction // 2, None))
    if line is None or last is None or column is None or end is None:
        return None
    return (line, column), (last, end)
