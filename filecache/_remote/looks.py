"""The latest look at each remote file and listing, which all their edges share."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Generic, Self, TypeVar

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._files import freshness
from .._files.walk import Tree
from . import requests
from .access import Access

T = TypeVar("T")

MISSING = ""  # The version of a file that is not there.


class Subject(ABC, Generic[T]):
    def __init__(self, access: Access, path: str, tree: Tree | None, always_digest: bool) -> None:
        self.access, self.path, self.tree, self.always_digest = access, path, tree, always_digest
        self._seen: tuple[int, Any] = (-1, None)  # The moment, and the answer or the error.

    @classmethod
    def of(cls, access: Access, path: str, tree: Tree | None, always_digest: bool) -> Self:
        always_digest = always_digest and not requests.is_s3(access)
        key = (cls, path, tree, always_digest)
        known: Self | None = access.subjects.get(key)
        return known or access.subjects.setdefault(key, cls(access, path, tree, always_digest))

    def is_known(self, since: int) -> bool:
        return self._seen[0] > since

    def look(self, since: int) -> T:
        """Any look that began after the moment *since* will do, even one that failed."""
        began, answer = self._seen
        if began <= since:
            began = clock.moment()
            try:
                answer = self._ask()
            except (OSError, ValueError) as error:
                raise_if_interruption(error)
                answer = error.with_traceback(None)
            self.note(began, answer)
        if isinstance(answer, Exception):
            raise copy.copy(answer)
        return answer  # type: ignore[no-any-return]

    def note(self, began: int, answer: object) -> None:
        if began > self._seen[0]:
            self._seen = began, answer

    @abstractmethod
    def _ask(self) -> T: ...


class File(Subject[str]):
    """Its answer is its version."""

    # On the web: the tag, since when it has stood still, and the version once it has settled.
    _tagged: tuple[object, int, str | None] = (None, 0, None)

    def read(self) -> tuple[bytes | None, str]:
        try:
            return requests.download(self.access, self.path)
        except FileNotFoundError as error:
            raise_if_interruption(error)
            return None, MISSING

    def _ask(self) -> str:
        if not requests.is_s3(self.access):
            return self._ask_by_content()
        try:
            return requests.s3_version(self.access, self.path)
        except FileNotFoundError as error:
            raise_if_interruption(error)
            return MISSING

    def _ask_by_content(self) -> str:
        """The rule of `freshness`, with an ETag for the mark."""
        known, seen_ns, settled = self._tagged
        tag = None if self.always_digest else requests.web_tag(self.access, self.path)
        if tag is not None and tag == known and settled is not None:
            return settled
        began_ns = clock.steady_ns()
        version = self.read()[1]
        if tag is None or tag != known:
            self._tagged = (tag, began_ns, None)
        elif began_ns - seen_ns >= freshness.SETTLE_NS:
            self._tagged = (tag, seen_ns, version)
        return version


class Listing(Subject[dict[str, str] | None]):
    """Its answer has the version of each match. With no tree, it has a folder's names."""

    def _ask(self) -> dict[str, str] | None:
        if self.tree is None:
            found = requests.entries(self.access, self.path)
            return None if found is None else {name.rstrip("/"): "" for name, _ in found}
        began, files, versions = clock.moment(), [], {}
        for path, version in requests.matches(self.access, self.path, self.tree).items():
            files.append(file := File.of(self.access, path, None, self.always_digest))
            if version is not None:
                file.note(began, version)  # So that an edge to this file need not ask.
            versions[path] = file.look(began) if version is None else version
        self._keep_alive = files
        return versions
