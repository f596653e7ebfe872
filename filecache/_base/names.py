"""Whether another process can find something by its name."""

import sys
from functools import reduce
from types import MethodType
from typing import Any


def is_importable(code: Any) -> bool:
    home = sys.modules.get(getattr(code, "__module__", ""))
    names = getattr(code, "__qualname__", "").split(".")
    found: Any = reduce(lambda at, name: getattr(at, name, None), names, home)
    return found is code or (type(found) is MethodType and found.__func__ is code)
