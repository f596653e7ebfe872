"""One load's dealings with the store: a look before it runs, and a save after.

Nothing that goes wrong here reaches the caller. It costs a load, and one warning for the site.
"""

import errno
import logging
import pickle
import platform
import re
import sys
from collections.abc import Callable
from io import BufferedIOBase
from typing import Any, NamedTuple, TypeVar

from ..._files import clock
from ..._files.freshness import SETTLE_NS
from ..._files.frozen import current_block
from ..._files.interrupts import raise_if_interruption
from ..._graph.answers import unrecorded
from ..._graph.basis import Basis, InnerEdge, Leaf
from ..._graph.recording import Recording
from ..keys import Key
from ..site import Site
from ..table import Slot
from . import entry, files, loaders, questions
from .code import Code
from .files import Outdated
from .shelves import Folder, Mapped, Unsafe
from .spelling import Speller, Unfit, digest

T = TypeVar("T")

log = logging.getLogger("filecache")

PYTHON = f"{sys.implementation.name} {platform.python_version()}"


class Store:
    """A site's part of a shelf."""

    def __init__(self, shelf: Folder | Mapped, site: Site) -> None:
        self.shelf = shelf
        name = loaders.name_of_site(site)
        self.group = f"{re.sub(r'[^A-Za-z0-9_.]', '', name)[-60:].strip('.')}-{digest(name)[:12]}"
        self.distrusts_until_ns = -1  # A clear did not get through.

    def visit(self, site: Site, key: Key) -> "Visit":
        return Visit(self, site, key)

    def clear(self, site: Site) -> None:
        self._delete(site, lambda: self.shelf.names(self.group))

    def invalidate(self, site: Site, key: Key) -> bool:
        return self._delete(site, lambda: [entry_name(site, key)[0]])

    def _delete(self, site: Site, find_names: Callable[[], list[str]]) -> bool:
        count = attempt(site, lambda: sum(self.shelf.delete(self.group, n) for n in find_names()))
        if count is None and "store-failed" in site.flaws.found:
            self.distrusts_until_ns = clock.system_ns()
        return bool(count)


class Found(NamedTuple):
    value: Any
    leaves: list[Leaf]
    sites: list[Site]
    rerun_at_ns: int | None

    def add_to(self, recording: Recording) -> None:
        for leaf in self.leaves:
            recording.add_leaf(leaf)
        # Each loader stands in for its calls, so that clearing it still reaches this entry.
        for site in self.sites:
            basis = Basis((), "", None)
            basis.rerun_at_ns = self.rerun_at_ns
            site.sign(basis)
            recording.add_inner(site.table.whole(), basis, None)


