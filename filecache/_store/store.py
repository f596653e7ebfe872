"""One load's dealings with the store: a look before it runs, and a save after.

A call's first result is saved under a name for the call alone. Later versions go beside it, under
a few names for the call with this code and these globals.
"""

import inspect
import os
import re
import sys
import time
from collections.abc import Iterable
from functools import partial
from io import BufferedIOBase
from typing import Any, NamedTuple, cast

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._base.text import printable
from .._cache.keys import Key
from .._cache.load import REFRESH, Load
from .._cache.plug_in import PlugIn, installed
from .._cache.site import Site
from .._cache.table import Entry, Slot
from .._files.freshness import SETTLE_NS
from .._files.frozen import current_block
from .._graph.answer import AnswerDependency
from .._graph.dependency import Dependency
from .._graph.dependency_set import DependencySet
from .._graph.disk import add_file
from .._graph.file import FileDependency
from .._graph.recording import Recording
from . import earlier, effects, entry, files, loaders, questions, texts, upkeep
from .backends import SUFFIX, FolderBackend, MappingBackend
from .code import Code
from .encoding import Arguments, digest, name_of_site
from .errors import Damaged, Outdated, Unstorable, attempt, or_unstorable
from .loaders import Provenance, code_recorder
from .locks import LoadLock
from .notebook import CodeDependency
from .place import Place
from .program import Program, difference, stack_here
from .value_digest import label_of

_VERSIONS = 8  # For one call, code and globals. Another replaces the oldest.
_CALL_DIGITS = 24
_ISOLATED_HINT = "; with isolated=True, it would have been served"


class Store(PlugIn):
    """A site's part of a backend."""

    def __init__(self, backend: FolderBackend | MappingBackend, site: Site, remote: Any) -> None:
        """*remote* imports and returns the module that knows a ``UPath``."""
        self.backend, self.remote = backend, remote
        name, options = name_of_site(site), site.options.for_plug_ins
        self.group = f"{re.sub(r'[^A-Za-z0-9_.]', '', name)[-60:].strip('.')}-{digest(name)[:12]}"
        self.is_isolated, self.limit = options["isolated"], options["store_limit"]
        self.distrusts_until_ns = -1  # A clear did not get through.
        if options["follow"]:
            earlier.listen()
        if code_recorder not in installed.all:
            installed.switch(code_recorder)
        attempt(None, texts.keep_running)
        attempt(
            None, code_recorder.add, (each for each in loaders.named_by(site) if each is not site)
        )

    async def start(self, load: Load) -> None:
        if load.reuse != "never":
            load.kept = StoredCall(self, load)
            await load.loop.in_thread(load.kept.look, load.site)

    def finish(self, load: Load) -> None:
        if load.kept:
            effects.extend_snapshot(load, load.kept.found and load.kept.found.checksums)

    async def loaded(self, load: Load) -> None:
        result = load.slot.entry
        is_sound = result and result is load.result and result.is_sound and not result.deps.error
        if is_sound and load.kept and load.kept.should_save:
            await load.loop.in_thread(load.kept.save, load.site)

    def end(self, load: Load) -> None:
        if load.kept and load.kept.lock:
            load.kept.lock.end()
        load.kept = None

    def forget(self, site: Any, key: Key | None) -> bool:
        # A key does not hold a method's instance, so there we cannot tell one call from the rest.
        is_one = key is not None and site.keys.is_method is False
        call = attempt(site, lambda: _name_of_call(site, _arguments(site, key))) if is_one else ""

        if (count := 0 if call is None else attempt(site, self._delete, call)) is None:
            self.distrusts_until_ns = clock.system_ns()
        loaders.forget_callers(site)
        return bool(count)

    def _delete(self, call: str) -> int:
        names = self.backend.names(self.group)
        return sum(self.backend.delete(self.group, name) for name in names if name.startswith(call))


class Found(NamedTuple):
    value: Any
    checksums: object
    dependencies: list[Dependency]
    codes_by_site: dict[Site, Code]
    rerun_at_ns: int | None
    header: entry.Header

    def add_to(self, recording: Recording, since: int) -> None:
        for dep in self.dependencies:
            path = dep.describe().local_path
            recording.observer.has_relative_path |= bool(path) and not os.path.isabs(path)
            add_file(recording, dep) if isinstance(dep, FileDependency) else recording.add(dep)
        # Each loader stands in for its calls, so that clearing it still reaches this entry.
        for site, code in self.codes_by_site.items():
            deps = DependencySet((), {})
            deps.site_ref, deps.provenance = site.site_ref, Provenance(code)
            deps.began, deps.rerun_at_ns = since, self.rerun_at_ns
            recording.add_call(deps, site.table.any_key, None)
        effects.repeat_draws(self.header["draws"])


