"""The loaders behind a stored entry: which may be, and finding them again in another process."""

import importlib
import sys
from collections.abc import Iterable
from typing import NamedTuple

from ..._files.interrupts import raise_if_interruption
from ..options import GUARDED_TAGS
from ..registry import live_sites
from ..site import Site
from .code import Code, cells_of
from .files import Outdated
from .spelling import CODE, Unfit


class SavedLoader(NamedTuple):
    name: str
    module: str
    age: int  # How many newer sites have the same name, as lambdas do.
    code: str


def name_of_site(site: Site) -> str:
    return site.name.replace("__mp_main__.", "__main__.", 1)


def check(site: Site) -> None:
    """Refuse a loader that its namesake in another process cannot stand in for."""
    if site.keys.is_method is not False:
        raise Unfit(f"{site.name} is a method, whose instance is in no other process")
    if not all(issubclass(type(cell), CODE) for cell in cells_of(site.function)):
        raise Unfit(f"{site.name} is a closure, whose variables are in no other process")


def code_of(site: Site, *more: object) -> str:
    check(site)
    code = Code(site, *more)
    for met in code.sites:
        if tags := GUARDED_TAGS.intersection(met.options.tags):
            raise Unfit(f"it rests on {met.name}, which is tagged {min(tags)}")
    return code.digest


def write_down(sites: Iterable[Site]) -> list[SavedLoader]:
    return [
        SavedLoader(name, site.caller, _namesakes(name).index(site), code_of(site))
        for site in sites
        for name in [name_of_site(site)]
    ]


def find(saved: SavedLoader, saved_ns: int) -> Site:
    try:
        if saved.module not in sys.modules and not saved.module.startswith("__"):
            importlib.import_module(saved.module)  # As the outer loader would, once it ran.
        site = _namesakes(saved.name)[saved.age]
        if site.table.cleared_ns < saved_ns and code_of(site) == saved.code:
            return site
    except Exception as error:
        raise_if_interruption(error)
    raise Outdated


def _namesakes(name: str) -> list[Site]:
    return [site for site in reversed(live_sites()) if name_of_site(site) == name]
