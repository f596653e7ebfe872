"""What a ``UPath`` becomes: a source that can also be read, listed and stored in."""

import dataclasses
import errno
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from upath import UPath

from .._base import clock
from .._files.walk import Tree
from .._graph.dependency_set import Uncacheable
from .._graph.disk import directory_error, mistaken_for
from .._graph.external import External
from .._graph.recording import Recording
from . import requests
from .access import Access, find_again
from .dependencies import RemoteFileDependency, RemoteListingDependency
from .hangs import unless_hung
from .looks import MISSING, File, Listing

T = TypeVar("T")

_INDIRECT = (
    "watches-nothing",
    "a UPath goes through a cache or an archive, which would hide an edit",
    "give the UPath of the file itself",
)


def adapt(upath: UPath) -> "RemotePath":
    Access.of(upath)  # From now on, a saved dependency can find these credentials.
    return RemotePath(upath)


def restore(saved: list[Any]) -> UPath:
    access, path = find_again(saved)
    return access.upath(path)


@dataclasses.dataclass(frozen=True, repr=False)
class RemotePath(External):
    """A file or a folder. With a *tree*, it is a `Glob`."""

    upath: UPath
    tree: Tree | None = None

    def declare(self, recording: Recording, since: int) -> None:
        kind, dependency_kind = (
            (Listing, RemoteListingDependency) if self.tree else (File, RemoteFileDependency)
        )
        resource = self._resource(kind, recording)
        answer = _ask(recording, partial(resource.look, since))
        if answer == MISSING:
            if cause := mistaken_for(resource.path):
                recording.warnings.append(("watches-nothing", cause))
            # On the web, a folder is a page, which would not be missing.
            elif not resource.access.is_web and requests.perform(
                resource.access, resource.path, "isdir"
            ):
                raise directory_error(str(self))
        self._add(recording, dependency_kind(resource, answer))

    def read(self, recording: Recording | None) -> bytes:
        file = self._resource(File, recording)
        content, version, _ = _ask(recording, file.read)
        self._add(recording, RemoteFileDependency(file, version), is_exact=True)
        if content is None:
            raise self._absence(recording)
        return content  # type: ignore[no-any-return]

    def names(self, recording: Recording | None) -> list[str]:
        if (found := self._list(recording)) is None:
            raise self._absence(recording)
        return sorted(found)

    def paths(self, recording: Recording | None) -> list[UPath]:
        in_order = sorted(self._list(recording) or (), key=lambda path: path.split("/"))
        return list(map(Access.of(self.upath)[0].upath, in_order))

    def glob(self, tree: Tree) -> "RemotePath":
        return RemotePath(self.upath, tree)

    def mapping(self) -> "RemoteMapping":
        return RemoteMapping(self.upath)

    def saved(self) -> list[Any] | None:
        """What `restore` takes. None if pickle will do: it has no credential, and no ``::``."""
        access, path = Access.of(self.upath)
        return None if access.is_public and "::" not in path else access.saved(path)

    def __str__(self) -> str:
        access, path = Access.of(self.upath)
        return str(self.tree._replace(root=access.name(path)) if self.tree else access.name(path))

    def _list(self, recording: Recording | None) -> Any:
        listing = self._resource(Listing, recording)
        found = _ask(recording, partial(listing.look, clock.moment()))
        # The loader may go on to open a match itself, so those are asked again.
        self._add(recording, RemoteListingDependency(listing, found), is_exact=self.tree is None)
        return found

    def _resource(self, kind: Any, recording: Recording | None) -> Any:
        always_digest = recording is not None and recording.observer.always_digest
        return kind.of(*Access.of(self.upath), self.tree, always_digest)

    def _add(self, recording: Recording | None, dep: Any, is_exact: bool = False) -> None:
        if recording is not None:
            dep.is_exact = is_exact
            recording.add(dep)
            if not dep.resource.access.is_direct:
                recording.uncacheable_reasons.append(Uncacheable.UNCOMPARABLE)
                recording.warnings.append(_INDIRECT)

    def _absence(self, recording: Recording | None) -> OSError:
        error = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        if recording is not None:
            recording.recorded_error = error
        return error


def _ask(recording: Recording | None, request: Callable[[], T]) -> T:
    try:
        return request()
    except BaseException:  # No dependency says what would help, so each call tries again.
        if recording is not None:
            recording.uncacheable_reasons.append(Uncacheable.TRANSIENT_ERROR)
        raise


@dataclasses.dataclass(frozen=True, repr=False)
class RemoteMapping:
    """For ``store=``. fsspec's own mapper may answer from an old listing."""

    folder: UPath

    def __getitem__(self, key: str) -> bytes:
        if (content := self._file(key).read().content) is None:
            raise KeyError(key)
        return content

    def __setitem__(self, key: str, content: bytes) -> None:
        access, folder = Access.of(self.folder)
        if not access.is_s3:
            access.fs.makedirs(folder, exist_ok=True)
        self._perform(key, "pipe_file", content)

    def __delitem__(self, key: str) -> None:
        self._perform(key, "rm_file")

    def __contains__(self, key: str) -> bool:
        return bool(self._file(key).look(clock.moment()))

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in requests.entries(*Access.of(self.folder)) or ())

    def _file(self, key: str) -> File:
        access, folder = Access.of(self.folder)
        return File.of(access, requests.join(folder, key), None, False)

    def _perform(self, key: str, method: str, *content: bytes) -> None:
        file = self._file(key)
        ask = partial(requests.perform, file.access, file.path, method, *content)
        if unless_hung(file.access, file.path, clock.moment(), ask) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
