"""A digest of a loader's code: its own, and that of the functions and values that it names.

Comments, line numbers and file names do not count. As with `spelling`, a change here needs a new
format number.
"""

import functools
import os
import sys
from collections import defaultdict
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

from ..._files.interrupts import raise_if_interruption
from ..site import Site
from ..wrapper import CachedFunction
from . import bytecode
from .bytecode import Use
from .spelling import CODE, Speller, Unfit, digest, module_name, name_of

# In items of one global, where 1,000 bytes count as one.
HEAVY = 1000  # From here on it is digested once, not on each miss.
MAX_WEIGHT = 200_000

_WRAPPERS = (
    (staticmethod, "__func__"),
    (classmethod, "__func__"),
    (property, "fget"),
    (functools.cached_property, "func"),
    (type(functools.cache(id)), "__wrapped__"),
)
_FIELDS = ("__annotations__", "__pydantic_fields__")

_heavy: dict[str, "Portrait"] = {}


class Code:
    def __init__(self, site: Site, *more: object) -> None:
        package = site.caller.partition(".")[0]
        roots = [Portrait(root, "an argument", package) for root in (site, *more)]
        portraits, written = list(roots), set()
        by_place: dict[str, dict[int, Portrait]] = defaultdict(dict)
        for portrait in portraits:  # It grows.
            for space, use in portrait.uses:
                if (found := _look_up(space, use.names, package)) is None:
                    continue
                place, value = found
                if use.is_written:  # The code's own state, such as a counter, and no constant.
                    written.add(place)
                    value = value if issubclass(type(value), CODE) else type(value)
                if id(value) not in by_place[place]:
                    portraits.append(new := _portrait_of(value, place, package))
                    by_place[place][id(value)] = new
        constants = {place: by_place[place].values() for place in sorted(by_place.keys() - written)}
        if large := [
            p.place for group in (roots, *constants.values()) for p in group if not p.digest
        ]:
            raise Unfit(f"its code names {large[0]}, which is too large or deep to compare")
        self.sites = [site for portrait in portraits for site in portrait.sites]
        bodies = sorted({body for portrait in portraits for body in portrait.bodies})
        values = [(place, sorted({p.digest for p in group})) for place, group in constants.items()]
        self.digest = digest(([root.digest for root in roots], bodies, values))


class _TooLarge(Exception):
    pass


class Portrait(Speller):
    """Of one value, as far as its functions' globals. What has no content goes by its type."""

    def __init__(self, value: object, place: str, package: str) -> None:
        super().__init__()
        self.value, self.place, self._package = value, place, package
        self.sites: list[Site] = []
        self.bodies: set[str] = set()
        self.uses: list[tuple[dict[str, Any], Use]] = []
        self.weight = self._opaque = 0
        self._entered: dict[int, tuple[int, object]] = {}  # Held, so that each id stays its own.
        try:
            self.digest = digest(self.spell(value))
        except (_TooLarge, RecursionError) as error:
            raise_if_interruption(error)
            self.digest, self.weight = "", MAX_WEIGHT
        self._entered.clear()

    def spell(self, value: Any) -> object:
        if type(value) is str or type(value) is bytes:
            self._weigh(len(value) // 1000)
        return super().spell(value)

    def container(self, value: Any) -> object:
        if not isinstance(value, tuple | frozenset) and not self._enter(value):
            return "again", self._entered[id(value)][0]
        self._weigh(len(value))
        return super().container(value)

    def buffer(self, content: memoryview) -> object:
        self._weigh(len(content) // 1000)
        return super().buffer(content)

    def named(self, code: Any) -> object:
        kind = type(code)
        if issubclass(kind, CachedFunction):
            return self.other(code._self_site)
        name = name_of(code)
        home = str(code.__globals__.get("__name__") if kind is FunctionType else name)
        if issubclass(kind, ModuleType) or self._enter(code):
            if not _is_the_programs(home, self._package):
                version = _variables(sys.modules.get(home.partition(".")[0])).get("__version__")
                ours = _variables(code) if kind is FunctionType else {}  # As in singledispatch.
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
            self.sites.append(value)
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
        except (_TooLarge, RecursionError):
            raise
        except Exception as error:
            raise_if_interruption(error)
        self._opaque += 1
        return name_of(kind)

    def _function(self, function: FunctionType) -> object:
        body, uses = bytecode.read(function.__code__)
        self.bodies.add(body)
        self.uses += ((function.__globals__, use) for use in uses)
        return body, self.spell(
            (function.__defaults__, function.__kwdefaults__, cells_of(function))
        )

    def _enter(self, value: object) -> bool:
        is_new = id(value) not in self._entered
        self._entered.setdefault(id(value), (len(self._entered), value))
        return is_new

    def _weigh(self, items: int) -> None:
        self.weight += items
        if self.weight > MAX_WEIGHT:
            raise _TooLarge


def cells_of(function: Any) -> list[object]:
    """What a closure has captured so far."""
    found: list[object] = []
    cells = getattr(function, "__closure__", None) or ()
    for name, cell in zip(function.__code__.co_freevars if cells else (), cells, strict=True):
        try:
            if name != "__classdict__":  # For lazy annotations. It has all a metaclass's notes.
                found.append(cell.cell_contents)
        except ValueError as error:  # Not assigned yet.
            raise_if_interruption(error)
    return found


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
        if is_closed or name not in _variables(value):
            break
        place = f"{module_name(value.__name__) if is_module else place}.{name}"
        value = _variables(value)[name]
    return place, value


def _portrait_of(value: object, place: str, package: str) -> Portrait:
    if (known := _heavy.get(place)) is not None and known.value is value:
        return known
    if (new := Portrait(value, place, package)).weight >= HEAVY:
        _heavy[place] = new
    return new


def _variables(value: object) -> dict[str, Any]:
    """Without running any of its code, as a lazy object's would be."""
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except (AttributeError, TypeError, RuntimeError) as error:
        raise_if_interruption(error)
        return {}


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
    about = _variables(sys.modules.get(package))
    is_installed = "-packages" in str(about.get("__file__") or about.get("__path__"))
    return package in (own_package, "__main__") or not is_installed
