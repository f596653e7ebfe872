"""Recognising a path that is not local. This module needs no other package."""

import logging
import os
import re
import sys
from typing import Any

from .._base.text import without_secrets
from .._files.content import read_whole
from .._files.paths import expand
from .._graph.dependency_set import Uncacheable
from .._graph.external import External
from .._graph.recording import Recording

log = logging.getLogger("filecache")

USE_A_UPATH = "pass a upath.UPath in its place"
_URL = re.compile(r"[a-z][a-z0-9+.-]+(::[a-z0-9]+)*:[/\\]", re.IGNORECASE)  # Path() drops a slash.


class Unfetched(External):
    """A URL as text, which may be a user's input, or a ``CloudPath``, whose name is a download."""

    def __init__(self, given: Any) -> None:
        self.local_path = given
        cause = f"a {'URL' if type(given) is str else 'CloudPath'} is not fetched or watched"
        self.warning = "watches-nothing", cause, USE_A_UPATH

    @classmethod
    def claim(cls, value: Any) -> External | None:
        if _is_a(value, "upath", "UPath") and value.protocol not in ("", "file", "local"):
            from .sources import adapt

            return adapt(value)
        if _is_a(value, "cloudpathlib", "CloudPath"):
            return cls(value)
        text = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
        return cls(text) if _URL.match(text) and not os.path.lexists(text) else None

    def declare(self, recording: Recording | None, since: int) -> None:
        if recording:
            recording.uncacheable_reasons.append(Uncacheable.UNCOMPARABLE)
            recording.warnings.append(self.warning)

    def read(self, recording: Recording | None) -> bytes:
        self.declare(recording, 0)
        return read_whole(expand(self.local_path), None)[0]  # A ``CloudPath`` fetches itself.

    def names(self, recording: Recording | None) -> list[str]:
        self.declare(recording, 0)
        return sorted(os.listdir(expand(self.local_path)))

    def glob(self, tree: object) -> "Unfetched":
        return self

    def paths(self, recording: Recording | None) -> list[Any]:
        self.declare(recording, 0) if recording else log.warning(
            "a Glob [%s]: %s; %s", *self.warning
        )
        return []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unfetched) and self.local_path == other.local_path

    def __hash__(self) -> int:
        return hash(self.local_path)

    def __str__(self) -> str:
        return without_secrets(str(self.local_path))


def _is_a(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
