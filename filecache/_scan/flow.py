"""Following the fields of ``stat`` through a function, by running it on traces instead of values.

Every branch is taken, and a name keeps all that it was ever given. Calls are in `calls`.
"""

import ast
from collections.abc import Iterable
from typing import Protocol

from . import names
from .facts import Comparison, Facts, Key, Position, Store
from .index import Definition, Function, Statement, last_name, statements
from .traces import (
    NOTHING,
    Kept,
    Other,
    Read,
    Step,
    Value,
    flat,
    has,
    inside,
    merge,
    names_in,
    part_of,
    reads_in,
    value_of,
)

_LOOPS = (ast.While, ast.For, ast.AsyncFor)


class Caller(Protocol):
    facts: Facts

    def call(self, frame: "Frame", node: ast.Call) -> Value: ...

    def refer(self, frame: "Frame", node: ast.Name | ast.Attribute) -> Value: ...


class Frame:
    """One run of one definition."""

    def __init__(
        self,
        calls: Caller,
        scope: Definition,
        variables: dict[str, Value],
        outer: "Frame | None" = None,
        is_assumed: bool = False,
    ) -> None:
        self.calls = calls
        self.scope = scope
        self.variables = variables
        self.outer = outer  # Of the enclosing function, for a closure.
        self.is_assumed = is_assumed
        self.result = NOTHING
        self._given = reads_in(merge(variables.values()))
        self._shared: set[str] = set()  # Declared global or nonlocal.
        self._polling_lines: range = range(0)
        self._outlives_outer = is_assumed

    def run(self) -> Value:
        for statement in self.scope.statements:
            if isinstance(statement, _LOOPS) and self._begins_polling(statement):
                # An extra turn, so that the next sees what this one leaves behind.
                self._polling_lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
                for repeated in statements([statement]):
                    self._execute(repeated)
            self._execute(statement)
        return self.result

    def evaluate(self, node: ast.AST | None) -> Value:
        match node:
            case None | ast.Constant():
                return NOTHING
            case ast.Name(id=name):
                return self._look_up(name) | self.calls.refer(self, node)
            case ast.Call():
                return self.calls.call(self, node)
            case ast.Attribute(value=owner, attr=name):
                if name in names.FIELDS:
                    return self.field_of(self.evaluate(owner), node, names.FIELDS[name])
                return part_of(self.evaluate(owner), name) | self.calls.refer(self, node)
            case ast.Subscript():
                return self._item(node)
            case ast.Compare():
                self._compare(node)
                return NOTHING
            case ast.BinOp():
                return self._combine(node)
            case ast.IfExp():
                self.evaluate(node.test)
                return self.evaluate(node.body) | self.evaluate(node.orelse)
            case ast.Tuple(elts=items) if not any(isinstance(i, ast.Starred) for i in items):
                return merge([inside(self.evaluate(item), i) for i, item in enumerate(items)])
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                return inside(merge([self.evaluate(item) for item in items]), None)
            case ast.Starred():
                return part_of(self.evaluate(node.value), None)
            case ast.Dict():
                pairs = zip(node.keys, map(self.evaluate, node.values), strict=True)
                return merge([inside(value, step_of(k)) if k else value for k, value in pairs])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehend(node)
            case ast.Lambda():  # It stands for its result.
                frame = Frame(self.calls, self.scope, unknown_arguments(node.args), self, True)
                frame._outlives_outer = isinstance(node.body, ast.Compare | ast.BoolOp)
                return frame.evaluate(node.body)
            case ast.NamedExpr():
                self.assign(node.target, value := self.evaluate(node.value))
                return value
            case ast.Yield():
                self.result |= inside(self.evaluate(node.value), None)
                return NOTHING
            case ast.YieldFrom():
                self.result |= self.evaluate(node.value)
                return NOTHING
        parts = merge([self.evaluate(child) for child in ast.iter_child_nodes(node)])
        return flat(parts) if isinstance(node, ast.JoinedStr) else parts

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for position, item in enumerate(target.elts):
                self.assign(item, part_of(value, position))
            return
        if names.KEY.search(last_name(target)):
            self.note_key(target, value, is_looked_up=False)
        if isinstance(target, ast.Name):
            if target.id in self._shared or not isinstance(self.scope.node, Function):
                self.note_store([target.id], value)
            if target.id not in self._shared:
                self.variables[target.id] = merge([self.variables.get(target.id, NOTHING), value])
        elif isinstance(target, ast.Attribute):
            self.put(target.value, inside(value, target.attr))
        elif isinstance(target, ast.Subscript):
            self.put(target.value, inside(value, step_of(target.slice)))

    def put(self, container: ast.expr, contents: Value) -> None:
        held = self.evaluate(container)
        if kept := names_in(frozenset(trace for trace in held if not trace.path)):
            self.note_store(kept, contents)
        elif has(held, Other.ARGUMENT) or has(held, Other.UNKNOWN):
            self.note_store([last_name(container)], contents)
        if isinstance(container, ast.Name) and container.id in self.variables and not kept:
            self.variables[container.id] = merge([held, contents])
        elif isinstance(container, ast.Subscript) and not kept:
            self.put(container.value, inside(contents, step_of(container.slice)))

    def field_of(self, stat: Value, node: ast.expr, field: str) -> Value:
        kept = set() if reads_in(stat) or has(stat, Other.ARGUMENT) else names_in(stat)
        read = Read(self.scope, node.lineno, node.col_offset, field, is_fresh=not kept)
        return value_of(read, *map(Kept, kept))

    def look_in(self, container: Value, key: Value, node: ast.expr) -> None:
        if any(not path and isinstance(origin, Kept) for origin, path in container):
            self.note_key(node, key, is_looked_up=True)

    def note_key(self, node: ast.expr, value: Value, is_looked_up: bool) -> None:
        if reads_in(value):
            self.calls.facts.keys.add(Key(Position(self.scope, node.lineno), value, is_looked_up))

    def note_store(self, places: Iterable[str], value: Value, is_certain: bool = True) -> None:
        for origin, path in value:
            if isinstance(origin, Read):
                for name in {*places, *path} - {"self", "cls"}:
                    if isinstance(name, str):
                        self.calls.facts.stores.add(Store(origin, name, self.scope, is_certain))

    def _execute(self, statement: Statement) -> None:
        match statement:
            case ast.Assign():
                value = self.evaluate(statement.value)
                for target in statement.targets:
                    self.assign(target, value)
            case ast.AnnAssign() | ast.AugAssign():
                self.assign(statement.target, self.evaluate(statement.value))
            case ast.For() | ast.AsyncFor():
                self.assign(statement.target, part_of(self.evaluate(statement.iter), None))
            case ast.With() | ast.AsyncWith():
                for item in statement.items:
                    value = self.evaluate(item.context_expr)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value)
            case ast.Return():
                self.result |= (value := self.evaluate(statement.value))
                if statement.value and names.KEY.search(self.scope.name):
                    self.note_key(statement.value, value, is_looked_up=False)
            case ast.Global() | ast.Nonlocal():
                self._shared.update(statement.names)
            case ast.Expr(value=part) | ast.If(test=part) | ast.While(test=part):
                self.evaluate(part)

    def _begins_polling(self, loop: ast.While | ast.For | ast.AsyncFor) -> bool:
        if loop.lineno in self._polling_lines:
            return False
        if isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant):
            return True
        lines = self.scope.module.lines[loop.lineno - 1 : loop.end_lineno]
        return names.WAIT.search("".join(lines)) is not None

    def _look_up(self, name: str) -> Value:
        if name == "now" and not reads_in(self.variables.get(name, NOTHING)):
            return value_of(Other.CLOCK)  # Often an argument, so that tests can set it.
        if name in self.variables:
            return self.variables[name]
        if self.outer is None or name in self._shared:
            return value_of(Kept(name))
        value = self.outer._look_up(name)
        if self._outlives_outer and not is_clock(value):
            self.note_store([name], value)
            return value_of(Kept(name))
        return value

    def _item(self, node: ast.Subscript) -> Value:
        container, step = self.evaluate(node.value), step_of(node.slice)
        is_stat = any(read.field == "stat" for read in reads_in(container))
        field = names.FIELDS.get(last_name(node.slice))
        if is_stat and isinstance(step, int) and any(not trace.path for trace in container):
            field = names.FIELDS_BY_INDEX.get(step)
        if field:
            return self.field_of(container, node, field)
        if isinstance(node.slice, ast.Slice):
            return container
        self.look_in(container, self.evaluate(node.slice), node)
        return part_of(container, step)

    def _comprehend(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> Value:
        before = self.variables.copy()
        for loop in node.generators:
            for name in ast.walk(loop.target):
                self.variables.pop(last_name(name), None)
            self.assign(loop.target, part_of(self.evaluate(loop.iter), None))
            for condition in loop.ifs:
                self.evaluate(condition)
        item = self.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)
        self.variables.update(before)
        return inside(item, None)

    def _combine(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if isinstance(node.op, ast.Sub | ast.Add) and any(map(is_clock, (left, right))):
            return value_of(Other.CLOCK)
        if isinstance(node.op, ast.Sub) and left and right and reads_in(left | right):
            self._note_comparison(node.left, left, node.right, right, is_equality=False)
            return NOTHING
        return flat(left | right) if isinstance(node.op, ast.Mod) else left | right

    def _compare(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        values = [self.evaluate(side) for side in sides]
        for i, operator in enumerate(node.ops):
            if isinstance(operator, ast.In | ast.NotIn):
                self.look_in(values[i + 1], values[i], node)
            elif not isinstance(operator, ast.Is | ast.IsNot):
                is_equality = isinstance(operator, ast.Eq | ast.NotEq)
                self._note_comparison(sides[i], values[i], sides[i + 1], values[i + 1], is_equality)

    def _note_comparison(
        self, first: ast.expr, left: Value, second: ast.expr, right: Value, is_equality: bool
    ) -> None:
        facts, text_of = self.calls.facts, self.scope.module.text_of
        if not (left and right):
            return
        if not reads_in(left | right):
            if is_equality and has(left | right, Other.CONTENT):
                facts.content_checks.add(self.scope)
            return
        place, texts = Position(self.scope, first.lineno), (text_of(first), text_of(second))
        # What the caller passed in is not read again on each turn.
        is_polled = (
            first.lineno in self._polling_lines and not reads_in(left | right) <= self._given
        )
        facts.comparisons.add(
            Comparison(place, left, right, texts, is_equality, is_polled, self.is_assumed)
        )


def is_clock(value: Value) -> bool:
    return has(value, Other.CLOCK) and not reads_in(value)


def step_of(node: ast.expr) -> Step:
    if isinstance(node, ast.UnaryOp) and isinstance(position := step_of(node.operand), int):
        return -position
    if isinstance(node, ast.Name) and node.id.isupper():
        return node.id
    is_plain = isinstance(node, ast.Constant) and isinstance(node.value, str | int)
    return node.value if is_plain else None  # type: ignore[attr-defined]


def unknown_arguments(parameters: ast.arguments) -> dict[str, Value]:
    every = [*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]
    every += filter(None, (parameters.vararg, parameters.kwarg))
    return {
        each.arg: value_of(
            Kept(each.arg), *([] if each.arg in ("self", "cls") else [Other.ARGUMENT])
        )
        for each in every
    }