class Visit:
    def __init__(self, store: Store, site: Site, key: Key) -> None:
        self._store, self._site, self._key = store, site, key
        self._name = self._code = ""  # They stay empty if this call cannot be stored.
        self._search: files.Search | None = None
        self.is_worth_saving = False

    def look(self, since: int) -> Found | None:
        """Return the stored result, if it holds for a load that began at the moment *since*."""
        found = attempt(self._site, lambda: self._look(since))
        has_learnt = self._search is not None and self._search.has_learnt
        self.is_worth_saving = bool(self._code) and (found is None or has_learnt)
        return found

    def save(self, slot: Slot, value: object, basis: Basis) -> None:
        attempt(self._site, lambda: self._save(slot, value, basis))

    def _look(self, since: int) -> Found | None:
        site, store = self._site, self._store
        self._name, passed_code = entry_name(site, self._key)
        self._code = loaders.code_of(site, *passed_code)
        return store.shelf.read(
            store.group, self._name, lambda file: attempt(site, lambda: self._read(file, since))
        )

    def _read(self, file: BufferedIOBase, since: int) -> Found | None:
        site, store = self._site, self._store
        header = (reader := entry.Reader(file)).header
        is_ours = all(header[field] == text for field, text in self._identity().items())
        if not is_ours:
            log.debug("%s: the stored entry is of other code, globals or Python", site.name)
        if not is_ours or header["saved_ns"] <= store.distrusts_until_ns:
            return None
        rerun_at_ns = _rerun_time(header)
        saved = (loaders.SavedLoader(*each) for each in header["loaders"])
        sites = [site, *(loaders.find(each, header["saved_ns"]) for each in saved)]
        answers = questions.ask(reader.questions(), sites)
        self._search = files.Search(header, site.options.always_digest, since)
        self._search.run()
        pickled, *buffers = reader.value_parts()
        value = _or_unfit("unpickled", lambda: pickle.loads(pickled, buffers=buffers))
        store.shelf.note_use(store.group, self._name)
        site.flaws.note_store_works()
        standing_in = sites[1:] or sites * bool(rerun_at_ns)
        return Found(value, [*answers, *self._search.edges], standing_in, rerun_at_ns)

    def _save(self, slot: Slot, value: object, basis: Basis) -> None:
        site, store = self._site, self._store
        edges = [edge for _, edge in basis.walk()]
        sites = _sites_of(site, [edge.basis for edge in edges if isinstance(edge, InnerEdge)])
        header: entry.Header = {**self._identity(), "loaders": loaders.write_down(sites[1:])}
        asked, functions = _or_unfit(
            "asked again", lambda: questions.write_down(basis.questions(), sites)
        )
        if functions:  # One may call a loader that is tagged secret, and no edge would show it.
            loaders.code_of(site, *functions)
        header |= files.write_down(edges)
        header["rerun_ns"] = basis.rerun_at_ns and (
            basis.rerun_at_ns - header["steady_ns"] + header["saved_ns"]
        )
        parts = _or_unfit("pickled", lambda: entry.pickle_value(value))
        store.shelf.write(store.group, self._name, entry.pack(header, [asked, *parts]))
        inner_slots = (edge.slot for edge in edges if isinstance(edge, InnerEdge))
        if slot.is_cleared or any(inner.is_cleared for inner in inner_slots):  # While we wrote.
            store.shelf.delete(store.group, self._name)
        site.flaws.note_store_works()

    def _identity(self) -> dict[str, str]:
        return {"name": f"{self._store.group}-{self._name}", "python": PYTHON, "code": self._code}


def entry_name(site: Site, key: Key) -> tuple[str, list[object]]:
    """Return it, and the functions and classes among the arguments."""
    loaders.check(site)
    if current_block.get() is not None:
        raise Unfit("it was called in a frozen block")
    speller = Speller(site.keys.defaults_by_id())
    try:
        call = speller.spell((key, site.fixed, site.bound_arguments()))
    except RecursionError:
        raise Unfit("an argument is nested too deeply") from None
    # Lambdas have one name, and only their code tells them apart.
    which = Code(site).digest if site.name.endswith("<lambda>") else ""
    return digest((call, which))[:40], speller.code


def attempt(site: Site, work: Callable[[], T]) -> T | None:
    try:
        return unrecorded(work)
    except (Outdated, entry.Damaged) as error:
        raise_if_interruption(error)
    except Unfit as why:
        site.flaws.report("not-stored", f"a result stays in memory only: {why}")
    except Exception as error:
        raise_if_interruption(error)
        cause = str(error) if isinstance(error, Unsafe) else f"the store raised {_name_of(error)}"
        site.flaws.report("store-failed", cause)
    return None


def _or_unfit(verb: str, work: Callable[[], T]) -> T:
    try:
        return work()
    except Unfit:
        raise
    except Exception as error:  # Its message may quote the value.
        raise_if_interruption(error)
        raise Unfit(f"something in it cannot be {verb} ({type(error).__name__})") from None


def _name_of(error: Exception) -> str:
    code = errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else None
    return f"{type(error).__name__} ({code})" if code else type(error).__name__


def _sites_of(outer: Site, inner: list[Basis]) -> list[Site]:
    """The outer one first."""
    if any(basis.is_last_good for basis in inner):  # Those files did not give that value.
        raise Outdated
    sites = dict.fromkeys([outer, *(basis.site() if basis.site else None for basis in inner)])
    if None in sites:
        raise Unfit("it calls a loader that no longer exists")
    return list(filter(None, sites))


def _rerun_time(header: entry.Header) -> int | None:
    """The extra run that the saving process owed is ours to make."""
    if not header["rerun_ns"]:
        return None
    if not 0 < (wait_ns := header["rerun_ns"] - clock.system_ns()) <= SETTLE_NS:
        raise Outdated
    return clock.steady_ns() + int(wait_ns)
