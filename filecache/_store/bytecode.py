"""What one function's bytecode is, and what it reaches for."""

import dis
import functools
import re
from collections.abc import Iterator
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import NamedTuple

from .encoding import Encoder, digest

ANY = "*"  # Stands for a name that is computed.

_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"}
_STORES = {"STORE_SUBSCR", "STORE_ATTR", "DELETE_SUBSCR", "STORE_GLOBAL"}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", *_ATTRIBUTES)
_FILLERS = ("EXTENDED_ARG", "PUSH_NULL", "PRECALL")
_REFLECTION = {"vars", "dir", "getmembers", "__dict__", "attrgetter", "methodcaller"}
# Functions that look up their caller's globals by a name in a text, as pandas and DuckDB do.
_NAMES_IN_TEXT = dict.fromkeys(("query", "eval"), re.compile(r"@(\w+)")) | {
    "sql": re.compile(r"(?i)\b(?:from|join)\s+(\w+)")
}


class Use(NamedTuple):
    names: list[str]  # A global, and the attributes taken from it.
    is_target: bool

    @property
    def is_written(self) -> bool:
        return self.is_target or not _MUTATORS.isdisjoint(self.names[1:])


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class Facts:
    """Of one code object and those nested in it. Comments, lines and file names do not count."""

    def __init__(self, code: CodeType) -> None:
        steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
        self.uses = list(_uses_in(steps))
        self.imports = [
            Import(step.argval, steps[at - 2].argval, steps[at - 1].argval or ())
            for at, step in enumerate(steps)
            if step.opname == "IMPORT_NAME"
        ]
        self.names = set(code.co_names)
        self.strings = set(_strings_in(code.co_consts))
        self.looked_up: set[str] = set()  # In ``globals()``, or by a library.
        self.reflects = not _REFLECTION.isdisjoint(code.co_names)  # It computes attributes' names.
        for function in _NAMES_IN_TEXT.keys() & self.names:
            self.looked_up.update(_NAMES_IN_TEXT[function].findall(" ".join(self.strings)))
        for at, step in enumerate(steps):
            if step.opname in _LOADS:
                self._note_lookup(steps, at)

        constants = []
        has_docstring = code.co_flags & CO_OPTIMIZED and not any(
            step.opname == "LOAD_CONST" and step.arg == 0 for step in steps
        )
        for constant in code.co_consts[bool(has_docstring) :]:
            if isinstance(constant, CodeType):
                self._add(inner := facts_of(constant))
                constant = inner.digest
            constants.append(repr(constant) if type(constant) is slice else constant)
        counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
        body = (code.co_code, code.co_exceptiontable, code.co_names, Encoder().encode(constants))
        self.digest: str = digest(((*counts, code.co_varnames), body))

    def _note_lookup(self, steps: list[dis.Instruction], at: int) -> None:
        if (name := steps[at].argval) == "getattr":
            self.reflects |= _text_of(_operand(steps, at, at + 2)) == ANY
        elif name in ("globals", "eval", "exec") and steps[at].opname == "LOAD_GLOBAL":
            self.looked_up.add(_text_of(_operand(steps, at, at + 2)) if name == "globals" else ANY)

    def _add(self, inner: "Facts") -> None:
        self.uses += inner.uses
        self.imports += inner.imports
        self.names |= inner.names
        self.strings |= inner.strings
        self.looked_up |= inner.looked_up
        self.reflects |= inner.reflects


facts_of = functools.lru_cache(4096)(Facts)


def _uses_in(steps: list[dis.Instruction]) -> Iterator[Use]:
    # The target in ``table[key] += 1`` starts where its first name does.
    targets = {_start_of(step) for step in steps if step.opname in _STORES} - {None}
    use = None
    for step in steps:
        if use and step.opname in _ATTRIBUTES:
            use.names.append(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
            is_target = step.opname == "STORE_GLOBAL" or _start_of(step) in targets
            yield (use := Use([step.argval], is_target))
        else:
            use = None


def _operand(steps: list[dis.Instruction], start: int, at: int) -> dis.Instruction | None:
    """The step that alone gives the next argument of the call or lookup that begins at *start*."""
    while at < len(steps) and steps[at].opname in _ATTRIBUTES:
        at += 1
    if at >= len(steps) or not (here := _start_of(steps[at])):
        return None
    # The first step to take in that place in the text tells "A" from "A" + name.
    starts = filter(None, map(_start_of, steps[at + 1 :]))
    taker = next((each for each in starts if each <= here), here)
    return steps[at] if taker <= (_start_of(steps[start]) or (0, 0)) else None


def _text_of(step: dis.Instruction | None) -> str:
    is_text = step and step.opname == "LOAD_CONST" and type(step.argval) is str
    return step.argval if step and is_text else ANY


def _strings_in(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if type(constant) is str:
            yield constant
        elif type(constant) is tuple or type(constant) is frozenset:
            yield from _strings_in(constant)


def _start_of(step: dis.Instruction) -> tuple[int, int] | None:
    at = step.positions
    return None if at is None or at.col_offset is None else (at.lineno or 0, at.col_offset)
