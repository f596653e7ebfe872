"""A notebook's code cells, as the text of one module."""

import ast
import io
import json
import keyword
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .files import MAX_SIZE, Unreadable, check_density

Place = tuple[int, int]  # A cell, and a line in it. Both count from 1, and text cells count too.

_OTHER_LANGUAGE = re.compile(r"\s*%%(?!(time|timeit|capture|prun|debug)\b)")
# A magic or a shell command, perhaps assigned, or a request for help. No part of it backtracks.
_NOT_PYTHON = re.compile(
    r"^([ \t]*+)(([\w., ()\[\]\"']++= *+)?(%++\w|!(?!=))(.*\\\n)*+.*|[?/,;].*|[\w.*%\[\]]++\?++ *+"
    r"|(pip|conda|cd|ls|cat) ++[\w.~/-].*)$",
    re.MULTILINE,
)
_PROMPT = re.compile(r"^[ \t]*+(>>>|\.\.\.:?|In \[\d++\]:)( |$)", re.MULTILINE)
# In a cell of one line, a magic needs no percent sign.
_COMMAND = re.compile(r"\s*+(?:%%.*+\s*+)?(?!print\b|exec\b)([a-z]\w*+) ++[^\s=(].*\s*+")
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?')


def is_notebook(path: str) -> bool:
    return path.endswith(".ipynb")


def code_of(content: bytes, skip: Callable[[str], None]) -> tuple[str, list[Place]]:
    """Return the code, and the place of each of its lines."""
    try:
        cells = list(_cells(json.loads(content.decode("utf-8-sig"))))
        size = sum(len(source.encode()) for _, source in cells)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable("it is not a notebook of format 4") from None
    if size > MAX_SIZE:
        raise Unreadable(f"its code is over {MAX_SIZE // 10**6} MB")
    check_density("\n".join(source for _, source in cells))
    texts, places = [], []
    for cell, written in cells:
        if (source := _as_python(written)) is None:
            skip(f"only cell {cell}, which does not parse on this version of Python")
            continue
        texts.append(source)
        places += [(cell, line) for line in range(1, source.count("\n") + 2)]
    return "\n".join(texts), places


def with_lines_changed(content: bytes, changes: Mapping[Place, Callable[[str], str]]) -> bytes:
    """Replace single strings in the JSON, so that every other byte stays as it was saved."""
    text = content.decode()
    # The same notebook, with each string's offset in place of the string.
    offsets = _STRING.sub(lambda match: match[0] if match[1] else str(match.start()), text)
    parts, done = [], 0
    for cell, fields in enumerate(json.loads(offsets.removeprefix("\ufeff"))["cells"], 1):
        source, line = fields.get("source", []), 1
        for start in source if isinstance(source, list) else [source]:
            old, end = json.JSONDecoder().raw_decode(text, start)
            new = ""
            for each in io.StringIO(old, newline=""):
                new += changes.get((cell, line), str)(each)
                line += each.endswith(("\r", "\n"))
            if new != old:
                parts += [text[done:start], json.dumps(new, ensure_ascii=text[start:end].isascii())]
                done = end
    return "".join([*parts, text[done:]]).encode()


def _cells(notebook: Any) -> Iterator[tuple[int, str]]:
    language = notebook.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
    if not language.lower().startswith("python"):
        raise Unreadable("its language is not Python")
    for number, cell in enumerate(notebook["cells"], 1):
        if cell["cell_type"] == "code":
            source = io.StringIO("".join(cell["source"]), newline=None).read()
            if not _OTHER_LANGUAGE.match(source):
                yield number, source


def _blank(match: re.Match[str]) -> str:
    return f"{match[1]}pass" + "\n" * match[0].count("\n")


def _as_python(source: str) -> str | None:
    if _parses(source):
        return source
    if (command := _COMMAND.fullmatch(source)) and not keyword.iskeyword(command[1]):
        return "\n" * source.count("\n")
    if _PROMPT.match(source.lstrip("\n")):
        source = _PROMPT.sub("", source)
    source = _NOT_PYTHON.sub(_blank, textwrap.dedent(source))
    return source if _parses(source) else None


def _parses(source: str) -> bool:
    try:
        ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
