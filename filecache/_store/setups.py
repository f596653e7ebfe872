"""Statements that set up a library, or an object that we cannot describe, for a loader to use.

``decimal.getcontext().prec = 3`` changes no global of the program, and may stand anywhere: below
the loader, in ``main()``, or in the script that imports it. So it counts by its syntax, together
with what feeds it. What works on a loader's result sets up nothing.
"""

import ast
from collections.abc import Callable, Iterable, Iterator

from .outline import FUNCTIONS, Statement, root_of

# Calls into these print, wait or exit. Or they change what counts by value.
HARMLESS = {
    *("argparse", "asyncio", "builtins", "click", "contextlib", "filecache", "functools", "json"),
    *("logging", "os", "pathlib", "rich", "shutil", "sys", "time", "tqdm", "typer", "warnings"),
}


class Step:
    """A simple statement, or one expression of a compound one, with the conditions above it."""

    def __init__(self, nodes: list[ast.AST], above: list[ast.AST], within: ast.stmt | None) -> None:
        self.nodes = [*above, *nodes]
        self.within = within  # The function whose body has it.
        names = [each for node in self.nodes for each in ast.walk(node)]
        self.reads = {n.id for n in names if type(n) is ast.Name and type(n.ctx) is ast.Load}
        self.attributes = {n.attr for n in names if type(n) is ast.Attribute}
        self.strings = {n.value for n in names if type(n) is ast.Constant and type(n.value) is str}
        own = [each for node in nodes for each in ast.walk(node)]
        self.binds = {n.id for n in own if type(n) is ast.Name and type(n.ctx) is ast.Store}
        self.changes = set(filter(None, map(root_of, _targets_of(nodes[0]))))

    @property
    def function(self) -> set[str]:
        return {self.within.name} if isinstance(self.within, FUNCTIONS) else set()

    def takes_parameters(self) -> bool:
        arguments = ast.walk(self.within.args) if isinstance(self.within, FUNCTIONS) else ()
        return any(type(each) is ast.arg and each.arg in self.reads for each in arguments)


def setups_in(
    statements: list[Statement], counted: set[Statement], roots: set[str], loaders: set[str]
) -> list[Step]:
    """*roots* are the names of those libraries and objects, in this module."""
    steps = [step for each in statements for step in _steps_of(each.node, each not in counted)]
    results = loaders | {name for each in statements if each.is_loader for name in each.binds}
    _spread(results, steps, lambda step: step.binds | step.function)
    steps = [step for step in steps if results.isdisjoint(step.reads | step.attributes)]
    # What is made from one stands for it, as does a function that sets it up.
    _spread(
        roots, steps, lambda step: step.binds | (step.function if step.changes & roots else set())
    )
    found = {step for step in steps if step.changes & roots}
    while feeders := {
        step
        for needed in [set().union(*(step.reads for step in found))]
        for step in steps
        if step not in found and step.binds & needed
    }:
        found |= feeders
    return [step for step in steps if step in found]


def _spread(names: set[str], steps: list[Step], gains: Callable[[Step], set[str]]) -> None:
    size = -1
    while size != (size := len(names)):
        for step in steps:
            if not names.isdisjoint(step.reads | step.attributes):
                names |= gains(step)


def _steps_of(
    node: ast.stmt, enters: bool, above: Iterable[ast.AST] = (), within: ast.stmt | None = None
) -> Iterator[Step]:
    header: list[ast.AST] = []
    above = list(above)
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            for decorator in node.decorator_list:  # As if the definition were handed to it.
                name = ast.Name(node.name, ast.Load())
                yield Step([ast.Expr(ast.Call(decorator, [name], []))], above, within)
            if not enters or isinstance(node, ast.ClassDef):
                return
            within = within or node
        case ast.With(items=items) | ast.AsyncWith(items=items):
            yield from (Step([item], above, within) for item in items)
        case ast.For() | ast.AsyncFor():
            header = [node.target, node.iter]
            yield Step(header, above, within)
        case ast.If(test=test) | ast.While(test=test) | ast.Match(subject=test):
            header = [test]
        case ast.Try() | ast.TryStar():
            pass
        case _:
            yield Step([node], above, within)
            return
    for child in ast.iter_child_nodes(node):
        is_clause = isinstance(child, ast.ExceptHandler | ast.match_case)
        for inner in ast.iter_child_nodes(child) if is_clause else [child]:
            if isinstance(inner, ast.stmt):
                yield from _steps_of(inner, enters, [*above, *header], within)


def _targets_of(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Expr(value=ast.Call() as call) | ast.withitem(context_expr=call):
            yield call
        case ast.Assign(targets=targets):
            yield from (each for each in targets if type(each) is not ast.Name)
        case ast.AugAssign(target=ast.Attribute() | ast.Subscript() as target):
            yield target
