"""Clearing a loader voids the stored results of those that called it, for every process."""

from functools import partial
from io import BufferedIOBase
from typing import Any

from .._cache.registry import live_sites
from .._cache.site import Site
from .entry import FORMAT, Reader
from .errors import attempt
from .spelling import name_of_site


def forget_callers(site: Site) -> None:
    name = name_of_site(site)

    def has_called(file: BufferedIOBase) -> bool:
        reader = Reader(file)
        return reader.format == FORMAT and name in (each[0] for each in reader.header["loaders"])

    def forget(shelf: Any) -> None:
        for group in shelf.groups():
            is_own = group == getattr(site.backing, "group", None)
            for entry in () if is_own else shelf.names(group):
                if attempt(None, partial(shelf.read, group, entry, has_called)):
                    shelf.delete(group, entry)

    shelves = (getattr(each.backing, "shelf", None) for each in live_sites())
    for shelf in {each.key: each for each in shelves if each}.values():
        attempt(None, partial(forget, shelf))
