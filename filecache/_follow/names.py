"""What a function's code names, and what it does with each name."""

import dataclasses
import dis
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_MUTATORS = frozenset(("append", "appendleft", "extend", "insert", "add", "update", "clear"))
_READING_MUTATORS = frozenset(("pop", "popleft", "popitem", "setdefault", "remove", "discard"))
_WHOLESALE = frozenset(("vars", "__dict__", "asdict", "astuple", "model_dump", "attrgetter"))
_FILLERS = ("EXTENDED_ARG", "COPY", "SWAP", "PUSH_NULL", "PRECALL", "KW_NAMES", "NOP", "RESUME")
_KINDS = {
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME"), "global"),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), "attribute"),
    **dict.fromkeys(("LOAD_CONST", "LOAD_SMALL_INT"), "constant"),
    **dict.fromkeys(("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"), "store"),
    **dict.fromkeys(("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"), "store item"),
    "LOAD_DEREF": "cell",
    "BINARY_SUBSCR": "item",
    "BINARY_OP": "operator",
    "CALL": "call",
}
_LOADS = ("global", "cell", "attribute", "key")


class DictKey(NamedTuple):
    """A constant key of a dict, which we treat as a name."""

    value: Hashable


@dataclasses.dataclass
class Names:
    """A name is that of a global, a closure's variable or an attribute, or it is a `DictKey`."""

    globals: set[str] = dataclasses.field(default_factory=set)
    attributes: set[str] = dataclasses.field(default_factory=set)
    optional: set[str] = dataclasses.field(default_factory=set)  # As given to `getattr`.
    read: set[Hashable] = dataclasses.field(default_factory=set)
    whole: set[Hashable] = dataclasses.field(default_factory=set)  # Used but by a constant key.
    steps: set[tuple[Hashable, Hashable]] = dataclasses.field(default_factory=set)  # As in a.b.
    assigned: set[Hashable] = dataclasses.field(default_factory=set)
    needed: set[Hashable] = dataclasses.field(default_factory=set)  # Read before it is assigned.
    overwritten: set[Hashable] = dataclasses.field(default_factory=set)  # Not read before that.
    refilled: set[Hashable] = dataclasses.field(default_factory=set)  # Cleared or updated.
    bare: set[Hashable] = dataclasses.field(default_factory=set)  # Passed on, or asked for a key.
    # Counted up or added to: the code's own working state.
    worked_on: set[Hashable] = dataclasses.field(default_factory=set)
    imports: set[tuple[str, int]] = dataclasses.field(default_factory=set)
    texts: set[str] = dataclasses.field(default_factory=set)

    def add(self, other: "Names") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


EVERY = "*"  # Among `attributes`: it computes their names. Among `worked_on`: it changes an alias.


class _Step(NamedTuple):
    kind: str
    name: Hashable
    start: tuple[int | None, int | None]  # All the steps of ``a.b[c].d()`` start at one place.


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    names, steps = Names(), list(_steps_of(code))
    chains: dict[object, list[_Step]] = defaultdict(list)
    for index, step in enumerate(steps):
        chains[step.start if step.start[1] is not None else index].append(step)
        if step.kind == "constant" and type(step.name) is str:
            names.texts.add(step.name)
        elif step.kind == "MATCH_CLASS":
            names.optional.update(map(str, _locals_in(steps[index - 1])))
        elif step.kind == "IMPORT_NAME":
            names.imports.add((str(step.name), int(str(steps[index - 2].name))))
        elif step.kind == "global" and step.name in ("getattr", "hasattr"):
            names.optional.add(_constant_argument(steps[index + 2 : index + 10]))
        elif step.kind == "store" and code.co_name not in ("__init__", "__post_init__"):
            names.assigned.add(step.name)
            loads = [s for s in steps[:index] if s.name == step.name and s.kind in _LOADS]
            names.overwritten.update(() if loads else [step.name])
            is_computed = loads and steps[index - 1].kind == "operator"
            if is_computed and loads[-1].start[0] == step.start[0]:  # As in ``n = n + 1``.
                names.worked_on.add(step.name)
        if step.kind in _LOADS and step.name not in names.assigned:
            names.needed.add(step.name)
    aliases = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    aliases.update(str(b.name) for a, b in pairwise(steps) if _is_aliasing(a, b))
    # Of a function that is given to `depends_on_value`, only the answer counts.
    asked = {
        b.start for a, b in pairwise(steps) if a.name == "depends_on_value" and b.kind in _LOADS
    }
    for start, chain in chains.items():
        if start not in asked:
            _read_chain(chain, names, aliases)
    names.attributes |= names.optional | (
        {EVERY} if _WHOLESALE.intersection(code.co_names) else set()
    )
    names.read |= names.optional
    names.whole |= names.optional
    names.needed |= names.optional
    for inner in code.co_consts:
        if type(inner) is CodeType:
            names.add(names_in(inner))
    return names


