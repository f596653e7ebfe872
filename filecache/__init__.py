"""Reuse a loader's result until its file changes, same-size edits included.

pytest loads a plugin from this package, which it must take as it is: PYTEST_DONT_REWRITE
"""

import importlib as _importlib
import typing as _typing

from . import _pickles as _pickles
from ._cache.registry import clear_all, freeze
from ._files.frozen import frozen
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
from ._loader.plug_ins import read_entry
from ._loader.watcher import Watcher

# These are imported when they are first asked for, so that a library with a Watcher stays light.
if _typing.TYPE_CHECKING:
    from ._audit.explain import explain
    from ._audit.explanation import Explanation
    from ._audit.findings import audit
    from ._audit.listing import SiteInfo, list_sites
    from ._audit.rules import Finding
    from ._loader.decorator import cached_by_file
else:
    _LATER = {
        "explain": "._audit.explain",
        "Explanation": "._audit.explanation",
        "audit": "._audit.findings",
        "SiteInfo": "._audit.listing",
        "list_sites": "._audit.listing",
        "Finding": "._audit.rules",
        "cached_by_file": "._loader.decorator",
    }

    def __getattr__(name):
        if name == "load_ipython_extension":  # For `%load_ext` alone.
            return getattr(_importlib.import_module("._loader.plug_ins", __name__), name)
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(_LATER[name], __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__():
        return sorted({*globals(), *_LATER})


__all__ = [
    "RACY_MTIME_WINDOW_NS",
    "Explanation",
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
    "explain",
    "file_cache_version",
    "file_signature",
    "freeze",
    "frozen",
    "list_dir",
    "list_sites",
    "open_file",
    "read_bytes",
    "read_entry",
    "read_text",
]
