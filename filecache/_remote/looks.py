"""The latest look at each remote file and listing, which all their dependencies share."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Generic, Self, TypeVar

from .._base import clock
from .._base.interrupts import raise_if_interruption
from .._files.walk import Tree
from . import requests
from .access import Access
from .hangs import unless_hung

T = TypeVar("T")

MISSING = ""  # The version of a file that is not there.


class Resource(ABC, Generic[T]):
    def __init__(self, access: Access, path: str, tree: Tree | None, always_digest: bool) -> None:
        self.access, self.path, self.tree, self.always_digest = access, path, tree, always_digest
        self._seen: tuple[int, Any] = (-1, None)  # The moment, and the answer or the error.

    @classmethod
    def of(cls, access: Access, path: str, tree: Tree | None, always_digest: bool) -> Self:
        always_digest = always_digest and not access.is_s3
        key = (cls, path, tree, always_digest)
        known: Self | None = access.resources.get(key)
        return known or access.resources.setdefault(key, cls(access, path, tree, always_digest))

    def is_known(self, since: int) -> bool:
        return self._seen[0] > since

    def look(self, since: int) -> T:
        """Any look that began after the moment *since* will do, even one that failed."""
        return unless_hung(self.access, self.path, since, lambda: self._look(since))

    def note(self, began: int, answer: object) -> None:
        if began > self._seen[0]:
            self._seen = began, answer

    def _look(self, since: int) -> T:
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

    @abstractmethod
    def _ask(self) -> T: ...


class File(Resource[str]):
    """Its answer is its version."""

    _last: requests.Download | None = None  # Without its content.

    def read(self) -> requests.Download:
        return unless_hung(self.access, self.path, clock.moment(), lambda: self._download(None))

    def _ask(self) -> str:
        if self.access.is_s3:
            return requests.s3_version(self.access, self.path) or MISSING
        return self._download(None if self.always_digest else self._last).version

    def _download(self, known: requests.Download | None) -> requests.Download:
        got = requests.download(self.access, self.path, known) or requests.Download(None, MISSING)
        self._last = got._replace(content=None)
        return got


class Listing(Resource[dict[str, str] | None]):
    """Its answer has the version of each match. With no tree, it has a folder's names."""

    def _ask(self) -> dict[str, str] | None:
        if self.tree is None:
            found = requests.entries(self.access, self.path)
            return None if found is None else {name.rstrip("/"): "" for name, _ in found}
        began, files, versions = clock.moment(), [], {}
        for path, version in requests.matches(self.access, self.path, self.tree).items():
            files.append(file := File.of(self.access, path, None, self.always_digest))
            if version is not None:
                file.note(began, version)  # So that a dependency on this file need not ask.
            versions[path] = file.look(began) if version is None else version
        self._keep_alive = files
        return versions
