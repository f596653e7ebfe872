"""The decorator's arguments, checked."""

import inspect
import os
from collections.abc import Callable, Hashable, Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from .._graph.recording import directory_error, find_lookout
from .._graph.sources import Picker, Source, parse

if TYPE_CHECKING:
    from .._store.shelves import Folder, Mapped

GUARDED_TAGS = frozenset(("secret", "allowlist"))


class Options:
    def __init__(
        self,
        sources: tuple[Source, ...],
        always_digest: bool,
        key: Callable[..., Hashable] | None,
        maxsize: int | None,
        copy: bool | Callable[[Any], Any],
        keep_last_on: type[Exception] | Iterable[type[Exception]],
        on_change: Callable[[Any, Any], object] | None,
        tags: str | Iterable[str],
        kernel_events: bool,
        store: object,
    ) -> None:
        self.sources = tuple(parse(sources))
        self.always_digest = bool(always_digest)
        self.key = key
        self.maxsize = maxsize
        self.copy = _copier(copy)
        self.keep_last_on: tuple[type[Exception], ...] = _several(keep_last_on)
        self.on_change = on_change
        self.tags: tuple[str, ...] = _several(tags)
        self.kernel_events = bool(kernel_events)
        self.lookout = find_lookout(self.kernel_events and not self.always_digest)
        self._check()
        self.shelf = None if store is None else self._shelf_for(store)

    def _shelf_for(self, store: object) -> "Folder | Mapped":
        from .._store.shelves import shelf_for

        if tags := GUARDED_TAGS.intersection(self.tags):
            raise ValueError(
                f"a site tagged {min(tags)} cannot have store=, which would copy its value to "
                "where the file's own permissions do not apply"
            )
        return shelf_for(store, self.maxsize)

    def _check(self) -> None:
        for source in self.sources:
            path = source.home_path if isinstance(source, Picker) else source
            if isinstance(path, str) and os.path.isdir(os.path.expanduser(path)):
                raise directory_error(path)
        if self.maxsize is not None:
            advice = "write a number of entries, such as maxsize=128, or None for no limit"
            if isinstance(self.maxsize, bool) or not isinstance(self.maxsize, int):
                raise TypeError(f"maxsize cannot be a {type(self.maxsize).__name__}: {advice}")
            if self.maxsize < 0:
                raise ValueError(f"maxsize cannot be negative: {advice}")
        for name, function, example in (
            ("key", self.key, "lambda name, options: name"),
            ("copy", self.copy, "dict, or copy=True"),
            ("on_change", self.on_change, "lambda old, new: ..."),
        ):
            if function is not None and (not callable(function) or is_async(function)):
                raise TypeError(f"{name} takes a function that is not async: {name}={example}")
        if not all(isinstance(e, type) and issubclass(e, Exception) for e in self.keep_last_on):
            raise TypeError("keep_last_on takes Exception subclasses: keep_last_on=(ValueError,)")
        if not all(isinstance(tag, str) for tag in self.tags):
            raise TypeError("tags takes strings: tags=('secret',)")


def _copier(copy: bool | Callable[[Any], Any]) -> Callable[[Any], Any] | None:
    return deepcopy if copy is True else None if copy is False else copy


def is_async(function: Callable[..., object]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _several(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
