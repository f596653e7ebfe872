"""Telling the program's own code from Python's, installed packages' and ours."""

import functools
import os
import site
import sys

IMMUTABLE = 1 << 8  # The flag of a native class whose attributes cannot be set.
_OURS = os.path.dirname(os.path.dirname(__file__))


def site_folders() -> set[str]:
    """Where packages are installed. On Windows, `site` lists each prefix itself too."""
    return {*site.getsitepackages(), site.getusersitepackages()} - {sys.prefix, sys.base_prefix}


@functools.cache
def library_folders() -> tuple[str, ...]:
    """Each ends in a separator."""
    folders = {
        os.path.dirname(os.__file__),
        os.path.join(sys.base_prefix, "DLLs"),
        _OURS,
        *site_folders(),
    }
    return tuple(
        os.path.join(spell(each), "") for each in folders for spell in (str, os.path.realpath)
    )


def is_own_class(kind: type) -> bool:
    module = sys.modules.get(name := str(kind.__module__))
    if isinstance(file := getattr(module, "__file__", None), str):
        return not file.startswith(library_folders())
    return name.partition(".")[0] not in sys.stdlib_module_names


def is_data(kind: type) -> bool:
    """It compares by content, or is the program's. A library's other objects manage themselves."""
    return not issubclass(kind, type) and (kind.__eq__ is not object.__eq__ or is_own_class(kind))
