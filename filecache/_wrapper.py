"""The object that stands in for a decorated loader."""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, Self

import wrapt

from . import _memo
from ._keys import Args, Kwargs
from ._options import is_async
from ._site import Site
from ._table import CacheInfo

_CACHE_METHODS = ("cache_clear", "cache_info", "cache_invalidate")


class _LikeAFunction:
    """What a function does and a wrapt proxy leaves to its subclass."""

    __slots__ = ()
    __wrapped__: Any

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__reduce__()

    def __copy__(self) -> Self:
        return self

    def __dir__(self) -> list[str]:
        return [*dir(self.__wrapped__), *_CACHE_METHODS]


class BoundCachedFunction(_LikeAFunction, wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    def cache_invalidate(self, /, *args: Any, **kwargs: Any) -> bool:
        site: Site = self._self_parent._self_site
        if inspect.ismethod(self.__wrapped__) and site.binds:
            args = (self.__wrapped__.__self__, *args)
        return _memo.invalidate(site, args, kwargs)

    def __reduce__(self) -> Any:
        holder = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (holder, self.__name__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from copy import deepcopy

        # Like a plain method, it follows its instance into the copy.
        instance = deepcopy(self._self_instance, memo)
        return self._self_parent.__get__(instance, self._self_owner)


class QuickMethod:
    """``instance.loader``, which is nearly always called at once and then dropped.

    Making and calling wrapt's bound wrapper costs half a stat, so it is made only when
    something other than a call is asked for.
    """

    __slots__ = ("__call__", "__weakref__", "function")

    __call__: Callable[..., Any]
    function: "CachedFunction"

    def __getattribute__(self, name: str) -> Any:
        return getattr(_bound(self), name)

    def __eq__(self, other: object) -> bool:
        return bool(_bound(self) == (_bound(other) if type(other) is QuickMethod else other))

    def __hash__(self) -> int:
        return hash(_bound(self))

    def __repr__(self) -> str:
        return repr(_bound(self))

    def __dir__(self) -> list[str]:
        return dir(_bound(self))


def _bound(method: QuickMethod) -> Any:
    function = object.__getattribute__(method, "function")
    instance = object.__getattribute__(method, "__call__").__self__
    return wrapt.FunctionWrapper.__get__(function, instance, type(instance))


class CachedFunction(_LikeAFunction, wrapt.FunctionWrapper):  # type: ignore[type-arg]
    # A slot instead of a method: the interpreter goes straight to the function stored in it,
    # which saves a lookup through the proxy on every hit.
    __slots__ = ("__call__",)
    __bound_function_wrapper__ = BoundCachedFunction

    def __init__(self, wrapped: Any, site: Site) -> None:
        call = (_memo.async_caller if is_async(site.loader) else _memo.sync_caller)(site)

        def call_bound(_: object, instance: object, args: Args, kwargs: Kwargs) -> Any:
            if instance is not None and site.binds:
                args = (instance, *args)
            return call(*args, **kwargs)

        super().__init__(wrapped, call_bound)
        self._self_site = site
        self._self_method = call if inspect.isfunction(wrapped) else None
        vars(CachedFunction)["__call__"].__set__(self, call)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        call = self._self_method
        if instance is None or call is None:
            return super().__get__(instance, owner)
        method = QuickMethod()
        method.__call__ = MethodType(call, instance)
        method.function = self
        return method

    def cache_info(self) -> CacheInfo:
        """Return hits, misses, maxsize and currsize, as `functools.lru_cache` does."""
        return self._self_site.table.info()

    def cache_clear(self) -> None:
        """Drop every entry and reset the counters. A load in flight will not be stored."""
        self._self_site.table.clear()

    def cache_invalidate(self, /, *args: Any, **kwargs: Any) -> bool:
        """Drop the entry that this call would use, and tell whether there was one."""
        return _memo.invalidate(self._self_site, args, kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # Written in a class body, so it is a method whatever it calls its first parameter.
        defined_in = getattr(self.__wrapped__, "__qualname__", "").rpartition(".")[0]
        if inspect.isfunction(self.__wrapped__) and defined_in == owner.__qualname__:
            self._self_site.become_method()

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    def __deepcopy__(self, memo: object) -> Self:
        return self
