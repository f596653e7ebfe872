"""Entries that 0.2.0 wrote. They record no source and no place, only one digest of live code.

That digest must never change, blind spots and all. So such an entry is served only if nothing could
have slipped past it, and is then saved in format 2.
"""

import functools
import os
import sys
from collections import defaultdict
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from .._base.interrupts import raise_if_interruption
from .._cache.site import Loader, Site, site_of
from . import files, packages, place
from .bytecode import Use, facts_of
from .code import PYTHON
from .entry import Header
from .errors import Outdated
from .loaders import SavedLoader
from .modules import variables_of
from .portrait import cells_of
from .program import Program
from .source import Source
from .spelling import CODE, TooLarge, Weighing, digest, module_name, name_of

# Where our public names were in 0.2.0. The digests hold these, wherever the code has moved since.
_HOMES = {
    name: f"filecache.{module}"
    for module, names in {
        "_audit.findings": "audit",
        "_audit.listing": "SiteInfo list_sites",
        "_audit.rules": "Finding",
        "_cache.decorator": "cached_by_file",
        "_cache.registry": "clear_all",
        "_files.frozen": "freeze frozen",
        "_files.version": "file_cache_version file_signature",
        "_graph.answers": "depends_on_value",
        "_graph.reads": "depends_on list_dir open_file read_bytes read_text",
        "_graph.watcher": "Watcher",
        "_testing.coarse": "coarse_clock",
    }.items()
    for name in names.split()
}
_WRAPPERS = (
    (staticmethod, "__func__"),
    (classmethod, "__func__"),
    (property, "fget"),
    (functools.cached_property, "func"),
    (type(functools.cache(id)), "__wrapped__"),
)
_FIELDS = ("__annotations__", "__pydantic_fields__")


def check_outer(header: Header, site: Site, arguments: list[object]) -> None:
    if (header["python"], header["code"]) != (PYTHON, digest_of(site, *arguments)):
        raise Outdated("its code, globals or Python")


def check(header: Header, program: Program, inner: dict[Site, SavedLoader]) -> None:
    for site, saved in inner.items():
        if digest_of(site) != saved.code:
            raise Outdated(f"loader {saved.name}")
    program.add_late_modules(None)
    given = place.given_paths(program.codes)
    if (
        place.asks_where(program.codes)
        or any(_was_unseen(label, program) for code in program.codes for label in code.parts)
        or not all(place.is_below(path, given) for path in files.paths_in(header))
        or any(code.computes_imports() for code in program.codes)
    ):
        raise Outdated("its format, which does not say where it was made")
    source = Source(program.codes, ())
    installs = map(packages.changed_ns, (found := source.write_down())["packages"])
    if found["variables"] or max(source.modified_ns, *installs, 0) > header["saved_ns"]:
        raise Outdated("its format, which does not say what its source was")


def _was_unseen(label: str, program: Program) -> bool:
    """Tell whether it is a value that could have differed, with no change to any file."""
    kind, _, name = label.partition(" ")
    if kind != "global":
        return kind == "variable" and name != "TZ"
    is_dunder = name.endswith("__") and not name.endswith(".__name__")
    return is_dunder or label in program.late or any(label in c.written for c in program.codes)


def digest_of(site: Site, *more: object) -> str:
    package = site.caller.partition(".")[0]
    roots = [_Portrait(root, package) for root in (site, *more)]
    portraits, written = list(roots), set()
    by_name: dict[str, dict[int, _Portrait]] = defaultdict(dict)
    for portrait in portraits:  # It grows.
        for space, use in portrait.uses:
            if (found := _look_up(space, use.names, package)) is None:
                continue
            name, value = found
            if use.is_written:
                written.add(name)
                value = value if issubclass(type(value), CODE) else type(value)
            if id(value) not in by_name[name]:
                portraits.append(new := _Portrait(value, package))
                by_name[name][id(value)] = new
    bodies = sorted({body for portrait in portraits for body in portrait.bodies})
    values = [
        (name, sorted({each.digest for each in by_name[name].values()}))
        for name in sorted(by_name.keys() - written)
    ]
    return digest(([root.digest for root in roots], bodies, values))