def _read_chain(chain: list[_Step], names: Names, aliases: set[str]) -> None:
    loads = [step for step in chain if step.kind in _LOADS]
    names.globals.update(str(step.name) for step in loads if step.kind == "global")
    names.attributes.update(str(step.name) for step in loads if step.kind == "attribute")
    unread = None
    for index, step in enumerate(chain):
        is_method = step.kind == "attribute" and step.name in _MUTATORS | _READING_MUTATORS
        if is_method or step.kind == "store item":
            before = [each for each in chain[:index] if each.kind in _LOADS]
            names.worked_on.update(each.name for each in before)
            names.refilled.update(e.name for e in before[-1:] if step.name in ("clear", "update"))
            if not before and not aliases.isdisjoint(_locals_in(chain[0])):
                names.worked_on.add(EVERY)
            unread = before[-1] if before and step.name not in _READING_MUTATORS else unread
        elif step.kind == "store" and loads and loads[-1].name == step.name:  # As in ``n += 1``.
            unread = loads[-1]
    for step, after in zip(chain, [*chain[1:], None], strict=True):
        if step.kind in _LOADS and step is not unread:
            names.read.add(step.name)
            if after and after.kind in ("key", "attribute"):
                names.steps.add((step.name, after.name))
            if not (after and after.kind == "attribute"):
                names.bare.add(step.name)
            if not (after and after.kind == "key"):
                names.whole.add(step.name)


def _steps_of(code: CodeType) -> Iterator[_Step]:
    """Yield its instructions, with ``[constant]`` and ``.get(constant)`` as one step each."""
    steps = [
        _Step(
            "item" if each.argrepr == "[]" else _KINDS.get(each.opname, each.opname),
            each.argval if isinstance(each.argval, str | int | tuple) else None,
            (each.positions.lineno, each.positions.col_offset) if each.positions else (None, None),
        )
        for each in dis.get_instructions(code)
        if each.opname not in _FILLERS
    ]
    for index, step in enumerate(steps):
        if step.kind == "item" and type(key := _constant(steps[index - 1])) is str:
            yield _Step("key", DictKey(key), step.start)
        elif (
            step[:2] == ("attribute", "get")
            and _constant_argument(steps[index + 1 : index + 4], 1) != EVERY
        ):
            yield _Step("key", DictKey(steps[index + 1].name), step.start)
            yield step._replace(start=(step.start[0], None))  # It may be no dict.
        else:
            yield step


def _constant(step: _Step) -> object:
    return step.name if step.kind == "constant" else None


def _constant_argument(steps: list[_Step], most: int = 6) -> str:
    """Return the text that the first steps load, if only a simple default follows it."""
    for index, step in enumerate(steps[:most]):
        if type(text := _constant(step)) is str:
            rest = [each.kind for each in steps[index + 1 : index + 3]]
            is_simple = rest[:1] == ["call"] or (
                rest[1:] == ["call"] and rest[0] in ("constant", "global")
            )
            return text if is_simple else EVERY
        if step.kind != "attribute":
            break
    return EVERY


def _is_aliasing(load: _Step, store: _Step) -> bool:
    return load.kind in _LOADS and store.kind.startswith("STORE_FAST")


def _locals_in(step: _Step) -> tuple[object, ...]:
    return step.name if type(step.name) is tuple else (step.name,)