class StoredCall:
    found: Found | None = None
    lock: LoadLock | None = None
    should_save = False
    _record: tuple[str, entry.Chunk] = "", b""  # Of the program.
    _stood: object = None  # Versions that were fresh for an earlier load, and not now.
    _search: files.DependencyCheck | None = None  # Kept, so that a load need not hash again.

    def __init__(self, store: Store, load: Load) -> None:
        self._store, self._load = store, load
        self._site, self._recording = load.site, load.recording
        self._entries: list[tuple[object, str, str]] = []
        self._outdated: dict[str, tuple[int, float, str]] = {}  # When saved, its seconds, and why.
        # All that one outermost call uses counts as used at once, and none of it is evicted.
        self._used_ns: int = load.recording.shared.setdefault(Store, clock.system_ns())

    def look(self) -> None:
        """Supply the load with a result that holds, or else prepare to save the load's own."""
        site, load, recording = self._site, self._load, self._recording
        if not attempt(site, self._describe):  # An outer loader may be stored all the same.
            load.provenance = Provenance(attempt(None, _code_of, site))
            return
        load.provenance = Provenance(self._code, self._entries)
        found = None if load.reason is REFRESH else attempt(site, self._look_or_wait, load.began)
        if found and load.reuse == "take":
            found.add_to(recording, load.began)
            load.supply(found.value)
            self._note_call(found.header)
            self.found, load.remark = found, "found in the store"
            # Saving it again may spare the next process a long hash.
            self.should_save = bool(self._search and self._search.has_learnt)
        elif not found:
            # Inner loads inherit our stack, so they know of us even if they are in other threads.
            self._stack = recording.inherited + stack_here()
            recording.inherited = recording.inherited or self._stack
            attempt(None, lambda: code_recorder.add(Program([self._code]).sites(), True))
            self._before = len(sys.modules), effects.random_states(), time.monotonic()
            self.should_save = True
            load.remark = str(max(self._outdated.values(), default=[""])[-1])

    def save(self) -> None:
        if self._load.reason is REFRESH:  # Every version, and even if the new one cannot be saved.
            self._store.forget(self._site, self._load.key)
        attempt(self._site, self._save, self._load.slot, self._load.result)

    def _describe(self) -> bool:
        site = self._site
        if current_block.get() is not None:
            raise Unstorable("it was called in a frozen block")
        self._arguments = _arguments(site, self._load.key, self._load.instance)
        self._code = _code_of(site, self._arguments.code)
        call = _name_of_call(site, self._arguments)
        version = (
            self._code.digest
            if self._store.is_isolated
            else digest((self._code.digest, sys.argv[1:]))
        )
        self._names = [f"{call}{0:016}{SUFFIX}"]
        self._names += (f"{call}{version[:15]}{n}{SUFFIX}" for n in range(_VERSIONS))
        self._name = self._names[0]  # To save under.
        return True

    def _note_call(self, header: entry.Header) -> None:
        if not self._recording.is_inner:
            name, paths = self._site.name.rpartition(".")[2], [file[0] for file in header["files"]]
            attempt(None, earlier.note_call, name, paths)

    def _look_or_wait(self, since: int) -> Found | None:
        backend = self._store.backend
        if (found := self._look(since)) or not isinstance(backend, FolderBackend):
            return found
        folder = backend.make_folder(self._store.group)
        self.lock = lock = LoadLock(os.path.join(folder, f"{digest(self._names[1])[:16]}.tmp"))
        lock.take(2 * max((seconds for _, seconds, _ in self._outdated.values()), default=0))
        if os.access(os.path.join(folder, self._name), os.F_OK):
            found = self._look(since)
        if found or not self._recording.is_open:  # Its caller may have been cancelled.
            lock.end()
        return found

    def _look(self, since: int) -> Found | None:
        store, free = self._store, []
        self._outdated = {}
        for name in self._names:
            if found := store.backend.read(store.group, name, partial(self._try, name, since)):
                self._name = name
                self._note_uses([(store.group, name), *found.header["uses"]])
                return found
            if name not in self._outdated:
                free.append(name)
                # In a folder a look is cheap, and an earlier name may have been evicted.
                if name != self._names[0] and not isinstance(store.backend, FolderBackend):
                    break
        self._name = free[0] if free else min(self._names[1:], key=self._outdated.__getitem__)
        return None

    def _note_uses(self, uses: list[Any]) -> None:
        backend = self._store.backend
        for group, name in uses:
            backend.note_use(group, name, self._used_ns)
            self._entries.append((backend.key, group, name))
        self._site.warnings.found.pop("store-failed", None)

    def _try(self, name: str, since: int, file: BufferedIOBase) -> Found | None:
        try:
            return self._read(reader := entry.Reader(file), name, since)
        except (Damaged, Outdated) as why:  # A damaged one's name is free.
            raise_if_interruption(why)
            if isinstance(why, Outdated):
                remark = f"the stored entry differs in {printable(str(why))}"
                self._outdated[name] = reader.header["saved_ns"], reader.header["seconds"], remark
        return None

    def _read(self, reader: entry.Reader, name: str, since: int) -> Found:
        site, store, header = self._site, self._store, reader.header
        if reader.format != entry.FORMAT or header["name"] != f"{store.group}-{name}":
            raise Damaged
        if header["saved_ns"] <= store.distrusts_until_ns:
            raise Outdated("its age")
        if 0 < (header["rerun_ns"] or 0) <= clock.system_ns():
            self._stood = files.versions_in(header)
        rerun_at_ns = _rerun_time(header)
        if header["place"] and header["place"] != Place(site).digest():
            raise Outdated("the place where it was made")
        record, asked = reader.leading_parts()
        inner = [loaders.find(header["saved_ns"], *each) for each in header["loaders"]]
        codes_by_site = {each: _code_of(each) for each in inner}
        program = Program([self._code, *codes_by_site.values()], store.is_isolated)
        differs, is_outside = program.difference_from(header["program"], bytes(record))
        if differs and not is_outside:
            raise Outdated(differs)
        effects.check_draws(header["draws"])
        answers = questions.ask(asked, [site, *inner], store.remote) if asked else []
        self._search = search = files.DependencyCheck(header, site.options.always_digest, since)
        search.run(store.remote)
        if differs:
            raise Outdated(differs if store.is_isolated else differs + _ISOLATED_HINT)
        codes_by_site = codes_by_site or ({site: self._code} if rerun_at_ns else {})
        self._record = header["program"], record
        dependencies = [*answers, *search.dependencies]
        return Found(
            reader.value(), reader.value_checksums, dependencies, codes_by_site, rerun_at_ns, header
        )

    def _save(self, slot: Slot, result: Entry) -> None:
        site, store, value, deps = self._site, self._store, result.value, result.deps
        if deps.secrets:
            raise Unstorable("one of its paths holds an argument of a loader that is tagged secret")
        nested = deps.nested()
        sites = _sites_of(site, nested[1:])
        codes = [*dict.fromkeys([self._code, *map(_code_that_made, nested[1:])])]
        # The program's state is checked as part of its code.
        header = files.write_down(
            dep
            for dep in deps.all_dependencies()
            if not isinstance(dep, AnswerDependency | CodeDependency)
            and dep.describe().kind != "choice"
        )
        paths = files.paths_in(header)
        self._note_call(header)
        answers = [dep for dep in deps.selectors() if isinstance(dep, AnswerDependency)]
        write_down = partial(questions.write_down, answers, sites, paths)
        asked, functions = or_unstorable("asked again", write_down) if answers else (b"", [])
        if functions:  # One may call a loader that is tagged secret, which no dependency shows.
            _code_of(site, functions)
        header = (
            self.found.header if self.found else self._facts_of_the_run(codes, nested, paths)
        ) | header
        header |= {
            "format": entry.FORMAT,
            "name": f"{store.group}-{self._name}",
            "program": self._record[0],
            "loaders": loaders.write_down(sites[1:]),
            "rerun_ns": files.versions_in(header) != self._stood
            and deps.rerun_at_ns
            and deps.rerun_at_ns - header["steady_ns"] + header["saved_ns"],
        }
        parts = or_unstorable("pickled", entry.pickle_value, value)
        packed = entry.pack(header, [self._record[1], asked, *parts])
        store.backend.write(store.group, self._name, packed)
        self._note_uses([(store.group, self._name), *header["uses"]])
        calls = [(deps, slot), *(call for inner in nested for call in inner.calls.items())]
        if any(each.voided > made.began for made, each in calls):
            store.backend.delete(store.group, self._name)  # It was cleared while we wrote.
        if isinstance(store.backend, FolderBackend) and store.limit is not None:
            sizes = store.limit, sum(map(len, packed))
            trim = partial(attempt, site, upkeep.trim, store.backend.given, *sizes, self._used_ns)
            self._recording.callbacks.append(trim)

    def _facts_of_the_run(
        self, codes: list[Code], nested: list[DependencySet], paths: list[str]
    ) -> entry.Header:
        site, store, (modules_before, states, began) = self._site, self._store, self._before
        # A hit could not repeat such a change, and later stages would see the difference.
        if (
            not self._code.holds()
            and (now := Code.of(site, self._arguments.code)).parts != self._code.parts
        ):
            raise Unstorable(f"the load changed {difference(now.parts, self._code.parts)}")
        if (
            self._arguments.has_objects
            and _arguments(site, self._load.key, self._load.instance).digest
            != self._arguments.digest
        ):
            raise Unstorable("the load changed one of its arguments")
        program, place = Program(codes, store.is_isolated), Place(site)
        self._record = or_unstorable("described", program.write_down, self._stack, modules_before)
        entries = (
            each for deps in nested[1:] for each in cast(Provenance, deps.provenance).entries
        )
        names = set().union(*(code.names for code in codes))
        draws = effects.draws_since(states, "seed" in names)
        if store.is_isolated and not names & {"random", "seed"}:
            draws.pop("random", None)  # A worker's other threads draw too, as Dask's do.
        return {
            "place": place.digest()
            if place.matters(program.codes, self._arguments.paths, paths)
            else "",
            "draws": draws,
            "seconds": time.monotonic() - began,
            "uses": sorted(
                {(group, name) for key, group, name in entries if key == store.backend.key}
            ),
        }


