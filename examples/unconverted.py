"""Two caches as people write them, for ``filecache scan`` to find."""

import json
import os
from functools import lru_cache
from pathlib import Path

_keys = {}


def api_keys(path):
    st = os.stat(path)
    version = (st.st_mtime_ns, st.st_size)
    if path not in _keys or _keys[path][0] != version:
        _keys[path] = version, json.loads(Path(path).read_text())
    return _keys[path][1]


@lru_cache
def allowlist():
    return frozenset(Path("allowlist.txt").read_text().split())
