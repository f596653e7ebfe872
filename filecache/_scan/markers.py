"""``# filecache: ignore`` comments: what they silence, and writing them as a baseline."""

import ast
import contextlib
import io
import re
import tokenize
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial

from . import notebooks
from .files import MAX_NOTEBOOK_SIZE, Unreadable, decode, read_bytes
from .index import Module
from .settings import CODES

Spot = tuple[int, str]  # A line and a code.

# Brackets that hold a sentence, and not a list of codes, are part of the comment.
_MARKER = re.compile(r"#\s*filecache:\s*ignore\b(?: ?\[ *((?:[\w-]+ *, *)*[\w-]*) *(?:\]|$))?")
_LAST_MARKER = re.compile(r"#\s*filecache:\s*ignore\[[^\]]*\w(?= *\]\s*$)")


def silenced(module: Module) -> set[Spot]:
    """A marker covers its statement up to there, since formatters move it to the last line."""
    spots: set[Spot] = set()
    first = 1
    covered: dict[str, int] = {}  # The last line so far, for each code.
    for token in _tokens(module) if _MARKER.search(module.text) else ():
        if token.type == tokenize.NEWLINE:
            first = token.start[0] + 1
        for marker in _MARKER.finditer(token.string) if token.type == tokenize.COMMENT else ():
            codes = CODES if marker[1] is None else marker[1].replace(",", " ").split()
            for code in CODES.keys() & codes:
                start, covered[code] = max(first, covered.get(code, 0)), token.start[0]
                spots.update((line, code) for line in range(start, token.start[0] + 1))
    return spots


def silence(module: Module, spots: Collection[Spot]) -> None:
    """Add a marker where each spot's statement ends, which is always a place for a comment."""
    ends = [token.start[0] for token in _tokens(module) if token.type == tokenize.NEWLINE]
    codes = defaultdict(set)
    for line, code in spots:
        codes[ends[min(bisect_left(ends, line), len(ends) - 1)] if ends else line].add(code)
    old = read_bytes(module.path, MAX_NOTEBOOK_SIZE)
    if _reread(module, old).text != module.text:
        raise Unreadable("it has changed since it was scanned")
    if module.places:
        changes = {module.places[n - 1]: partial(_marked, codes=codes[n]) for n in codes}
        new = notebooks.with_lines_changed(old, changes)
    else:
        lines = old.splitlines(keepends=True)
        for number in codes.keys() & range(len(lines) + 1):
            # Latin-1 gives back every byte, whatever the real encoding is.
            marked_line = _marked(lines[number - 1].decode("latin-1"), codes[number])
            lines[number - 1] = marked_line.encode("latin-1")
        new = b"".join(lines)
    marked = _reread(module, new)
    if ast.dump(marked.top.node) != ast.dump(module.top.node) or {*spots} - silenced(marked):
        raise Unreadable("a comment would not fit there")
    _grow(module.path, len(old), new)


def _marked(line: str, codes: Iterable[str]) -> str:
    body, names = line.rstrip("\r\n"), ", ".join(sorted(codes))
    if last := _LAST_MARKER.search(body):
        return f"{line[: last.end()]}, {names}{line[last.end() :]}"
    return f"{body}  # filecache: ignore[{names}]{line[len(body) :]}"


def _reread(module: Module, content: bytes) -> Module:
    if module.places:
        return Module(module.path, *notebooks.code_of(content, skip=lambda why: None))
    return Module(module.path, decode(content))


def _grow(path: str, size: int, content: bytes) -> None:
    """Write in place, to keep the owner and links. Take the room first: the disk may be full."""
    try:
        with open(path, "r+b", buffering=0) as file:
            try:
                file.seek(size)
                if file.write(b"\n" * (len(content) - size)) < len(content) - size:
                    raise Unreadable("there is no room")
                file.seek(0)
                file.write(content)
                size = len(content)
            finally:
                file.truncate(size)
    except OSError as error:
        raise Unreadable(error.strerror) from None


def _tokens(module: Module) -> Iterable[tokenize.TokenInfo]:
    with contextlib.suppress(SyntaxError, tokenize.TokenError):  # It is stricter than the parser.
        yield from tokenize.generate_tokens(io.StringIO(module.text).readline)
