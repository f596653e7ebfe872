"""What the command line may do with a site's functions, and a live process must not."""

import ast
import copy
import dataclasses
import functools
import linecache
import re
import warnings
from types import CodeType

from .._audit.subjects import Subject, subject_of
from .._base.interrupts import try_foreign
from .._cache.fetch import fetch_async, sync_fetcher
from .._graph.sources import Fixed, Picker, signature_of
from .._loader.options import is_async

_URL = re.compile(r"://|:[^ ]*@|\?[^ ]*=")
_FILE_NAME = re.compile(r"[\w./~-]*\.[a-z]+")


def spell_lambdas(site: Subject) -> Subject:
    """Have each lambda among the sources show its body, which takes reading its module."""
    return dataclasses.replace(site, sources=tuple(map(_spelled, site.sources)))


def call_sources(site: Subject) -> Subject:
    """Put what each callable source returns in its place, if it needs no arguments."""
    sources: list[Fixed | Picker] = []
    for source in site.sources:
        if not isinstance(source, Picker) or source.home_path or source.needs_arguments:
            sources.append(source)
            continue
        try:
            sources += source.pick_alone()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            sources.append(_labelled(source, f"{source}, which raised {type(error).__name__} here"))
        else:
            names = site.site.keys.parameter_names() if site.site else ()
            if any(parameter.name in names for parameter in source.parameters):
                sources.append(source)  # Only its defaults have been tried.
    return dataclasses.replace(site, sources=tuple(sources))


def run_loader(subject: Subject) -> None:
    """Run it, if it takes no arguments. The site keeps the record of a failure."""
    if (site := subject.site) is None or try_foreign(signature_of(site.loader).bind) is None:
        return
    try:
        if is_async(site.loader):
            import asyncio

            asyncio.run(fetch_async(site, (), {}))
        else:
            sync_fetcher(site)()
    except (Exception, SystemExit) as error:
        if not subject_of(site).failures:  # It came from a callable source, or was an exit.
            site.warnings.found["failing"] = f"it raised {type(error).__name__}", "mend the loader"


def _labelled(picker: Picker, label: str) -> Picker:
    picker = copy.copy(picker)
    picker.label = label
    return picker


def _spelled(source: Fixed | Picker) -> Fixed | Picker:
    if not isinstance(source, Picker) or source.home_path:
        return source
    code = getattr(source.function, "__code__", None)
    if not isinstance(code, CodeType) or code.co_name != "<lambda>":
        return source
    found = [node for node in _lambdas_in(code.co_filename) if _is_source_of(node, code)]
    if not found:
        return source
    innermost = max(found, key=lambda node: node.col_offset)
    # A password may be anywhere in the pieces of a URL, or be any argument of a call.
    calls = (call for call in ast.walk(innermost) if isinstance(call, ast.Call))
    for node in (n for c in calls for given in (*c.args, *c.keywords) for n in ast.walk(given)):
        if isinstance(node, ast.Constant) and not _FILE_NAME.fullmatch(str(node.value)):
            node.value = "..."
    return source if _URL.search(text := ast.unparse(innermost)) else _labelled(source, text)


@functools.cache
def _lambdas_in(filename: str) -> list[ast.Lambda]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):  # It has been edited since it was compiled.
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]


def _is_source_of(node: ast.Lambda, code: CodeType) -> bool:
    """Several lambdas may share a line, so go by where the instructions came from."""
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [(line, column) for line, _, column, last in code.co_positions() if last]
    return node.lineno == code.co_firstlineno and any(start <= span <= end for span in spans)