class _Portrait(Weighing):
    def __init__(self, value: object, package: str) -> None:
        self.value, self._package = value, package
        self.bodies: set[str] = set()
        self.uses: list[tuple[dict[str, Any], Use]] = []
        self._opaque = 0
        super().__init__(value)

    def named(self, code: Any) -> object:
        kind = type(code)
        if issubclass(kind, Loader):
            return self.other(site_of(code))
        name = name_of(code)
        if name.startswith("filecache.") and (own := name.rpartition(".")[2]) in _HOMES:
            name = f"{_HOMES[own]}.{own}"
        home = str(code.__globals__.get("__name__") if kind is FunctionType else name)
        if issubclass(kind, ModuleType) or self._enter(code):
            if not _is_the_programs(home, self._package):
                top = home.partition(".")[0]
                about = {} if top == "filecache" else variables_of(sys.modules.get(top))
                version = about.get("__version__")
                ours = variables_of(code) if kind is FunctionType else {}  # As in singledispatch.
                return (
                    name,
                    str(version),
                    self.spell((ours.get("__wrapped__"), ours.get("registry"))),
                )
            if kind is FunctionType:
                return self._function(code)
            if issubclass(kind, type):
                return name, self.spell((code.__bases__, _members_of(code)))
        return name

    def other(self, value: Any) -> object:
        kind = type(value)
        if not self._enter(value):
            return "again", self._entered[id(value)][0]
        if kind is Site:
            return self.spell((value.loader, value.fixed, value.options.always_digest))
        if kind is MappingProxyType:
            return self.spell(dict(value))
        for wrapper, attribute in _WRAPPERS:
            if issubclass(kind, wrapper):
                return self.spell(getattr(value, attribute))
        opaque = self._opaque
        try:
            if hasattr(kind, "__wrapped__"):  # One of wrapt's.
                return self.spell((value.__wrapped__, getattr(value, "_self_wrapper", None)))
            if value is not os.environ and not hasattr(kind, "__next__"):
                content = self.reduced(value)
                # A library's object with a lock or a socket in it is a service, and no value.
                if self._opaque == opaque or _is_the_programs(kind.__module__, self._package):
                    return content
        except (TooLarge, RecursionError):
            raise
        except Exception as error:
            raise_if_interruption(error)
        self._opaque += 1
        return name_of(kind)

    def _function(self, function: FunctionType) -> object:
        self.bodies.add(body := (facts := facts_of(function.__code__)).digest)
        self.uses += ((function.__globals__, use) for use in facts.uses)
        return body, self.spell(
            (function.__defaults__, function.__kwdefaults__, cells_of(function))
        )


def _look_up(space: dict[str, Any], names: list[str], package: str) -> tuple[str, object] | None:
    """Follow ``args.sep`` as far as it is plain data, so that the other attributes do not count."""
    if names[0] not in space or names[0].startswith("__"):
        return None
    place, value = f"{module_name(space.get('__name__'))}.{names[0]}", space[names[0]]
    for name in names[1:]:
        is_module = issubclass(type(value), ModuleType)
        is_closed = (
            not _is_the_programs(value.__name__, package)
            if is_module
            else issubclass(type(value), CODE)
        )
        if is_closed or name not in variables_of(value):
            break
        place = f"{module_name(value.__name__) if is_module else place}.{name}"
        value = variables_of(value)[name]
    return place, value


def _members_of(kind: type) -> list[tuple[str, object]]:
    return [
        (name, member)
        for name, member in sorted(vars(kind).items())
        if not name.startswith("__") or type(member) is FunctionType or (name in _FIELDS and member)
    ]


def _is_the_programs(module: str, own_package: str) -> bool:
    """As opposed to the standard library's, or an installed package's."""
    package = module_name(module.partition(".")[0])
    if package == "filecache" or package in sys.stdlib_module_names:
        return False
    about = variables_of(sys.modules.get(package))
    is_installed = "-packages" in str(about.get("__file__") or about.get("__path__"))
    return package in (own_package, "__main__") or not is_installed
