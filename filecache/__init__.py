"""Reuse a loader's result until its file changes, same-size edits included."""

import typing as _typing

from ._decorator import cached_by_file
from ._fingerprint import (
    RACY_MTIME_WINDOW_NS,
    FileVersion,
    Signature,
    file_cache_version,
    file_signature,
)
from ._frozen import freeze, frozen
from ._glob import Glob
from ._reads import depends_on, read_bytes, read_text
from ._registry import clear_all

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

if _typing.TYPE_CHECKING:
    from ._audit import Finding, audit
    from ._listing import SiteInfo, list_sites
    from ._stamp import Stamp
else:
    # Imported on first use: with dataclasses and json, these would double the import time.
    _LAZY = {
        "Finding": "._audit",
        "audit": "._audit",
        "SiteInfo": "._listing",
        "list_sites": "._listing",
        "Stamp": "._stamp",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]
