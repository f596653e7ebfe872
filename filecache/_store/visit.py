"""One load's dealings with the store: a look before it runs, and a save after.

An entry has the first of three names that is free or already ours: one for the call alone, one for
the call with its globals and variables, and one for those in this place. So an edit replaces an
entry, while two scripts, checkouts or settings each keep their own.
"""

import functools
import inspect
import os
import pickle
import re
from io import BufferedIOBase
from typing import Any, NamedTuple

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._base.text import printable
from .._cache.backing import INHERITED, Lookup, Use
from .._cache.keys import Key
from .._cache.site import Site
from .._cache.table import Slot
from .._files.freshness import SETTLE_NS
from .._files.frozen import current_block
from .._graph.answer import AnswerEdge
from .._graph.basis import Basis
from .._graph.disk import add_file
from .._graph.edge import Edge
from .._graph.file import FileEdge
from .._graph.recording import Recording
from . import entry, files, format1, loaders, questions, texts
from .code import Code
from .errors import Damaged, Outdated, Unfit, attempt, or_unfit
from .notebook import CodeEdge
from .place import Place
from .portrait import label_of
from .program import Program, compare
from .shelves import FolderShelf, MappingShelf, Round
from .spelling import Speller, digest, name_of_site
from .witness import Witness, drop_unwitnessed, witness

_SETTINGS = ("Python", "global ", "variable ")


class Store:
    """The backing: a site's part of a shelf."""

    is_slow = True

    def __init__(self, shelf: FolderShelf | MappingShelf, site: Site) -> None:
        self.shelf = shelf
        name = name_of_site(site)
        self.group = f"{re.sub(r'[^A-Za-z0-9_.]', '', name)[-60:].strip('.')}-{digest(name)[:12]}"
        self.distrusts_until_ns = -1  # A clear did not get through.
        attempt(None, texts.keep_running)
        attempt(None, lambda: witness(each for each in loaders.named_by(site) if each is not site))

    def find(self, site: Site, key: Key, recording: Recording, since: int, use: Use) -> Lookup:
        visit = Visit(self, site, key, recording, use == "replace")
        found = visit.look(since)
        if found and use == "leave":
            return Lookup(maker=visit.maker)
        if found:
            found.add_to(recording)
        keep = visit.save if visit.is_worth_saving else None
        remark = "found in the store" if found else visit.remark
        return Lookup(found is not None, found.value if found else None, visit.maker, keep, remark)

    def forget(self, site: Site, key: Key | None) -> bool:
        request = None if key is None else attempt(site, lambda: Request(site, key))

        def find_names() -> list[str]:
            if key is None:
                return self.shelf.names(self.group)
            return [*request.names, *request.old_names()] if request else []

        count = attempt(site, lambda: sum(self.shelf.delete(self.group, n) for n in find_names()))
        if count is None:
            self.distrusts_until_ns = clock.system_ns()
        return bool(count)


class Request:
    """One call, as another process would know it."""

    def __init__(self, site: Site, key: Key) -> None:
        loaders.check(site)
        if current_block.get() is not None:
            raise Unfit("it was called in a frozen block")
        speller = Speller(site.keys.defaults_by_id())
        try:
            self._call = speller.spell((key, site.fixed, _bound_arguments(site.loader)))
        except RecursionError:
            raise Unfit("an argument is nested too deeply") from None
        self._site, self.arguments = site, speller.code
        self.code = or_unfit("described", lambda: Code.of(site, speller.code))
        self.code.strings |= speller.paths
        self.place = Place(site)
        settings = sorted(each for each in self.code.parts.items() if each[0].startswith(_SETTINGS))
        self._is_anonymous = site.name.endswith("<lambda>")
        first = digest((self._call, label_of(site) if self._is_anonymous else ""))
        second = digest((first, settings))
        self.names = [name[:40] for name in (first, second, digest((second, self.place.digest)))]
        self.owner = self.names[-1]

    def old_names(self) -> list[str]:
        """In format 1, a lambda's entries had another."""
        old = attempt(None, lambda: format1.digest_of(self._site)) if self._is_anonymous else None
        return [digest((self._call, old))[:40]] if old else []


