"""Finding a module's file without importing it, and telling the program's own from the rest."""

import functools
import os
import sys
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .._base.interrupts import raise_if_interruption, try_foreign
from .._base.origin import site_folders
from . import packages
from .bytecode import Import
from .encoding import module_name

Space = dict[str, Any]  # A module's globals.

_STANDARD = (os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs"))


class Module(NamedTuple):
    name: str
    file: str  # Empty if it has none.
    folders: list[str]  # Of its submodules.
    space: Space | None  # None until it is imported.

    @property
    def top(self) -> str:
        return self.name.partition(".")[0]

    @property
    def root(self) -> str:
        """The folder on ``sys.path`` that it comes from."""
        path = self.folders[0] if self.folders else self.file
        for _ in self.name.split("."):
            path = os.path.dirname(path)
        return path

    def kind(self, own_package: str) -> Literal["own", "installed", "standard"]:
        """This library counts as standard, so that an upgrade of it voids no entry."""
        if self.top == "filecache":
            return "standard"
        if not (self.file or self.folders):
            is_an_extensions = self.top.startswith("_") and self.top != "__main__"  # Cython's are.
            return "standard" if self.top in sys.stdlib_module_names or is_an_extensions else "own"
        if self.top in ("__main__", own_package):
            return "own"
        if _is_installed(root := self.root, self.top):
            return "installed"
        is_below = (self.file or root).startswith(_STANDARD) and self.top in sys.stdlib_module_names
        return "standard" if is_below or root in _STANDARD else "own"


class Loaded(NamedTuple):
    own: list[Module]  # An installed one that belongs to no distribution is among them.
    libraries: set[str]  # Their top-level names.
    distributions: set[str]  # Their metadata folders.


def loaded(own_package: str, with_distributions: bool = True) -> Loaded:
    found = Loaded([], set(), set())
    for name, each in sys.modules.copy().items():
        if name.partition(".")[0] in found.libraries or name == "__mp_main__":
            continue
        module = module_of(variables_of(each))
        # Cython lists a library's module under a second name, by which it cannot be imported.
        is_an_alias = name.startswith("_") and sys.modules.get(module.name) is each
        module = module if is_an_alias else module._replace(name=name)
        if not module.file or (kind := module.kind(own_package)) == "standard":
            continue
        is_installed = kind == "installed"
        folders = (
            is_installed and with_distributions and packages.providers(module.root, module.top)
        )
        if folders or (is_installed and not with_distributions):
            found.libraries.add(module.top)
            found.distributions.update(folders or ())
        else:
            found.own.append(module)
    return found


def variables_of(value: object) -> Space:
    """Without running any of its code, as a lazy object's would be."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except (AttributeError, TypeError, RuntimeError) as error:
        raise_if_interruption(error)
        return {}


def module_of(space: Space) -> Module:
    file, folders = space.get("__file__"), space.get("__path__", ())
    name = module_name(space.get("__name__"))
    return Module(
        name,
        file if type(file) is str else "",
        [*folders] if hasattr(type(folders), "__iter__") else [],
        space,
    )


def home_of(name: object) -> Module:
    """The module that a class or function claims. One that does not exist goes by its package."""
    text = module_name(name)
    for candidate in (text, text.partition(".")[0]):
        module = module_of(variables_of(sys.modules.get(candidate)))
        if module.file or module.folders:
            return module._replace(name=module.name if "." in candidate else candidate)
    return Module(text, "", [], variables_of(sys.modules.get(text)))


def find(name: str) -> Module | None:
    if (imported := sys.modules.get(name)) is not None:
        return module_of(variables_of(imported))._replace(name=name)
    parent_name = name.rpartition(".")[0]
    parent = find(parent_name) if parent_name else None
    folders = parent.folders if parent else None
    if parent_name and not folders:
        return None
    # It may raise, as for a namespace whose parent is not imported.
    specs = (finder.find_spec(name, folders) for finder in sys.meta_path)
    if (spec := try_foreign(next, filter(None, specs))) is None:
        return None
    folders = try_foreign(list, spec.submodule_search_locations or ())
    file = spec.origin if spec.has_location else None
    return None if folders is None else Module(name, file or "", folders, None)


def names_in(statement: Import, package: object) -> Iterator[str]:
    """Yield each module that an import runs, parents first, and what may be its submodules."""
    above = str(package or "").split(".")
    parts = above[: len(above) - statement.level + 1] if statement.level else []
    parts = [part for part in (*parts, *statement.module.split(".")) if part]
    yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))
    if (module := find(name := ".".join(parts)) if parts else None) and module.folders:
        yield from (f"{name}.{each}" for each in statement.names if each != "*")


@functools.cache
def _is_installed(root: str, top: str) -> bool:
    if root in site_folders():
        return True
    # As by ``pip install --target``. An egg-info does not count: it may lie in a checkout.
    return any(each.endswith(".dist-info") for each in packages.providers(root, top))
