"""Stand-ins for other processes: a module's text, run afresh."""

import gc
import sys
import textwrap
import types

from filecache import audit

PRELUDE = """
import os
from pathlib import Path
from filecache import *
runs = []
"""


class Program:
    """Each `start` gives new sites, with nothing in memory, that have the names of the last."""

    def __init__(self, store):
        self.store = store

    def start(self, source, **names):
        self.stop()
        module = sys.modules["program"] = types.ModuleType("program")
        vars(module).update({"STORE": self.store, **names})
        exec(PRELUDE + textwrap.dedent(source), vars(module))
        return module

    def stop(self):
        if module := sys.modules.pop("program", None):
            vars(module).clear()

    def call(self, source, *args, **names):
        """Return what ``load`` returns, and how many loaders ran."""
        module = self.start(source, **names)
        return module.load(*args), len(module.runs)


def causes(code):
    gc.collect()  # The sites of stopped programs.
    return [each.cause for each in audit() if each.code == code and "program" in each.site]


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())
