"""``@cached_by_file``."""

import inspect
import os
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

from .._cache.registry import register
from .._files.paths import AnyPath, AnyUPath
from .._graph.answer import unrecorded
from .._graph.sources import Source
from .options import site_maker
from .plug_ins import note_status_in

if TYPE_CHECKING:
    from .protocol import CachedLoader

P = ParamSpec("P")
R = TypeVar("R")


class ByteMapping(Protocol):
    """Less than a `MutableMapping`, which neither a Redis client nor a diskcache claims to be."""

    def __getitem__(self, key: str, /) -> object: ...

    def __setitem__(self, key: str, value: bytes, /) -> object: ...

    def __delitem__(self, key: str, /) -> object: ...


def cached_by_file(
    *sources: Source,
    always_digest: bool = False,
    key: Callable[..., Hashable] | None = None,
    maxsize: int | None = 128,
    copy: bool | Callable[[Any], Any] = False,
    keep_last_on: type[Exception] | Iterable[type[Exception]] = (),
    on_change: Callable[[Any, Any], object] | None = None,
    tags: str | Iterable[str] = (),
    kernel_events: bool = False,
    store: AnyPath | AnyUPath | ByteMapping | None = None,
    follow: bool = True,
    recheck_after: float = 0,
    isolated: bool = False,
    store_limit: float | str | None = "10G",
    ttl: float | None = None,
) -> Callable[[Callable[P, R]], "CachedLoader[P, R]"]:
    """Reuse a loader's result until one of its files changes.

    A call that starts after an edit has finished returns a value loaded from that edit or
    a later one::

        @cached_by_file("auth.json")
        def auth():
            with open("auth.json") as file:
                return json.load(file)

    The loader can be a function, a method or a coroutine function. Beside its sources, it depends
    on whatever it opens, lists or probes, and on the cached loaders that it calls.

    Args:
        sources: Paths, `Glob`s, or callables that return them. A callable is given those of
            the loader's arguments that it names.
        always_digest: Compare content on every call, and not only where that is needed.
        key: Takes the loader's arguments and returns what stands for them in the cache key.
        maxsize: How many entries to keep, or None for no limit.
        copy: True to hand out deep copies, or a function that makes the copy.
        keep_last_on: Errors on which to serve the last good value instead of raising.
        on_change: Called with the old and the new value, once for each change of content.
        tags: Labels for the listing. The audit knows ``secret`` and ``allowlist``.
        kernel_events: On Linux, make a hit one look at inotify, for any number of files. It
            misses a write by ``mmap`` or native AIO until the writer lets go of the file.
        store: A private folder, or a mapping of str to bytes, that keeps results for other
            processes. They are pickles: whoever can write there can run code here.
        follow: False to depend only on the sources, on inner loaders, and on what goes through
            `read_text` and the like. Such a loader installs no hook in the process.
        recheck_after: Trust the last check of the files for this many seconds.
        isolated: Nothing outside the loader sets up the libraries that it uses, so other scripts,
            command lines and workers may share its stored results.
        store_limit: The most bytes to keep in the store's folder, or None for no limit.
        ttl: Load again after this many seconds, whether or not anything has changed.
    """
    make_site = site_maker(
        sources,
        always_digest,
        key,
        maxsize,
        copy,
        keep_last_on,
        on_change,
        tags,
        kernel_events,
        store,
        follow,
        recheck_after,
        isolated,
        store_limit,
        ttl,
    )

    def decorate(*args: Any, **kwargs: Any) -> Any:
        from .wrapper import wrap  # Only now: importing wrapt takes longer than all of ours.

        # Without parentheses the loader became a source, and this is its first call.
        bare = len(sources) == 1 and callable(sources[0])
        wrapped = args[0] if len(args) == 1 and not kwargs else None
        loader, is_method = _unwrap(wrapped, bare)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        site = make_site(loader, is_method, caller)
        register(site)
        if folder := unrecorded(os.environ.get, "FILECACHE_STATUS_DIR"):
            note_status_in(folder)
        return wrap(wrapped, site)

    return decorate


def _unwrap(wrapped: Any, bare: bool) -> tuple[Callable[..., Any], bool | None]:
    """Return the function to call, and whether it is a method if that is certain."""
    loader, is_method = wrapped, None
    if isinstance(wrapped, classmethod | staticmethod):
        loader, is_method = wrapped.__func__, isinstance(wrapped, classmethod)
    if not callable(loader):
        kind = type(loader).__name__
        if hasattr(type(loader), "__get__"):
            raise TypeError(f"cannot decorate a {kind}: write @cached_by_file(...) below @{kind}")
        if bare:
            raise TypeError('@cached_by_file needs parentheses: write @cached_by_file("auth.json")')
        raise TypeError(f"cannot decorate a {kind}: write @cached_by_file(...) above a def")
    if inspect.isgeneratorfunction(loader) or inspect.isasyncgenfunction(loader):
        raise TypeError("a generator can be read only once: have the loader return a list")
    return loader, is_method
