"""The files of loaders that are tagged ``secret`` or ``allowlist``. No digest may give one away."""

from .._graph.dependency_set import DependencySet
from .options import GUARDED_TAGS
from .registry import live_sites
from .site import Site

_MAX_REMEMBERED = 1000  # A service may have a file for each token.

_remembered: set[str] = set()  # A file is still a secret when the entry that read it has gone.


def note_if_guarded(site: Site, deps: DependencySet) -> None:
    if GUARDED_TAGS.intersection(site.options.tags) and len(_remembered) < _MAX_REMEMBERED:
        _remembered.update(_paths_of(deps))


def guarded_paths() -> set[str]:
    sites = (site for site in live_sites() if GUARDED_TAGS.intersection(site.options.tags))
    entries = (entry for site in sites for slot in site.table.all_slots() if (entry := slot.entry))
    return _remembered.union(*(_paths_of(entry.deps) for entry in entries))


def _paths_of(deps: DependencySet) -> set[str]:
    return {path for about, path in deps.described() if about.local_path}
