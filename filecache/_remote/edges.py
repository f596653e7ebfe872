"""The edges to a remote file and to a remote listing."""

from collections.abc import Hashable
from hashlib import sha256
from typing import Any, Self

from .._base.interrupts import try_io
from .._files.walk import Tree
from .._graph.edge import SLOW, Description, Edge, Reason
from .._graph.listing import first_difference
from .access import find_again
from .looks import MISSING, File, Listing, Subject
from .requests import join


class _RemoteEdge(Edge):
    subject_kind: type[Subject[Any]]

    def __init__(self, subject: Subject[Any], answer: Any) -> None:
        super().__init__(subject.access.name(subject.path), answer, is_exact=False)
        self.subject = subject

    def identity(self) -> Hashable:
        return self.subject, self.content()

    def change(self, since: int) -> Reason | None:
        now = try_io(self.subject.look, since)
        if isinstance(now, Exception):
            return Reason("unreachable", self.name)
        return None if now == self.version else self._reason(now)

    def weight(self, since: int) -> int:
        return 0 if self.subject.is_known(since) else SLOW

    def content(self) -> Hashable:
        return str(self.version)

    def save(self) -> list[Any]:
        subject = self.subject
        tree = subject.tree and subject.tree[1:]
        return [subject.access.saved(subject.path), tree, subject.always_digest, self.version]

    @classmethod
    def restore(cls, saved: Any) -> Edge:
        where, pattern, always_digest, answer = saved
        tree = pattern and Tree("", pattern[0], tuple(pattern[1]))
        edge = cls(cls.subject_kind.of(*find_again(where), tree, always_digest), answer)
        edge.is_exact = True
        return edge

    def _reason(self, now: Any) -> Reason:
        kind: Any = "removed" if not now else "edited" if self.version else "added"
        return Reason(kind, self.name)

    def _kind(self, word: str) -> str:
        """Two servers, or two signed URLs, may show the same name."""
        return f"{word} {self.subject.access.serial}"


class RemoteFileEdge(_RemoteEdge):
    saved_as, subject_kind = "remote file", File

    def differences(self, earlier: Self | None) -> list[object]:
        is_same = self.version == (earlier.version if earlier else MISSING)
        return [] if is_same else [self.subject.access.upath(self.subject.path)]

    def describe(self) -> Description:
        return Description(
            self._kind("object"), self.name, "settled" if self.version else "missing"
        )


class RemoteListingEdge(_RemoteEdge):
    """For a `Glob`, it is also the edge to every match."""

    saved_as, subject_kind = "remote listing", Listing

    def __init__(self, subject: Subject[Any], answer: dict[str, str] | None) -> None:
        super().__init__(subject, answer)
        self.name = join(self.name, subject.tree.pattern) if subject.tree else self.name
        self._digest = sha256(ascii(answer and sorted(answer.items())).encode()).hexdigest()

    def content(self) -> str:
        return self._digest

    def differences(self, earlier: Self | None) -> list[object]:
        then = (earlier and earlier.version) or {}
        changed = {path for path, _ in (self.version or {}).items() ^ then.items()}
        return [self.subject.access.upath(path) for path in changed if self.subject.tree]

    def describe(self) -> Description:
        tree = self.subject.tree
        excluded = f" except {', '.join(tree.exclude)}" if tree and tree.exclude else ""
        return Description(self._kind("listing"), self.name + excluded)

    def _reason(self, now: dict[str, str] | None) -> Reason:
        then, subject = self.version or {}, self.subject
        name_of = subject.access.name if subject.tree else lambda name: join(self.name, name)
        if reason := first_difference(then, now or {}, name_of):
            return reason
        edited = [path for path in now or () if now and now[path] != then[path]]
        return Reason("edited", name_of(min(edited))) if edited else super()._reason(now)