class Found(NamedTuple):
    value: Any
    edges: list[Edge]
    makers: dict[Site, Code]
    rerun_at_ns: int | None

    def add_to(self, recording: Recording) -> None:
        for edge in self.edges:
            if isinstance(edge, FileEdge):
                add_file(recording, edge)
            else:
                recording.observer.has_relative_path |= _is_relative(edge.describe().local_path)
                recording.add(edge)
        # Each loader stands in for its calls, so that clearing it still reaches this entry.
        for site, code in self.makers.items():
            basis = Basis((), {})
            basis.author, basis.maker, basis.rerun_at_ns = site.author, code, self.rerun_at_ns
            recording.add_call(basis, site.table.whole(), None)


class Visit:
    def __init__(
        self, store: Store, site: Site, key: Key, recording: Recording, replaces: bool
    ) -> None:
        self._store, self._site, self._key, self._replaces = store, site, key, replaces
        self._recording, self._shared = recording, recording.shared
        self._request: Request | None = None  # It stays None if this call cannot be stored.
        self._name = ""  # To save under.
        self._is_ours = False  # The entry last looked at was written here, or can be replaced.
        self._exists = self._is_found = False
        self._search: files.Search | None = None  # Kept, so that a load need not hash again.
        self.maker: Code | None = None
        self.is_worth_saving = False
        self.remark = ""  # Why a stored entry would not do.

    def look(self, since: int) -> Found | None:
        """Return the stored result, if it holds for a load that began at the moment *since*."""
        site = self._site
        self._request = request = attempt(site, lambda: Request(site, self._key))
        if request is None:  # An outer loader may be stored all the same.
            self.maker = attempt(None, lambda: Code.of(site))
            return None
        self.maker = request.code
        self._name = request.names[0] if self._replaces else request.owner
        found = None if self._replaces else attempt(site, lambda: self._look(request, since))
        if found is None:
            self._shared[INHERITED] = Witness()
            attempt(None, lambda: drop_unwitnessed(Program([request.code]).sites()))
        self._is_found = found is not None
        self.is_worth_saving |= found is None
        return found

    def save(self, slot: Slot, value: object, basis: Basis) -> None:
        if self._replaces:  # Under any of its names, and even if the new result cannot be saved.
            self._store.forget(self._site, self._key)
        attempt(self._site, lambda: self._save(slot, value, basis))

    def _look(self, request: Request, since: int) -> Found | None:
        free = []
        for name in request.names:
            self._name, self._is_ours, self._exists = name, True, False
            found = self._fetch(name, since)
            if not self._exists and isinstance(self._store.shelf, FolderShelf):
                free.append(name)  # It may have been pruned, and in a folder a look is cheap.
            elif found or self._is_ours:
                break
        else:
            self._name, self._is_ours = (free[0], True) if free else (name, False)
        for name in () if found else request.old_names():
            found = self._fetch(name, since)
        return found

    def _fetch(self, name: str, since: int) -> Found | None:
        store = self._store
        found = store.shelf.read(store.group, name, functools.partial(self._try, name, since))
        if found is not None:
            store.shelf.note_use(store.group, name, self._round())
            self._site.flaws.found.pop("store-failed", None)
        return found

    def _try(self, name: str, since: int, file: BufferedIOBase) -> Found | None:
        self._exists = True
        try:
            return self._read(entry.Reader(file), name, since)
        except (Outdated, Damaged) as why:
            raise_if_interruption(why)
            self.remark = f"the stored entry differs in {printable(str(why)) or 'its bytes'}"
        return None

    def _read(self, reader: entry.Reader, name: str, since: int) -> Found:
        site, store, request, header = self._site, self._store, self._request, reader.header
        assert request is not None
        if header["name"] != f"{store.group}-{name}":
            raise Damaged
        self._is_ours = header.get("owner", request.owner) == request.owner
        if header["saved_ns"] <= store.distrusts_until_ns:
            raise Outdated("its age")
        rerun_at_ns = _rerun_time(header)
        if reader.format == 1:
            format1.check_outer(header, site, request.arguments)
        else:  # First what needs no import.
            compare(request.code.parts, header["program"]["parts"], request.code.parts)
            if header["place"] not in ("", request.place.digest):
                raise Outdated("the place where it was made")
        saved = [loaders.SavedLoader(*each) for each in header["loaders"]]
        inner = [loaders.find(each, header["saved_ns"]) for each in saved]
        makers = {each: _code_of_inner(each) for each in inner}
        program = Program([request.code, *makers.values()])
        if reader.format == 1:
            format1.check(header, program, dict(zip(inner, saved, strict=True)))
        is_up_to_date = reader.format != 1 and program.check(header["program"])
        answers = questions.ask(reader.questions(), [site, *inner])
        self._search = search = files.Search(header, site.options.always_digest, since)
        search.run()
        pickled, *buffers = reader.value_parts()
        value = or_unfit("unpickled", lambda: pickle.loads(pickled, buffers=buffers))
        self.is_worth_saving = self._is_ours and (search.has_learnt or not is_up_to_date)
        if rerun_at_ns and not makers:
            makers = {site: request.code}
        return Found(value, [*answers, *search.edges], makers, rerun_at_ns)

    def _save(self, slot: Slot, value: object, basis: Basis) -> None:
        site, store, request = self._site, self._store, self._request
        assert request is not None
        bases, edges = basis.bases(), basis.all_edges()
        sites = _sites_of(site, bases[1:])
        makers = dict.fromkeys([request.code, *map(_maker_of, bases[1:])])
        program = Program(list(makers))
        if self._is_found and any(code.computes_imports() for code in makers):
            return  # Only a run shows which modules those are.
        # The program's state is checked as part of its code.
        saved = (e for e in edges if e.describe().kind != "choice")
        header = files.write_down(e for e in saved if not isinstance(e, AnswerEdge | CodeEdge))
        paths = files.paths_in(header)
        answers = [edge for edge in basis.selectors() if isinstance(edge, AnswerEdge)]
        asked, functions = or_unfit(
            "asked again", lambda: questions.write_down(answers, sites, paths)
        )
        if functions:  # One may call a loader that is tagged secret, and no edge would show it.
            or_unfit("described", lambda: Code.of(site, functions))
        header |= {
            "name": f"{store.group}-{self._name}",
            "owner": request.owner,
            "loaders": loaders.write_down(sites[1:]),
            "program": or_unfit("described", program.write_down),
            "rerun_ns": basis.rerun_at_ns
            and basis.rerun_at_ns - header["steady_ns"] + header["saved_ns"],
        }
        is_placed = request.place.matters(program.codes, paths)
        header["place"] = request.place.digest if is_placed else ""
        parts = or_unfit("pickled", lambda: entry.pickle_value(value))
        packed = entry.pack(header, [asked, *parts])
        store.shelf.write(store.group, self._name, packed, self._round())
        calls = [(basis, slot), *(call for inner in bases for call in inner.calls.items())]
        if any(each.has_voided(made) for made, each in calls):
            store.shelf.delete(store.group, self._name)  # It was cleared while we wrote.
        if not self._round().is_trim_due:
            self._round().is_trim_due = True
            trim = functools.partial(store.shelf.trim, store.group, self._round())
            self._recording.callbacks.append(lambda: attempt(site, trim))
        site.flaws.found.pop("store-failed", None)

    def _round(self) -> Round:
        return self._shared.setdefault(self._store, Round(self._recording.is_inner))  # type: ignore[no-any-return]


