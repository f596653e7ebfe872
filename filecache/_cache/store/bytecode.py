"""What one function's bytecode is, and which globals it uses."""

import dis
import functools
from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

from .spelling import Speller, digest

_MUTATORS = {"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"}
_STORES = {"STORE_SUBSCR", "STORE_ATTR", "DELETE_SUBSCR"}


class Use(NamedTuple):
    names: list[str]  # A global, and the attributes taken from it.
    is_target: bool

    @property
    def is_written(self) -> bool:
        return self.is_target or not _MUTATORS.isdisjoint(self.names[1:])


@functools.lru_cache(4096)
def read(code: CodeType) -> tuple[str, list[Use]]:
    """Return the digest of *code* and of what is nested in it, and the globals that they use."""
    uses = list(_uses_in(code))
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constant, inner_uses = read(constant)
            uses += inner_uses
        constants.append(repr(constant) if type(constant) is slice else constant)
    shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_varnames)
    body = (code.co_code, code.co_exceptiontable, code.co_names, Speller().spell(constants))
    return digest((shape, body)), uses


def _uses_in(code: CodeType) -> Iterable[Use]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    # The target in ``table[key] += 1`` starts where its first name does.
    targets = {_start_of(step) for step in steps if step.opname in _STORES}
    uses: list[Use] = []
    is_chained = False
    for step in steps:
        if is_chained and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            uses[-1].names.append(step.argval)
        elif is_chained := step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
            is_target = step.opname == "STORE_GLOBAL" or _start_of(step) in targets - {None}
            uses.append(Use([step.argval], is_target))
    return uses


def _start_of(step: dis.Instruction) -> tuple[object, int] | None:
    at = step.positions
    return None if at is None or at.col_offset is None else (at.lineno, at.col_offset)
