"""``FILECACHE_STATUS_DIR``: each process notes its loads in a file, for ``filecache status``.

The file has a line of JSON for each load, and a later line for a key replaces an earlier one. It is
rewritten whenever it has doubled, so on average a load writes only about its own dependencies.
It is empty after a write has failed.
"""

import json
import logging
import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._base import clock
from .._base.interrupts import raise_unless_io_error, try_io
from .._cache.causes import broken_files
from .._cache.load import Load
from .._cache.plug_in import PlugIn
from .._cache.registry import live_sites
from .._cache.site import Site
from .._cache.table import Entry, Slot
from .._files.paths import expand, working_directory
from .._files.private import check_private, with_file
from .._graph.answer import unrecorded
from .._graph.dependency_set import DependencySet

log = logging.getLogger("filecache")

FILE_NAME = re.compile(r"(\d+)-(\d*)\.jsonl(\.tmp)?")
_SLACK = 64 * 1024  # In bytes.


def start_of(pid: int) -> str | None:
    """Return what tells this process from others that had its number, or None if it has ended."""
    if sys.platform == "linux":
        return None if (fields := _facts_of(pid))[0] in b"ZX" else fields[19].decode()
    if sys.platform == "win32":
        import _winapi

        if not isinstance(handle := try_io(_winapi.OpenProcess, 0x1000, False, pid), int):
            return None
        code, _ = _winapi.GetExitCodeProcess(handle), _winapi.CloseHandle(handle)
        return "" if code == _winapi.STILL_ACTIVE else None
    return None if isinstance(try_io(os.kill, pid, 0), ProcessLookupError) else ""


def stack_of(pid: int) -> int:
    """Return an address that an ``exec`` changes, or 0 if we cannot know it."""
    return int(fields[25]) if len(fields := _facts_of(pid)) > 1 else 0


def _facts_of(pid: int) -> list[bytes]:
    stat = try_io(Path(f"/proc/{pid}/stat").read_bytes)
    return stat.rpartition(b")")[2].split() if isinstance(stat, bytes) else [b"Z"]


def files_in(folder: str) -> Iterator[tuple[str, int | None]]:
    """Yield each process's file, with its number if it is still alive."""
    for found in filter(None, map(FILE_NAME.fullmatch, sorted(os.listdir(folder)))):
        is_alive = start_of(pid := int(found[1])) == found[2]
        yield os.path.join(folder, found[0]), pid if is_alive else None


class StatusWriter(PlugIn):
    def __init__(self, folder: str) -> None:
        self._folder = os.path.join(working_directory(), expand(folder))
        self._pid, self._forked, self._has_warned = os.getpid(), -1, False
        self._path = ""  # Empty while there is no file, or the file may lack something.
        self._room = self._retry_ns = 0
        self._pending: list[bytes] = []
        self._writer: dict[int, object] = {}  # By process: who is writing. Others leave it to them.
        if hasattr(os, "register_at_fork"):  # A worker may serve what it inherits, and never load.
            os.register_at_fork(after_in_child=lambda: self._note(b""))

    async def loaded(self, load: Load) -> None:
        self._note(self._lines(load.site, load.slot, [load.result.deps] if load.result else []))
        if load.result and (deps := load.result.deps).error:  # Nothing tells us of an eviction.
            weakref.finalize(deps, self._note, _encode([{"gone": deps.began}])).atexit = False

    def forget(self, site: Site | None, key: Any) -> bool:
        if site and key is not None and (slot := site.find(key)):
            self._note(self._lines(site, slot, []))
        elif site and key is None:
            self._note(_encode([{"cleared": id(site)}]) + b"".join(self._all_lines([site])))
        elif site is None:
            self._room = 0
            self._note(b"")
        return False

    def _note(self, lines: bytes) -> None:
        if (pid := os.getpid()) != self._pid:
            self._pid, self._forked, self._path = pid, clock.moment(), ""
        self._pending.append(lines)
        mine = object()
        try:
            while self._pending and self._writer.setdefault(pid, mine) is mine:
                unrecorded(self._write)
                del self._writer[pid]
        except BaseException as error:
            if self._path:  # So that the command does not take what it has for the latest.
                try_io(os.truncate, self._path, 0)
            self._path = ""
            if self._writer.get(pid) is mine:
                del self._writer[pid]
            if not isinstance(error, OSError | ValueError):
                raise
            raise_unless_io_error(error)
            self._retry_ns = clock.steady_ns() + 10**9  # Or each load would go through all entries.
            if not self._has_warned:
                self._has_warned = True
                log.warning("FILECACHE_STATUS_DIR cannot be written: %s", error)

    def _write(self) -> None:
        lines = b"".join(self._pending.pop(0) for _ in range(len(self._pending)))
        self._room -= len(lines)
        flags = os.O_WRONLY | os.O_APPEND
        if (
            self._path
            and self._room > 0
            and with_file(self._path, flags, lambda f: f.write(lines) >= 0)
        ):
            return
        if clock.steady_ns() < self._retry_ns:
            return
        os.makedirs(self._folder, 0o700, exist_ok=True)
        check_private(self._folder, "the folder")
        for path, pid in files_in(self._folder):
            if pid is None:
                try_io(os.unlink, path)
        lines = _encode([{"stack": stack_of(self._pid)}]) + b"".join(self._all_lines(live_sites()))
        path = os.path.join(self._folder, f"{self._pid}-{start_of(self._pid)}.jsonl")
        with_file(f"{path}.tmp", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, lambda f: f.write(lines))
        os.replace(f"{path}.tmp", path)
        self._path, self._room = path, len(lines) + _SLACK

    def _all_lines(self, sites: Iterable[Site]) -> Iterator[bytes]:
        seen: set[DependencySet] = set()
        for site in sites:
            for slot in site.table.all_slots():
                if entry := slot.entry or slot.uncached:
                    seen.update(sets := entry.deps.nested(lambda each: each not in seen))
                    yield self._lines(site, slot, sets)

    def _lines(self, site: Site, slot: Slot, sets: list[DependencySet]) -> bytes:
        """The slot as it is now, after those *sets*, which the file does not have yet."""
        entry = slot.entry or slot.uncached
        line = {"site": site.name, "table": id(site), "slot": id(slot)}
        files = (_files_of(each) for each in sets if each.dependencies or each.calls)
        return _encode([*files, line | (self._facts(entry) if entry else {})])

    def _facts(self, entry: Entry) -> dict[str, Any]:
        deps, good = entry.deps, entry.good
        files, is_certain = broken_files(entry) if deps.error else ({}, False)
        return {
            "load": deps.began,
            "loaded_at": deps.ended,
            "cause": entry.cause,
            "state": "last-good" if deps.fallback else "failing" if deps.error else "ok",
            "error": deps.error,
            "broken": [*map(deps.mask, files.values())],
            "is_certain": is_certain,
            "value_loaded_at": good.ended if good and (deps.fallback or not deps.error) else None,
            "inherited": bool(good) and (good or deps).began < self._forked,
        }


def _encode(lines: list[dict[str, Any]]) -> bytes:
    return "".join(f"{json.dumps(each)}\n" for each in lines).encode()


def _files_of(deps: DependencySet) -> dict[str, Any]:
    keys = (each for dep in deps.dependencies for each in dep.last_stat_keys())
    # A path with a secret in it stays out, so a change to that file is not shown.
    files = [(os.path.join(deps.cwd, path), key) for path, key in keys if deps.mask(path) == path]
    return {"set": deps.began, "files": files, "inner": [each.began for each in deps.calls]}
