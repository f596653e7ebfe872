"""Reuse a loader's result until its file changes, same-size edits included."""

from . import _pickles as _pickles
from ._audit.findings import Finding, audit
from ._audit.listing import SiteInfo, list_sites
from ._cache.decorator import cached_by_file
from ._cache.registry import clear_all
from ._files.frozen import freeze, frozen
from ._files.version import (
    RACY_MTIME_WINDOW_NS,
    FileVersion,
    Signature,
    file_cache_version,
    file_signature,
)
from ._graph.glob import Glob
from ._graph.reads import depends_on, read_bytes, read_text
from ._graph.stamp import Stamp

__all__ = [
    "RACY_MTIME_WINDOW_NS",
    "FileVersion",
    "Finding",
    "Glob",
    "Signature",
    "SiteInfo",
    "Stamp",
    "audit",
    "cached_by_file",
    "clear_all",
    "depends_on",
    "file_cache_version",
    "file_signature",
    "freeze",
    "frozen",
    "list_sites",
    "read_bytes",
    "read_text",
]
