"""What a call does to traces: the project's own helpers are run, the rest are known by name."""

import ast
from collections.abc import Hashable

from . import names
from .facts import Facts
from .flow import Frame, step_of, unknown_arguments
from .index import Definition, Function, Index, Module, last_name
from .traces import (
    NOTHING,
    ON_DISK,
    Other,
    Value,
    flat,
    inside,
    merge,
    part_of,
    reads_in,
    value_of,
)

_MAX_DEPTH = 5
_MAX_RUNS = 30  # Of one helper, so that the work stays in proportion to the code.

Keywords = dict[str | None, Value]


class Calls:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.facts = Facts()
        # Those worth running whatever they are given: they return a read, or compare one.
        self.readers: set[Definition] = set()
        self.reader_names: set[str] = set()
        self._stored: dict[tuple[Module, str], str] = {}  # The field that a name's function reads.
        self._results: dict[Definition, dict[Hashable, Value]] = {}
        self._running: list[Definition] = []

    def start(self, scope: Definition, outer: Frame | None = None) -> Value:
        """Run *scope* and its closures, knowing nothing of their callers."""
        node = scope.node
        variables = unknown_arguments(node.args) if isinstance(node, Function) else {}
        frame = Frame(self, scope, variables, outer, is_assumed=True)
        result = frame.run()
        if outer is not None or isinstance(node, Function):
            for child in scope.children:
                self.start(child, frame)
        return result

    def learn(self, readers: set[Definition]) -> None:
        self.readers |= readers
        self.reader_names |= {reader.name for reader in readers}
        self._results.clear()

    def learn_stored(self, scope: Definition) -> set[bytes]:
        """Note and return the names under which *scope* keeps a function such as ``getmtime``."""
        found = {
            name: field
            for name, values in scope.assigned.items()
            for value in values
            if name != "return" and (field := _field_read_by(value, scope.defaults))
        }
        self._stored.update({(scope.module, name): field for name, field in found.items()})
        return {name.encode() for name in found}

    def refer(self, frame: Frame, node: ast.Name | ast.Attribute) -> Value:
        """A function that is passed on, or a property, stands for its result."""
        name = last_name(node)
        if name in frame.variables and isinstance(node, ast.Name):
            return NOTHING
        if field := names.FIELDS.get(name):
            return frame.field_of(NOTHING, node, field)
        if isinstance(frame.scope.node, Function) and name in frame.scope.members:
            closure = frame.scope.members[name]
            return NOTHING if closure.is_class else self._run(frame, closure, [], {})
        if name not in self.reader_names:
            return NOTHING
        found = self.index.resolve(node, frame.scope)
        return merge([self._run(frame, each, [], {}) for each in found if each in self.readers])

    def call(self, frame: Frame, node: ast.Call) -> Value:
        function = node.func
        name = last_name(function)
        if isinstance(function, ast.Name):
            name = frame.scope.module.origin_of(function).rpartition(".")[2]
        receiver = (
            frame.evaluate(function.value) if isinstance(function, ast.Attribute) else NOTHING
        )
        args = [frame.evaluate(argument) for argument in node.args]
        keywords = {each.arg: frame.evaluate(each.value) for each in node.keywords}
        keywords.pop("key" if name in ("sorted", "sort", "min", "max") else "", None)
        given = merge([*args, *keywords.values()])

        if name in names.THREAD_CALLS:
            return self._call_in_thread(frame, node)
        if field := names.FIELDS.get(name, "stat" if name in names.STAT_CALLS else None):
            return frame.field_of(NOTHING, node, field)
        if name == names.QT_TIME and "QFileInfo" in frame.scope.module.imports:
            return frame.field_of(NOTHING, node, "mtime")
        if name in names.EXISTENCE_TESTS and reads_in(named := receiver | given):
            if names.HASH.search(text := frame.scope.text) or names.CACHE.search(text):
                frame.note_key(node, named, is_looked_up=True)  # The time is in a file's name.
            return NOTHING
        if isinstance(function, ast.Name) and function.id in frame.variables:
            return frame.variables[function.id]
        if field := self._stored.get((frame.scope.module, name)):
            return frame.field_of(NOTHING, node, field)
        if names.KEY.search(name):
            frame.note_key(node, given, is_looked_up=False)
        is_nested = isinstance(function, ast.Name) and name in frame.scope.members
        is_telling = is_nested or name in self.reader_names or names.HASH.search(name)
        if (is_telling or reads_in(given)) and (found := self.index.resolve(function, frame.scope)):
            if any(names.MEMOIZER.search(d) for each in found for d in each.decorators):
                frame.note_key(node, given, is_looked_up=True)
                self.facts.keyed_by_stat.update(found if reads_in(given) else ())
            return merge([self._run(frame, each, args, keywords) for each in found])
        result = self._known_method(frame, node, name, receiver, args)
        return (
            self._known_function(frame, node, name, receiver, args, keywords)
            if result is None
            else result
        )

    def _call_in_thread(self, frame: Frame, node: ast.Call) -> Value:
        args = node.args[1:] if last_name(node) == "run_in_executor" else node.args
        if not args or not isinstance(args[0], ast.Name | ast.Attribute):
            return merge([frame.evaluate(argument) for argument in args])
        return self.call(frame, ast.copy_location(ast.Call(args[0], args[1:], []), args[0]))

    def _known_method(
        self, frame: Frame, node: ast.Call, name: str, receiver: Value, args: list[Value]
    ) -> Value | None:
        if not isinstance(node.func, ast.Attribute):
            return None
        container = node.func.value
        if name in names.LOOKUPS and args:
            step = step_of(node.args[0])
            frame.look_in(receiver, args[0], node)
            if name == "setdefault":
                frame.put(container, inside(merge(args[1:]), step))
            return part_of(receiver, step)
        if name in names.ADDERS and args:
            frame.put(container, inside(args[-1], None))
            return NOTHING
        if name in ("update", "extend") and args:
            frame.put(container, merge(args))
            if names.CACHE.search(frame.scope.qualname) and len(args) > 1:
                frame.note_key(node, merge(args), is_looked_up=False)
            return NOTHING
        if name == "items":
            return inside(inside(part_of(receiver, None), 1), None)
        return None

    def _known_function(
        self,
        frame: Frame,
        node: ast.Call,
        name: str,
        receiver: Value,
        args: list[Value],
        keywords: Keywords,
    ) -> Value:
        named = [inside(value, key) if key else value for key, value in keywords.items()]
        given = merge([*args, *named])
        if name == "getattr" and len(args) > 1:
            step = step_of(node.args[1])
            field = names.FIELDS.get(str(step))
            return frame.field_of(args[0], node, field) if field else part_of(args[0], step)
        if name in names.CLOCK_CALLS:
            return value_of(Other.CLOCK)
        if name in names.CONTENT_CALLS:
            return value_of(Other.CONTENT, ON_DISK)
        if name in names.PARSERS:
            return value_of(ON_DISK)
        if name in ("max", "min", "next") and args:
            return part_of(args[0], None) if len(args) == 1 or name == "next" else merge(args)
        if name in ("map", "imap", "maplist") and args:
            return inside(args[0], None)
        if isinstance(node.func, ast.Attribute) and frame.scope.module.imports.get(
            last_name(node.func.value)
        ):
            receiver = NOTHING
        if name in names.COPIES:
            return receiver | given
        if name in names.CONVERSIONS:
            return flat(receiver | given)
        if names.HASH.search(name):
            is_of_file = "file" in name.lower() and not reads_in(given)
            return flat(given) | (value_of(Other.CONTENT) if is_of_file else NOTHING)
        if names.WRITER.search(name):
            is_plain = any(not trace.path for trace in given) and name.startswith(("write", "dump"))
            frame.note_store([ON_DISK.name] if is_plain else [], given, is_certain=False)
        if name.lstrip("_")[:1].isupper() and reads_in(given):
            frame.note_store([], given, is_certain=False)
            return merge([inside(merge(args), None), *named])
        return value_of(Other.UNKNOWN)

    def _run(
        self, caller: Frame, callee: Definition, args: list[Value], keywords: Keywords
    ) -> Value:
        if callee.is_class:
            return self._construct(caller, callee, args, keywords)
        results = self._results.setdefault(callee, {})
        is_closure = callee.parent is not None and isinstance(callee.parent.node, Function)
        if len(results) >= _MAX_RUNS:
            args, keywords, is_closure = [], {}, False
        key = (*args, *keywords.items(), is_closure and caller)
        if key not in results:
            if callee in self._running or len(self._running) >= _MAX_DEPTH:
                return value_of(Other.UNKNOWN)
            self._running.append(callee)
            try:
                results[key] = self._frame_for(caller, callee, args, keywords).run()
            finally:
                self._running.pop()
            self.facts.called.add(callee)
        return results[key]

    def _frame_for(
        self, caller: Frame, callee: Definition, args: list[Value], keywords: Keywords
    ) -> Frame:
        assert isinstance(callee.node, Function)
        unknown = unknown_arguments(callee.node.args)
        variables = {
            name: unknown[name] if name in ("self", "cls") else NOTHING for name in unknown
        }
        variables.update(_bind(_parameters(callee), args, keywords))
        outer: Frame | None = caller
        while outer is not None and outer.scope is not callee.parent:
            outer = outer.outer
        if outer is not None and not isinstance(outer.scope.node, Function):
            outer = None
        return Frame(self, callee, variables, outer)

    def _construct(
        self, caller: Frame, kind: Definition, args: list[Value], keywords: Keywords
    ) -> Value:
        if initializer := kind.members.get("__init__"):
            self._run(caller, initializer, args, keywords)
        fields = _bind(_parameters(initializer or kind), args, keywords)
        instance = merge([inside(value, name) for name, value in fields.items()])
        Frame(self, kind, {}).note_store([], instance, is_certain=False)
        return instance


