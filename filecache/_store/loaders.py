"""The loaders behind a stored entry: which may be, and finding them again in another process."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

from .._base.interrupts import raise_if_interruption
from .._cache.registry import live_sites
from .._cache.site import Site, site_of
from .bytecode import facts_of
from .errors import Outdated, Unfit
from .modules import module_of, variables_of
from .portrait import cells_of
from .spelling import CODE, name_of_site


class SavedLoader(NamedTuple):
    name: str
    module: str
    age: int  # How many newer sites have the same name, as lambdas do.


def check(site: Site) -> None:
    """Refuse a loader that its namesake in another process cannot stand in for."""
    if not all(issubclass(type(cell), CODE) for cell in cells_of(site.function)):
        raise Unfit(f"{site.name} is a closure, whose variables are in no other process")


def write_down(sites: Iterable[Site]) -> list[SavedLoader]:
    return [
        SavedLoader(name, site.caller, _namesakes(name).index(site))
        for site in sites
        for name in [name_of_site(site)]
    ]


def find(saved: SavedLoader, saved_ns: int) -> Site:
    import_again(saved.module)
    namesakes = _namesakes(saved.name)
    if saved.age >= len(namesakes) or namesakes[saved.age].table.cleared_ns >= saved_ns:
        raise Outdated(f"loader {saved.name}")
    return namesakes[saved.age]


def import_again(name: str) -> None:
    """As the loader would, once it ran."""
    try:
        if name not in sys.modules and not name.startswith("__"):
            importlib.import_module(name)
    except Exception as error:
        raise_if_interruption(error)
        raise Outdated(f"module {name}") from None


def named_by(site: Site) -> Iterator[Site]:
    """The loaders that its code names so far, found without describing any value."""
    functions = [site.function]
    for function in functions:  # It grows.
        if type(function) is not FunctionType or module_of(function.__globals__).kind("") != "own":
            continue
        for use in facts_of(function.__code__).uses:
            value = function.__globals__.get(use.names[0])
            for name in use.names[1:]:
                value = variables_of(value).get(name) if type(value) is ModuleType else value
            if inner := site_of(value):
                yield inner
                value = inner.function
            if type(value) is FunctionType and value not in functions:
                functions.append(value)


def _namesakes(name: str) -> list[Site]:
    return [site for site in reversed(live_sites()) if name_of_site(site) == name]
