"""Reuse a loader's result until its file changes, same-size edits included.

pytest loads a plugin from this package, which it must take as it is: PYTEST_DONT_REWRITE
"""

from . import _pickles as _pickles
from ._audit.findings import audit
from ._audit.listing import SiteInfo, list_sites
from ._audit.rules import Finding
from ._cache.registry import clear_all
from ._files.frozen import freeze, frozen
from ._files.version import (
    RACY_MTIME_WINDOW_NS,
    FileVersion,
    Signature,
    file_cache_version,
    file_signature,
)
from ._graph.answer import depends_on_value
from ._graph.glob import Glob
from ._graph.reads import depends_on, list_dir, open_file, read_bytes, read_text
from ._graph.stamp import Stamp
from ._loader.decorator import cached_by_file
from ._loader.watcher import Watcher

__all__ = [
    "RACY_MTIME_WINDOW_NS",
    "FileVersion",
    "Finding",
    "Glob",
    "Signature",
    "SiteInfo",
    "Stamp",
    "Watcher",
    "audit",
    "cached_by_file",
    "clear_all",
    "depends_on",
    "depends_on_value",
    "file_cache_version",
    "file_signature",
    "freeze",
    "frozen",
    "list_dir",
    "list_sites",
    "open_file",
    "read_bytes",
    "read_text",
]
