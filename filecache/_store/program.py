"""All that a stored result depends on beside its arguments and reads, and whether it holds."""

import functools
import json
import locale
import os
import re
import sys
import zlib
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable
from traceback import walk_stack
from types import CodeType
from typing import Any

from .._cache.site import Site
from . import earlier, loaders, modules, packages
from .code import Code
from .encoding import digest, module_name, token
from .errors import Unstorable
from .modules import Module
from .outline import EVERY
from .source import Selection, cuts_of
from .texts import text_of

Stack = tuple[tuple[str, CodeType, int], ...]  # Outermost first: module, code and instruction.

_FOR_NATIVE_CODE = ("LANG", "LC_", "TZ")
_STDIN = {"stdin", "fileinput", "/dev/stdin"}
_WORD = re.compile(r"[A-Za-z]\w*")
_REMEMBERED = 64

_verdicts: dict[Hashable, "tuple[str, bool, bool]"] = {}
_records: dict[Hashable, tuple[str, bytes]] = {}


def stack_here() -> Stack:
    frames = walk_stack(sys._getframe())  # A list of them would hold this one, and make a cycle.
    return tuple((str(f.f_globals.get("__name__")), f.f_code, f.f_lasti) for f, _ in frames)[::-1]


class Program:
    def __init__(self, codes: list[Code], is_isolated: bool = False) -> None:
        """The outer loader's comes first. Each inner one's is the code that made its result."""
        self.codes, self._is_isolated = list(codes), is_isolated
        self._own_package = codes[0].own_package
        self.parts: dict[str, str] = {}
        for code in codes:
            for label, found in code.parts.items():
                if self.parts.setdefault(label, found) != found:
                    raise Unstorable(f"an inner result was made when {_plain(label)} was different")

    def write_down(self, stack: Stack, modules_before: int) -> tuple[str, bytes]:
        """After the load. Return a digest and a record. Most entries of a loader have the same."""
        codes, late = tuple(self.codes), self.add_late_modules(None)
        key = self._key(codes), stack, modules_before
        if (known := _records.get(key)) is None:
            record = json.dumps(self._record(stack, modules_before) | {"late": late}).encode()
            known = _remember(_records, key, (digest(record), zlib.compress(record, 1)))
        return known

    def difference_from(self, name: str, record: bytes) -> tuple[str, bool]:
        """Name what differs, if anything, and tell whether an isolated loader would not mind."""
        key = self._key(tuple(self.codes)), name
        # The globals of modules that a function imports must be compared each time.
        if (known := _verdicts.get(key)) is None or known[2]:
            saved = json.loads(zlib.decompress(record))
            self.add_late_modules(saved["late"])
            known = _remember(_verdicts, key, (*self._difference(saved), bool(saved["late"])))
        return known[:2]

    def sites(self) -> list[Site]:
        self.add_late_modules(None)
        return [site for code in self.codes for site in code.sites]

    def add_late_modules(self, names: list[str] | None) -> list[str]:
        """Count the globals of those that a function imports: of all so far, or of those named."""
        for name in names or ():
            loaders.import_again(name)
        found: dict[str, modules.Space] = {}
        while new := {
            name: module.space
            for name in {name for code in self.codes for name in code.imports} - found.keys()
            if (names is None or name in names) and (module := modules.find(name))
            if module.space and module.kind(self._own_package) == "own"
        }:
            found |= new
            self.codes.append(late := Code.of_modules(found.values(), self.codes))
        if found:  # The load may have filled its memos already.
            self.parts = {k: v for k, v in late.parts.items() if k not in late.written} | self.parts
        return sorted(found)

    def _key(self, codes: tuple[Code, ...]) -> Hashable:
        environment = frozenset(getattr(os.environ, "_data", os.environ).items())
        state = (
            len(sys.modules),
            len(earlier.changes),
            *sys.argv,
            environment,
            self._is_isolated,
            os.getcwd(),
        )
        return (
            *(code.digest for code in codes),
            *state,
            *(self.parts.items() if len(self.codes) > len(codes) else ()),
        )

    def _record(self, stack: Stack, modules_before: int) -> dict[str, Any]:
        loaded = modules.loaded(self._own_package)
        own = self._needed(loaded.own, modules_before) if self._is_isolated else loaded.own
        texts = {each.name: text for each in own if (text := text_of(each))}
        outlines = {name: text.outline for name, text in texts.items() if text.outline}
        cuts = cuts_of(
            (name, outlines[name], code, instruction)
            for given, code, instruction in stack
            if (name := module_name(given)) in outlines and code.co_filename == texts[name].file
        )
        used = sorted({site.name.rpartition(".")[2] for code in self.codes for site in code.sites})
        selection = Selection(
            {n: 2 for code in self.codes for n in code.names | code.globals}, used
        )
        for name, outline in outlines.items():
            selection.add(name, outline, cuts.get(name, {}))
        selection.complete()
        # Only data or a computed name can have led to these, and so to any function in them.
        whole = [
            name
            for name in outlines
            if name.rpartition(".")[2] not in {*selection.named, "__main__"}
        ]
        selection.complete(whole)
        defined = {name for outline in outlines.values() for name in outline.units} | {EVERY}
        words = {word for text in selection.texts() for word in _WORD.findall(text[:200])}
        variables = sorted({token(_as_variable(word)) for word in words})
        mentions = {*+selection.named, *selection.texts(), *_command_line()}
        stdin = ("-" in _command_line() or bool(mentions & _STDIN)) and not _is_a_kernel()
        settings = self._settings(variables, loaded.libraries, stdin)
        has_files = not self._is_isolated or any(code.opaque for code in self.codes)
        if has_files and len(earlier.changes) >= earlier.MAX_FILES:
            raise Unstorable("the program has read too many files to compare, unless isolated=True")
        texts_of_files = selection.file_names(_command_line()) if has_files else ()
        names = sorted({part for each in texts_of_files for part in earlier.tokens_in(each)})
        others = (found for name, found in earlier.of_loaders.copy().items() if name not in used)
        read, mask = ChainMap(earlier.files.copy(), *others) if has_files else {}, earlier.masking()
        return {
            "parts": self.parts,
            "isolated": self._is_isolated,
            "modules": {
                name: (
                    text.digest,
                    name in outlines and selection.digest_of(name)[:16],
                    cuts.get(name, {}),
                )
                for name, text in texts.items()
            },
            "named": {
                name: min(selection.named[name], 2) for name in sorted(defined & {*selection.named})
            },
            "loaders": used,
            "whole": whole,
            "present": sorted(
                {
                    *loaded.libraries,
                    *(name for each in loaded.own for name in (each.name, each.top)),
                }
            ),
            "absent": sorted(
                name
                for code in self.codes
                for name in code.imports
                if "." not in name and not modules.find(name)
            ),
            "packages": {
                packages.name_of(each): packages.digest_of(each) for each in loaded.distributions
            },
            "variables": variables,
            "stdin": stdin,
            "names": names,
            "settings": settings | _named(names, texts, mask),
            "libraries": sorted(loaded.libraries),
            "order": [name for name in [*sys.modules][:modules_before] if name in texts],
            "files": {path: mask(path, version) for path, version in read.items()},
            # What a memo spared the program this time, it must read when these loaders are hits.
            "read by loaders": sorted(
                {path for name in used * has_files for path in earlier.of_loaders.get(name, ())}
            ),
        }

    def _needed(self, own: list[Module], modules_before: int) -> list[Module]:
        """For an isolated loader: those that the load imported, or whose source must speak."""
        if any(code.computes_imports() for code in self.codes):
            return own
        names = set([*sys.modules][modules_before:]).union(*(code.opaque for code in self.codes))
        return [each for each in own if each.name in names]

    def _settings(self, tokens: list[str], libraries: Iterable[str], stdin: bool) -> dict[str, str]:
        """What the process was given. Native code reads variables that no source shows."""
        starts = (
            ()
            if self._is_isolated
            else (*_FOR_NATIVE_CODE, *(f"{each.upper()}_" for each in libraries))
        )
        named = set(tokens)
        found = {
            f"variable {name}": value
            for name, value in os.environ.items()
            if name.startswith(starts) or not named.isdisjoint(_tokens_of(name))
        }
        found["the encoding"] = "utf-8" if sys.flags.utf8_mode else locale.getencoding().lower()
        if not self._is_isolated:
            found["the command line"] = repr(_command_line())
            found["standard input"] = earlier.standard_input() if stdin else ""
        return {label: digest(value)[:16] for label, value in found.items()}

    def _difference(self, saved: dict[str, Any]) -> tuple[str, bool]:
        if label := difference(self.parts, saved["parts"]):
            return label, False
        installed = {
            name: path
            for root in sys.path[::-1]
            for name, path in packages.folders_in(root).items()
        }
        for name, then in saved["packages"].items():
            if name not in installed or packages.digest_of(installed[name]) != then:
                return f"package {name}", False
        if found := next(filter(modules.find, saved["absent"]), None):
            return f"module {found}", False
        if saved["isolated"] and not self._is_isolated:
            return "isolated=", False
        self._is_isolated, is_outside = saved["isolated"], not saved["isolated"]
        is_edited, mask = False, earlier.masking()
        for name, (text_digest, steps_digest, cuts) in saved["modules"].items():
            text = (module := modules.find(name)) and text_of(module)
            if text and text.digest != text_digest and text.outline:
                selection = Selection(saved["named"], saved["loaders"])
                selection.add(name, text.outline, cuts)
                selection.complete(saved["whole"], recounts=False)
                if is_edited := selection.digest_of(name)[:16] == steps_digest:
                    continue
            if not text or text.digest != text_digest:
                return f"module {name}", is_outside
        # In ``from app import setup``, only a run can tell a module from a name that is unused.
        if (
            is_edited
            and [name for name in [*sys.modules] if name in saved["order"]] != saved["order"]
        ):
            return "the modules that are imported", is_outside
        now = self._settings(saved["variables"], saved["libraries"], saved["stdin"])
        if label := difference(
            now | _named(saved["names"], saved["modules"], mask), saved["settings"]
        ):
            return label, is_outside
        if is_outside:
            loaded = modules.loaded(self._own_package, with_distributions=False)
            new = {*loaded.libraries, *(each.name for each in loaded.own)}.difference(
                saved["present"]
            )
            if new:
                return f"module {min(new)}, which is now imported", True
            if new := set(earlier.files).difference(saved["files"], saved["read by loaders"]):
                return f"file {min(new)}, which the program now reads", True
        for path, version in saved["files"].items():
            if mask(path, earlier.files.get(path) or earlier.version_of(path)) != version:
                return f"file {path}, which the program read earlier", is_outside
        return "", False