def _field_read_by(node: ast.expr, defaults: dict[str, ast.expr]) -> str | None:
    choices: list[ast.expr] = []
    match node:
        case ast.Name(id=name) if name in defaults:
            return _field_read_by(defaults[name], {})
        case ast.Name(id=name) | ast.Attribute(attr=name) if name.startswith("get"):
            return names.FIELDS.get(name)
        case ast.IfExp():
            choices = [node.body, node.orelse]
        case ast.BoolOp():
            choices = [*node.values]
        case ast.Call() if last_name(node) in ("partial", "staticmethod"):
            choices = [*node.args[:1]]
    return next(filter(None, (_field_read_by(each, defaults) for each in choices)), None)


def _parameters(callee: Definition) -> list[str]:
    if not isinstance(callee.node, Function):  # A dataclass or a named tuple.
        return [last_name(s.target) for s in callee.statements if isinstance(s, ast.AnnAssign)]
    is_bound = callee.is_method and "staticmethod" not in callee.decorators
    return [each.arg for each in (*callee.node.args.posonlyargs, *callee.node.args.args)][is_bound:]


def _bind(parameters: list[str], args: list[Value], keywords: Keywords) -> dict[str, Value]:
    named = {name: value for name, value in keywords.items() if name}
    return dict(zip(parameters, args, strict=False)) | named
