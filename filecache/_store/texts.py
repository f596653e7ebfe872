"""The source that each module was loaded from, as far as that can be known.

A file that has changed since the process loaded it says nothing about the code that runs.
"""

import functools
import os
import sys
import traceback
from hashlib import sha256
from types import CodeType

from .._base import clock
from .._base.interrupts import try_foreign, try_io
from .._files.content import read_whole
from .._files.version import last_change_ns
from .bytecode import facts_of
from .errors import Unstorable
from .modules import Module, Space, module_of
from .outline import Outline, compile_quietly

# By file: the module's globals and spec, of which a reload makes a new one, and its text.
_kept: dict[str, tuple[Space, object, "Text"]] = {}


class Text:
    def __init__(self, module: Module, running: CodeType | None) -> None:
        self._content = read_whole(module.file, os.stat(module.file))[0]
        self._is_main, self.file, self.running = module.name == "__main__", module.file, running
        self.digest = sha256(self._content).hexdigest()[:16]
        is_young = last_change_ns(os.stat(module.file)) > clock.STARTED_NS
        self.has_moved_on = is_young and module.space is not None and not self._is_running()

    @functools.cached_property
    def outline(self) -> Outline | None:
        """None if it is not Python's source, as an extension is not."""
        return try_foreign(Outline, self._content, self._is_main)

    def _is_running(self) -> bool:
        compiled = self.running and try_foreign(compile_quietly, self._content)
        return bool(compiled and facts_of(self.running).digest == facts_of(compiled).digest)


def text_of(module: Module) -> Text | None:
    """Return None if there is no file to read, as in a notebook or a zip file."""
    text = _read(module, None)
    if text is not None and text.has_moved_on:
        raise Unstorable(f"the source of {module.name} has changed since this process loaded it")
    return text


def keep_running() -> None:
    """Read the modules whose top-level code is running, while we can see what that is."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            module = module_of(frame.f_globals)
            if frame.f_code.co_filename == module.file:
                _read(module, frame.f_code)


def _read(module: Module, running: CodeType | None) -> Text | None:
    spec = (module.space or {}).get("__spec__")
    kept = _kept.get(module.file)
    # A script that is run again in the same globals has a new code object, and no spec.
    if kept and kept[0] is module.space and kept[1] is spec and running in (None, kept[2].running):
        return kept[2]
    if isinstance(text := try_io(Text, module, running), Exception):
        return None
    if module.space is not None:
        _kept[module.file] = (module.space, spec, text)
    return text
