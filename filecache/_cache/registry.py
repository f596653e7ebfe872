"""Every live site."""

import itertools
import weakref

from .._files.freshness import forget_records
from .._files.frozen import after_freeze
from .._files.weak import on_death
from .site import Site

_sites: dict[int, weakref.ref[Site]] = {}
_serials = itertools.count()


def clear_all() -> None:
    """Call ``cache_clear()`` on every site."""
    for site in live_sites():
        site.table.clear()
    forget_records()


# Once the whole process is frozen, no value from before may be served.
after_freeze.append(clear_all)


def register(site: Site) -> None:
    serial = next(_serials)
    _sites[serial] = on_death(site, _sites.pop, serial)


def live_sites() -> list[Site]:
    sites = [site for reference in _sites.copy().values() if (site := reference())]
    return sorted(sites, key=lambda site: site.name)
