"""The compiled accelerator, if it was built and is wanted."""

import importlib
import os
from typing import Any

from .interrupts import try_foreign

_IS_WANTED = os.environ.get("FILECACHE_NO_SPEEDUPS", "0") in ("", "0")

compiled: Any = try_foreign(importlib.import_module, "filecache._speedups") if _IS_WANTED else None
