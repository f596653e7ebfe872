"""Stand-ins for other processes: a module's text, run afresh."""

import gc
import sqlite3
import sys
import textwrap
import types
from pathlib import Path

from support import IS_WINDOWS, python, write

from filecache import audit
from filecache._store import earlier, modules


def _without_the_tests(*args, real=modules.loaded, **options):
    """They are no part of the program in another process, and would take long to go through."""
    found, tests = real(*args, **options), str(Path(__file__).parents[1])
    return found._replace(own=[each for each in found.own if not each.file.startswith(tests)])


modules.loaded = _without_the_tests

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
        earlier.files.clear(), earlier._latest.clear()  # A new process has read nothing yet.
        module = sys.modules["program"] = types.ModuleType("program")
        vars(module).update({"STORE": self.store, **names})
        exec(PRELUDE + textwrap.dedent(source), vars(module))
        return module

    def stop(self):
        if module := sys.modules.pop("program", None):
            for value in vars(module).values():
                if type(value) is sqlite3.Connection:
                    value.close()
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


HEAD = """\
import json, os, sys
from pathlib import Path
from filecache import *
STORE = {store!r}
def ran(): print("RAN", file=sys.stderr)
"""
# On Windows no file's age is known, so each owes one extra run, in whichever process is running
# when the file settles. The counts would depend on the speed of the machine.
NO_EXTRA_RUN = """\
import filecache._files.freshness
filecache._files.freshness._longest_tick_ns = lambda *times: 0
"""


class Scripts:
    """Real processes that share a store. A loader calls ``ran()`` to be counted."""

    def __init__(self, top):
        self.top = top
        self.head = HEAD + NO_EXTRA_RUN if IS_WINDOWS else HEAD
        self.stderr = ""

    def put(self, name, *parts):
        return write(self.top / name, "\n".join(map(textwrap.dedent, parts)))

    def script(self, name, *parts):
        return self.put(name, self.head.format(store=str(self.top / "store")), *parts)

    def run(self, name, *args, cwd=".", **env):
        """Return what it printed, and how many loaders ran."""
        done = python("-B", self.top / name, *args, cwd=self.top / cwd, **env)
        assert done.returncode == 0, done.stderr
        self.stderr = done.stderr.replace("RAN\n", "")
        return done.stdout.strip(), done.stderr.count("RAN")
