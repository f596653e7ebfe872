"""What a site has been told to do."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from .._graph.observer import Observer
from .._graph.sources import Fixed, Picker

GUARDED_TAGS = frozenset(("secret", "allowlist"))


@dataclasses.dataclass(frozen=True)
class Options:
    sources: tuple[Fixed | Picker, ...]
    always_digest: bool
    key: Callable[..., Hashable] | None
    maxsize: int | None
    copy: Callable[[Any], Any] | None
    keep_last_on: tuple[type[Exception], ...]
    on_change: Callable[[Any, Any], object] | None
    tags: tuple[str, ...]
    recheck_after: float
    ttl: float | None
    new_observer: Callable[[bool], Observer]  # Given `always_digest`.
    for_plug_ins: Mapping[str, Any]  # The decorator's other arguments, by name.
