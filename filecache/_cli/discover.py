"""Importing whole packages, so that their sites register."""

import contextlib
import glob
import importlib
import os
import pkgutil
import shlex
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from types import ModuleType

from .._audit.subjects import Subject, live_subjects
from .._files.paths import working_directory


class UnknownPackage(Exception):
    pass


class Discovery:
    """The sites of some packages, and every module that was passed over to find them."""

    def __init__(self, packages: list[str], exclude: list[str]) -> None:
        self.failures: dict[str, list[str]] = defaultdict(list)  # The modules, by cause.
        self.skipped: list[str] = []
        self._packages = packages
        self._exclude = exclude
        self._here = working_directory()
        self._import_all()
        self.sites: list[Subject] = [
            site
            for site in live_subjects()
            if any(_is_within(module, package) for module in site.modules for package in packages)
        ]

    def in_place(self) -> contextlib.AbstractContextManager[object]:
        """Relative sources are judged from where we began, wherever users' code moves us."""
        return contextlib.chdir(self._here) if self._here else contextlib.nullcontext()

    def remarks(self) -> Iterator[str]:
        if skipped := [name for name in self.skipped if name not in sys.modules]:
            yield f"skipped {', '.join(skipped)}"
        if imported := [name for name in self.skipped if name in sys.modules]:
            yield f"excluded, but imported by another module: {', '.join(imported)}"
        for pattern in self._exclude:
            if not any(_matches(name, pattern) for name in self.skipped):
                yield f"--exclude {shlex.quote(pattern)} matches no module"
        for cause, names in self.failures.items():
            yield f"cannot import {', '.join(names)}: {cause}"
        if failed := [name for names in self.failures.values() for name in names]:
            flags = " ".join(f"--exclude {shlex.quote(glob.escape(name))}" for name in failed)
            yield f"to skip these, with any modules below them, add: {flags}"

    def _import_all(self) -> None:
        if self._here:
            sys.path.insert(0, self._here)
        for name in self._packages:
            if not all(name.split(".")) or "__main__" in name.split("."):
                raise UnknownPackage(name)
        pending = self._packages[::-1]
        seen: set[str] = set()
        visited: set[str] = set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if any(_matches(name, pattern) for pattern in (*self._exclude, "__main__")):
                self.skipped.append(name)
            elif (module := self._import(name)) is not None:
                children = _submodules(vars(module).get("__path__", ()), visited)
                pending += sorted((f"{name}.{child}" for child in children), reverse=True)

    def _import(self, name: str) -> ModuleType | None:
        try:
            with self.in_place():
                return importlib.import_module(name)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Scripts call sys.exit(); test modules skip.
            absent = error.name if isinstance(error, ModuleNotFoundError) else None
            if name in self._packages and absent and _is_within(name, absent):
                raise UnknownPackage(name) from None
            self.failures[_describe(error)].append(name)
            return None


def _matches(module: str, pattern: str) -> bool:
    """A pattern is the end of its name or of a package's above it. It may be written as a path."""
    dotted = ".".join(PurePath(pattern.removesuffix(".py")).parts) if "/" in pattern else pattern
    endings = {dotted, dotted.removesuffix(".py")}
    return any(fnmatchcase(f".{module}.", f"*.{ending}.*") for ending in endings)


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
    return names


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
