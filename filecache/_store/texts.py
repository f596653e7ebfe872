"""The source that each module was loaded from, as far as that can be known.

A file that has changed since the process loaded it says nothing about the code that runs.
"""

import ast
import functools
import os
import sys
import traceback
from collections.abc import Iterator
from hashlib import sha256
from types import CodeType, FunctionType
from typing import Any

from .._base import clock
from .._base.interrupts import raise_if_interruption, raise_unless_io_error
from .._files.content import read_whole
from .._files.version import last_change_ns
from .bytecode import facts_of
from .errors import Unfit
from .modules import Module, Space, module_of
from .outline import Statement, compile_quietly, outline

# By file: the module's globals and spec, of which a reload makes a new one, and its text.
_kept: dict[str, tuple[Space, object, "Text"]] = {}


class Text:
    def __init__(self, module: Module, running: CodeType | None) -> None:
        self._content = read_whole(module.file, os.stat(module.file))[0]
        st = os.stat(module.file)
        self._module, self.running = module, running
        self.digest = sha256(self._content).hexdigest()
        self.modified_ns = st.st_mtime_ns
        is_young = module.space is not None and last_change_ns(st) > clock.STARTED_NS
        self.has_moved_on = is_young and not self._is_loaded()

    @functools.cached_property
    def statements(self) -> list[Statement] | None:
        """None if it is not Python's source, as an extension is not."""
        try:
            return outline(self._content, self._module.name == "__main__")
        except (SyntaxError, ValueError, RecursionError) as error:
            raise_if_interruption(error)
            return None

    def _is_loaded(self) -> bool:
        """It was written after the process started. Tell whether that was before its import."""
        if self.statements is None:
            return False
        compiled = compile_quietly(self._content)
        if self.running is not None:
            return facts_of(self.running).digest == facts_of(compiled).digest
        # Functions and globals can be compared, but not what a statement did to something else.
        if any(each.changes or _is_a_call(each.node) for each in self.statements):
            return False
        written = {facts_of(code).digest for code in _nested_in(compiled)}
        return all(facts_of(code).digest in written for code in _live_code(self._module))


def text_of(module: Module) -> Text | None:
    """Return None if there is no file to read, as in a notebook or a zip file."""
    text = _read(module, None)
    if text is not None and text.has_moved_on:
        raise Unfit(f"the source of {module.name} has changed since this process loaded it")
    return text


def keep_running() -> None:
    """Read the modules whose top-level code is running, while we can see what that is."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            module = module_of(frame.f_globals)
            if frame.f_code.co_filename == module.file:
                _read(module, frame.f_code)


def _read(module: Module, running: CodeType | None) -> Text | None:
    spec = (module.space or {}).get("__spec__")
    kept = _kept.get(module.file)
    # A script that is run again in the same globals has a new code object, and no spec.
    if kept and kept[0] is module.space and kept[1] is spec and running in (None, kept[2].running):
        return kept[2]
    try:
        text = Text(module, running)
    except OSError as error:
        raise_unless_io_error(error)
        return None
    if module.space is not None:
        _kept[module.file] = (module.space, spec, text)
    return text


def _is_a_call(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)


def _nested_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_in(constant)


def _live_code(module: Module) -> Iterator[CodeType]:
    things: list[Any] = list((module.space or {}).values())
    things += (each for kind in things[:] if type(kind) is type for each in vars(kind).values())
    for thing in things:
        if type(thing) is FunctionType and thing.__code__.co_filename == module.file:
            yield thing.__code__