def difference(now: dict[str, str], then: dict[str, str]) -> str:
    """Name a part that differs."""
    different = [each for each in now.keys() | then.keys() if now.get(each) != then.get(each)]
    both = now.keys() & then.keys()  # One of those is the likelier cause.
    return _plain(min(different, key=lambda each: (each not in both, each), default=""))


def _command_line() -> list[str]:
    given = sys.orig_argv if sys.argv[:1] == ["-c"] else sys.argv
    return [] if _is_a_kernel() else given[1:]


def _is_a_kernel() -> bool:
    """A notebook's kernel has a new command line and pipe each time, and neither is the user's."""
    return bool((app := sys.modules.get("ipykernel.kernelapp")) and app.IPKernelApp.initialized())


def _named(
    tokens: list[str], own: Iterable[str], mask: Callable[[str, str], str]
) -> dict[str, str]:
    homes = (os.path.dirname(each.file) for each in map(modules.find, own) if each)
    found = earlier.named({*tokens}, ["", *homes, os.path.expanduser("~")])
    versions = (
        (name, plain := earlier.version_of(path), mask(path, plain)) for name, path in found
    )
    # The name of a secret file may be a token.
    return {
        f"file {name if kept == plain else '***'}#{kept}": kept for name, plain, kept in versions
    }


def _as_variable(word: str) -> str:
    """A prefix counts in any case. So does a whole name on Windows, which keeps it in capitals."""
    return word.upper() if word[-1] == "_" or os.name == "nt" else word


@functools.cache
def _tokens_of(variable: str) -> set[str]:
    """Code may name it whole, or only a prefix such as ``APP_``."""
    prefixes = (variable[: found.end()].upper() for found in re.finditer("_", variable))
    return set(map(token, [variable, *prefixes]))


def _plain(label: str) -> str:
    return label.partition("#")[0]


def _remember(memo: dict[Hashable, Any], key: Hashable, value: Any) -> Any:
    if len(memo) >= _REMEMBERED:
        memo.clear()
    memo[key] = value
    return value
