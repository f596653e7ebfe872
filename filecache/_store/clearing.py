"""Clearing a loader voids the stored results of those that called it, for every process."""

from io import BufferedIOBase
from typing import Any

from .._cache.registry import live_sites
from .._cache.site import Site
from .entry import FORMAT, Reader
from .errors import attempt
from .spelling import name_of_site


def store_of(site: Site) -> Any:
    return next((each for each in site.plug_ins if hasattr(each, "shelf")), None)


def forget_callers(site: Site) -> None:
    name = name_of_site(site)

    def has_called(file: BufferedIOBase) -> bool:
        reader = Reader(file)
        return reader.format == FORMAT and name in (each[0] for each in reader.header["loaders"])

    def forget(shelf: Any) -> None:
        for group in shelf.groups():
            is_own = group == getattr(store_of(site), "group", None)
            for entry in () if is_own else shelf.names(group):
                if attempt(None, shelf.read, group, entry, has_called):
                    shelf.delete(group, entry)

    shelves = (getattr(store_of(each), "shelf", None) for each in live_sites())
    for shelf in {each.key: each for each in shelves if each}.values():
        attempt(None, forget, shelf)
