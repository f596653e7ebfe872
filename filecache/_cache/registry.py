"""Every live site."""

from typing import TYPE_CHECKING

from .._base.weak import Living
from .._files.descriptors import let_go_of_all
from .._files.freshness import forget_records
from .._files.frozen import freeze_for_good
from .._files.paths import AnyPath
from .plug_in import installed

if TYPE_CHECKING:
    from .site import Site

_sites = Living["Site"]()


def clear_all() -> None:
    """Empty the memory of every ``@cached_by_file`` loader. Results on disk stay."""
    empty_memory()
    let_go_of_all()


def empty_memory() -> None:
    for site in live_sites():
        site.table.clear()
    forget_records()
    for plug_in in installed.all:
        plug_in.forget(None, None)


def freeze(*paths: AnyPath) -> None:
    """Keep filecache from opening *paths* for the rest of this process, and empty every cache."""
    freeze_for_good(paths)
    empty_memory()


def register(site: "Site") -> None:
    _sites.add(site)


def live_sites() -> list["Site"]:
    return sorted(_sites.members(), key=lambda site: site.name)


def successor_of(site: "Site", code: object) -> "Site | None":
    """The newest site of that name whose loader has *code*, as after a module's reload."""
    others = (
        each for each in _sites.members()[::-1] if each.name == site.name and each is not site
    )
    return next((each for each in others if getattr(each.loader, "__code__", None) is code), None)
