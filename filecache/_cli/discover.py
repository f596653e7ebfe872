"""Importing whole packages, so that their sites register."""

import contextlib
import importlib
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from .._audit.subjects import Subject, live_subjects
from .._files.paths import working_directory


class UnknownPackage(Exception):
    pass


def discover(packages: list[str]) -> tuple[list[Subject], list[str]]:
    """Return the sites of *packages*, and a line for each module that failed to import."""
    if here := working_directory():
        sys.path.insert(0, here)
    failures = []
    pending = list(dict.fromkeys(packages))[::-1]
    visited: set[str] = set()
    while pending:
        name = pending.pop()
        if not all(name.split(".")) or "__main__" in name.split("."):
            raise UnknownPackage(name)
        try:
            # Relative sources are judged from here, wherever an import moves us.
            with contextlib.chdir(here) if here else contextlib.nullcontext():
                module = importlib.import_module(name)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Scripts call sys.exit(); test modules skip.
            absent = error.name if isinstance(error, ModuleNotFoundError) else None
            if name in packages and absent and _is_within(name, absent):
                raise UnknownPackage(name) from None
            failures.append(f"cannot import {name}: {_describe(error)}")
        else:
            children = _submodules(vars(module).get("__path__", ()), visited)
            pending += sorted((f"{name}.{child}" for child in children), reverse=True)
    sites = [
        site
        for site in live_subjects()
        if any(_is_within(module, package) for module in site.modules for package in packages)
    ]
    return sites, list(dict.fromkeys(failures))


def _is_within(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def _submodules(folders: Iterable[str], visited: set[str]) -> set[str]:
    names: set[str] = set()
    for folder in map(os.path.realpath, folders):
        if folder not in visited:
            visited.add(folder)
            names.update(module.name for module in pkgutil.iter_modules([folder]))
            # pkgutil passes over folders with no __init__.py, though they can be imported.
            names.update(
                child.name
                for child in Path(folder).glob("*")
                if child.name.isidentifier() and child.is_dir() and any(child.rglob("*.py"))
            )
    return names - {"__main__"}


def _describe(error: BaseException) -> str:
    """Say what and where, but not the message: a parser's may quote a secret."""
    kind = type(error).__name__
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{kind} (no module named {error.name})"
    if isinstance(error, SyntaxError):
        return f"{kind} at {error.filename}:{error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if frame.name == "<module>"), frames[-1])
    return f"{kind} at {place.filename}:{place.lineno}"