def _bound_arguments(loader: Any) -> object:
    """Those that the loader brought with it, as a partial or a bound method does."""
    given = (loader.args, loader.keywords) if isinstance(loader, functools.partial) else None
    loader = loader.func if given else loader
    is_routine = inspect.isroutine(loader) or inspect.isclass(loader)
    return given, getattr(loader, "__self__", None) if is_routine else loader


def _is_relative(path: str) -> bool:
    return bool(path) and not os.path.isabs(path)


def _sites_of(outer: Site, inner: list[Basis]) -> list[Site]:
    """The outer one first."""
    if any(basis.spell for basis in inner):  # Those files did not give that value.
        raise Outdated
    found = dict.fromkeys([outer, *(basis.author.site() for basis in inner)])
    if None in found:
        raise Unfit("it calls a loader that no longer exists")
    sites = list(filter(None, found))
    for site in sites:
        loaders.check(site)
    witness(sites)
    return sites


def _maker_of(basis: Basis) -> Code:
    if isinstance(basis.maker, Code):
        return basis.maker
    if site := basis.author.site():
        _code_of_inner(site)  # It may have a better reason to give.
    raise Unfit(f"it calls {basis.author.name} in a way that its code does not show")


def _code_of_inner(site: Site) -> Code:
    loaders.check(site)
    return or_unfit("described", lambda: Code.of(site))


def _rerun_time(header: entry.Header) -> int | None:
    """The extra run that the saving process owed is ours to make."""
    if not header["rerun_ns"]:
        return None
    if not 0 < (wait_ns := header["rerun_ns"] - clock.system_ns()) <= SETTLE_NS:
        raise Outdated("a file that was still fresh")
    return clock.steady_ns() + int(wait_ns)