def _arguments(site: Site, key: Any, owner: object = None) -> Arguments:
    """One call, as another process would know it. In a key, an instance is only an id."""
    if owner is not None:
        key = (*key[: len(site.pickers)], owner, *key[len(site.pickers) + 1 :])
    return Arguments((key, site.fixed, _bound_arguments(site.loader)), site.keys.defaults_by_id())


def _name_of_call(site: Site, arguments: Arguments) -> str:
    named = digest((arguments.digest, label_of(site))) if site.name.endswith("<lambda>") else None
    return (named or arguments.digest)[:_CALL_DIGITS]


def _bound_arguments(loader: Any) -> object:
    """Those that the loader brought with it, as a partial or a bound method does."""
    given = (loader.args, loader.keywords) if isinstance(loader, partial) else None
    loader = loader.func if given else loader
    is_routine = inspect.isroutine(loader) or inspect.isclass(loader)
    return given, getattr(loader, "__self__", None) if is_routine else loader


def _sites_of(outer: Site, inner: list[DependencySet]) -> list[Site]:
    """The outer one first."""
    if any(deps.fallback for deps in inner):  # Those files did not give that value.
        raise Outdated
    sites = [*dict.fromkeys([outer, *(deps.site_ref.site() for deps in inner)])]
    if None in sites:
        raise Unstorable("it calls a loader that no longer exists")
    code_recorder.add(sites)
    return sites


def _code_that_made(deps: DependencySet) -> Code:
    if isinstance(deps.provenance, Provenance) and deps.provenance.code:
        return deps.provenance.code
    if site := deps.site_ref.site():
        _code_of(site)  # It may have a better reason to give.
    raise Unstorable(f"it calls {deps.site_ref.name} in a way that its code does not show")


def _code_of(site: Site, arguments: Iterable[object] = ()) -> Code:
    """Refuse a loader that its namesake in another process cannot stand in for."""
    loaders.check(site)
    return or_unstorable("described", Code.of, site, arguments)


def _rerun_time(header: entry.Header) -> int | None:
    """The extra run that the saving process owed is ours to make."""
    if not header["rerun_ns"]:
        return None
    if not 0 < (wait_ns := header["rerun_ns"] - clock.system_ns()) <= SETTLE_NS:
        raise Outdated("a file that was still fresh")
    return clock.steady_ns() + int(wait_ns)
