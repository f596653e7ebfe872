"""What importing costs a library that depends on us."""

import json

import pytest
from support import python

import filecache

HEAVY = ["asyncio", "filecache._audit", "filecache._store", "wrapt"]


def loaded_after(code):
    script = (
        f"import json, sys; {code}; print(json.dumps([m for m in {HEAVY} if m in sys.modules]))"
    )
    return json.loads(python("-c", script).stdout)


def test_a_watcher_loads_neither_wrapt_nor_asyncio():
    assert loaded_after("import filecache; filecache.Watcher('README.md').changed()") == []


def test_a_watcher_does_not_load_inspect():
    # `logging` loads it on Python 3.14, so forget that first.
    code = (
        "import logging, sys; [sys.modules.pop(m, 0) for m in ('inspect', 'dataclasses')];"
        "import filecache; filecache.Watcher('README.md'); print('inspect' in sys.modules)"
    )
    assert python("-c", code).stdout.strip() == "False"


def test_wrapt_comes_with_the_first_decoration_and_the_audit_when_asked():
    assert loaded_after("from filecache import cached_by_file, clear_all; clear_all()") == []
    after = loaded_after("from filecache import cached_by_file; cached_by_file('x')(lambda: 1)()")
    assert set(after) - {"asyncio"} == {"wrapt"}  # wrapt 2 imports asyncio itself.


def test_every_public_name_is_listed_and_found():
    assert set(filecache.__all__) <= set(dir(filecache))
    assert all(hasattr(filecache, name) for name in filecache.__all__)
    with pytest.raises(AttributeError, match="has no attribute 'cached'"):
        _ = filecache.cached
