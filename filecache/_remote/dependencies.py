"""The dependencies on a remote file and on a remote listing."""

from collections.abc import Hashable
from hashlib import sha256
from typing import Any, Self

from .._base.interrupts import try_io
from .._files.walk import Tree
from .._graph.dependency import SLOW, Dependency, Description, Reason
from .._graph.listing import first_difference
from .access import find_again
from .looks import MISSING, File, Listing, Resource
from .requests import join


class _RemoteDependency(Dependency):
    resource_kind: type[Resource[Any]]

    def __init__(self, resource: Resource[Any], answer: Any) -> None:
        super().__init__(resource.access.name(resource.path), answer, is_exact=False)
        self.resource = resource

    def identity(self) -> Hashable:
        return self.resource, self.content()

    def change(self, since: int) -> Reason | None:
        now = try_io(self.resource.look, since)
        if isinstance(now, Exception):
            return Reason("unreachable", self.name)
        return None if now == self.version else self._reason(now)

    def cost(self, since: int) -> int:
        return 0 if self.resource.is_known(since) else SLOW

    def content(self) -> Hashable:
        return str(self.version)

    def save(self) -> list[Any]:
        resource = self.resource
        tree = resource.tree and resource.tree[1:]
        return [resource.access.saved(resource.path), tree, resource.always_digest, self.version]

    @classmethod
    def restore(cls, saved: Any) -> Dependency:
        where, pattern, always_digest, answer = saved
        tree = pattern and Tree("", pattern[0], tuple(pattern[1]))
        dep = cls(cls.resource_kind.of(*find_again(where), tree, always_digest), answer)
        dep.is_exact = True
        return dep

    def _reason(self, now: Any) -> Reason:
        kind: Any = "removed" if not now else "edited" if self.version else "added"
        return Reason(kind, self.name)

    def _kind(self, word: str) -> str:
        """Two servers, or two signed URLs, may show the same name."""
        return f"{word} {self.resource.access.serial}"


class RemoteFileDependency(_RemoteDependency):
    saved_as, resource_kind = "remote file", File

    def differences(self, earlier: Self | None) -> list[object]:
        is_same = self.version == (earlier.version if earlier else MISSING)
        return [] if is_same else [self.resource.access.upath(self.resource.path)]

    def describe(self) -> Description:
        return Description(
            self._kind("object"), self.name, "settled" if self.version else "missing"
        )


class RemoteListingDependency(_RemoteDependency):
    """For a `Glob`, it is also the dependency on every match."""

    saved_as, resource_kind = "remote listing", Listing

    def __init__(self, resource: Resource[Any], answer: dict[str, str] | None) -> None:
        super().__init__(resource, answer)
        self.name = join(self.name, resource.tree.pattern) if resource.tree else self.name
        self._digest = sha256(ascii(answer and sorted(answer.items())).encode()).hexdigest()

    def content(self) -> str:
        return self._digest

    def differences(self, earlier: Self | None) -> list[object]:
        then = (earlier and earlier.version) or {}
        changed = {path for path, _ in (self.version or {}).items() ^ then.items()}
        return [self.resource.access.upath(path) for path in changed if self.resource.tree]

    def describe(self) -> Description:
        tree = self.resource.tree
        excluded = f" except {', '.join(tree.exclude)}" if tree and tree.exclude else ""
        return Description(self._kind("listing"), self.name + excluded)

    def _reason(self, now: dict[str, str] | None) -> Reason:
        then, resource = self.version or {}, self.resource
        name_of = resource.access.name if resource.tree else lambda name: join(self.name, name)
        if reason := first_difference(then, now or {}, name_of):
            return reason
        edited = [path for path in now or () if now and now[path] != then[path]]
        return Reason("edited", name_of(min(edited))) if edited else super()._reason(now)
