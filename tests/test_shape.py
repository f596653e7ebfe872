"""Rules of the code's shape that import-linter cannot hold."""

import ast
import re
from pathlib import Path

from support import LIBRARY

ENGINE = ("_base", "_files", "_graph", "_cache", "_events")
PASSED_ON = {"raise_if_interruption", "raise_unless_io_error", "io_error_name", "_fail"}


def sources(*folders):
    return [path for folder in folders for path in sorted(Path(LIBRARY, folder).glob("*.py"))]


def test_the_core_does_not_mention_a_plug_in():
    words = re.compile(r"\bstore|kernel.events|inotify|lookout", re.IGNORECASE)
    found = [path.name for path in sources("_graph", "_cache") if words.search(path.read_text())]
    assert found == []


def lets_an_interruption_through(handler):
    nodes = list(ast.walk(handler))
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    return bool(names & PASSED_ON) or any(isinstance(node, ast.Raise) for node in nodes)


def test_no_except_clause_of_the_engine_swallows_an_interruption():
    found = [
        f"{path.name}:{node.lineno}"
        for path in sources(*ENGINE)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ExceptHandler) and not lets_an_interruption_through(node)
    ]
    assert found == []
