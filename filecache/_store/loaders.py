"""The loaders that a stored one calls: which code made their results, and finding them again."""

import contextlib
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedIOBase
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .._base.interrupts import try_foreign
from .._cache.load import Load
from .._cache.plug_in import PlugIn
from .._cache.registry import live_sites
from .._cache.site import Site, site_of
from .bytecode import facts_of
from .code import Code
from .effects import extend_snapshot
from .encoding import CODE, Encoder, name_of_site
from .entry import FORMAT, Reader
from .errors import Outdated, Unstorable, attempt
from .modules import module_of, variables_of
from .value_digest import cells_of


class Provenance(NamedTuple):
    """What made a result: its code, and the stored entries that it is or depends on."""

    code: Code | None
    entries: Sequence[tuple[object, str, str]] = ()  # By the backend's key, the group and the name.


class CodeRecorder(PlugIn):
    """It serves the sites that a stored loader calls, or may call."""

    def __init__(self) -> None:
        # For each, whether it may have entries from before we began to record its code.
        self.sites = weakref.WeakKeyDictionary[Site, bool]()

    async def start(self, load: Load) -> None:
        is_wanted = load.recording.inherited or load.site in self.sites
        if is_wanted and not store_of(load.site):
            load.provenance = Provenance(attempt(None, _describe, load))

    def finish(self, load: Load) -> None:
        if load.provenance and not store_of(load.site):
            extend_snapshot(load)

    def forget(self, site: Site | None, key: object) -> bool:
        if site and site in self.sites and not store_of(site):
            forget_callers(site)
        return False

    def add(self, sites: Iterable[Site], drops_earlier_entries: bool = False) -> None:
        """Any code may have made those entries, so they must go before a load that is stored."""
        for site in sites:
            if self.sites.setdefault(site, not store_of(site)) and drops_earlier_entries:
                self.sites[site] = False
                for slot in site.table.all_slots():
                    if slot.entry and slot.entry.deps.provenance is None:
                        site.table.invalidate(slot.key)


code_recorder = CodeRecorder()


def _describe(load: Load) -> Code | None:
    check(site := load.site)
    encoder, shared = Encoder(), load.recording.shared
    if (owner := load.instance) is not None:
        encoder.code.append(owner if isinstance(owner, type) else type(owner))
    for part in load.key:
        # The outer loader made it, and that one's code counts.
        with contextlib.suppress(Unstorable):
            encoder.encode(part)
    # Once for all of its keys within an outer load, even if it fails.
    subject = (CodeRecorder, site, *dict.fromkeys(map(id, encoder.code)))
    if subject not in shared:
        shared[subject] = None
        shared[subject] = Code.of(site, encoder.code)
    return shared[subject]  # type: ignore[no-any-return]


def check(site: Site) -> None:
    """Refuse a loader that its namesake in another process cannot stand in for."""
    if not all(issubclass(type(cell), CODE) for cell in cells_of(site.function)):
        raise Unstorable(f"{site.name} is a closure, whose variables are in no other process")


def write_down(sites: Iterable[Site]) -> list[tuple[str, str, int]]:
    """Each has a name, a module, and a count of the newer sites with that name, as lambdas have."""
    named = ((name_of_site(site), site) for site in sites)
    return [(name, site.caller, _namesakes(name).index(site)) for name, site in named]


def find(saved_ns: int, name: str, module: str, age: int) -> Site:
    import_again(module)
    if age >= len(found := _namesakes(name)) or found[age].table.cleared_ns >= saved_ns:
        raise Outdated(f"loader {name}")
    return found[age]


def import_again(name: str) -> None:
    """As the loader would, once it ran."""
    if name not in sys.modules and name[:2] != "__" and try_foreign(__import__, name) is None:
        raise Outdated(f"module {name}")


def named_by(site: Site) -> Iterator[Site]:
    """The loaders that its code names so far, found without describing any value."""
    functions = [site.function]
    for function in functions:  # It grows.
        if type(function) is not FunctionType or module_of(function.__globals__).kind("") != "own":
            continue
        for use in facts_of(function.__code__).uses:
            value = function.__globals__.get(use.names[0])
            for name in use.names[1:]:
                value = variables_of(value).get(name) if type(value) is ModuleType else value
            if inner := site_of(value):
                yield inner
                value = inner.function
            if type(value) is FunctionType and value not in functions:
                functions.append(value)


def _namesakes(name: str) -> list[Site]:
    return [site for site in reversed(live_sites()) if name_of_site(site) == name]


def store_of(site: Site) -> Any:
    return next((each for each in site.plug_ins if hasattr(each, "backend")), None)


def forget_callers(site: Site) -> None:
    """Void the stored results of the loaders that called it, for every process."""
    name = name_of_site(site)

    def has_called(file: BufferedIOBase) -> bool:
        reader = Reader(file)
        return reader.format == FORMAT and name in (each[0] for each in reader.header["loaders"])

    def forget(backend: Any) -> None:
        for group in backend.groups():
            is_own = group == getattr(store_of(site), "group", None)
            for entry in () if is_own else backend.names(group):
                if attempt(None, backend.read, group, entry, has_called):
                    backend.delete(group, entry)

    backends = (getattr(store_of(each), "backend", None) for each in live_sites())
    for backend in {each.key: each for each in backends if each}.values():
        attempt(None, forget, backend)
