"""The objects that stand in for a decorated loader, and pass for the function."""

import functools
import inspect
import sys
from copy import deepcopy
from functools import partial
from types import MethodType, ModuleType
from typing import Any, Self

import wrapt

from .._base.interrupts import try_foreign
from .._base.speedups import compiled
from .._cache import fetch
from .._cache.registry import successor_of
from .._cache.site import Loader, Site
from .._cache.table import CacheInfo
from .._graph.recording import interrupt_recording
from .options import is_async

_CACHE_METHODS = ("cache_clear", "cache_info", "cache_invalidate", "cache_refresh")

_CLOUDPICKLES = [f"{home}cloudpickle" for home in ("", "joblib.externals.", "ray.", "pyspark.")]
_BOUND = {*_CACHE_METHODS[2:], "__wrapped__", "__deepcopy__", "func", "args", "keywords"}


def wrap(wrapped: Any, site: Site) -> "CachedFunction":
    is_plain = inspect.isfunction(wrapped) and not site.keys.may_be_method
    return (CachedFunction if is_plain else CachedCallable)(wrapped, site)


class CachedFunction(wrapt.CallableObjectProxy, Loader):  # type: ignore[type-arg]
    # Annotate nothing here: it would hide the loader's own hints from `typing.get_type_hints`.
    # `__call__` is a slot, so the interpreter goes straight to the function stored in it.
    __slots__ = ("__call__",)

    def __init__(self, wrapped: Any, site: Site) -> None:
        super().__init__(wrapped)
        self._serve(site)

    def _serve(self, site: Site) -> None:
        self._self_site = site
        call = (fetch.async_fetcher if is_async(site.loader) else fetch.sync_fetcher)(site)
        vars(CachedFunction)["__call__"].__set__(self, call)

    def cache_info(self) -> CacheInfo:
        """Return hits, misses, maxsize and currsize, as `functools.lru_cache` does."""
        return self._self_site.table.info()

    def cache_clear(self) -> None:
        """Drop every entry and reset the counters. A load in progress will not be kept."""
        self._self_site.forget(None)

    def cache_invalidate(self, /, *args: Any, **kwargs: Any) -> bool:
        """Drop the entry that this call would use, and tell whether there was one."""
        return self._self_site.forget(fetch.key_for(self._self_site, args, kwargs))

    def cache_refresh(self, /, *args: Any, **kwargs: Any) -> Any:
        """Load now and return the value, while other callers are still served.

        Unlike a clear, it leaves `keep_last_on` its last good value. If the loader is async,
        await the result.
        """
        if is_async((site := self._self_site).loader):
            return fetch.fetch_async(site, args, kwargs, is_refresh=True)
        return fetch.refresh(site, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        try:
            return self if instance is None else CachedMethod(self, instance)
        except BaseException:
            interrupt_recording()
            raise

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in ("__code__", "__defaults__", "__kwdefaults__"):  # As by ``%autoreload``.
            self._self_site.note_new_code()
        if name == "__code__" and (newer := successor_of(self._self_site, value)):
            self._serve(newer)  # Its sources and options may have been edited too.

    def __set_name__(self, owner: type, name: str) -> None:
        # Written in a class body, so it is a method whatever it calls its first parameter.
        defined_in = getattr(self.__wrapped__, "__qualname__", "").rpartition(".")[0]
        if inspect.isfunction(self.__wrapped__) and defined_in == owner.__qualname__:
            self._self_site.become_method()

    def __eq__(self, other: object) -> bool:
        return self is other or NotImplemented

    def __ne__(self, other: object) -> bool:
        return False if self is other else NotImplemented

    def __hash__(self) -> int:
        return object.__hash__(self)

    def __repr__(self) -> str:
        # Not the loader's own repr, which may show a partial's arguments.
        name = getattr(self.__wrapped__, "__qualname__", self._self_site.name)
        return f"<function {name} at {id(self):#x}>"

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return object.__format__(self, spec)

    def __dir__(self) -> list[str]:
        return [*dir(self.__wrapped__), *_CACHE_METHODS]

    def __reduce_ex__(self, protocol: object = None) -> str:
        return str(self.__qualname__)

    __reduce__ = __reduce_ex__

    @property
    def __class__(self) -> type:
        # cloudpickle asks this before it pickles a function, so we need no hook on its import.
        for module in filter(None, map(sys.modules.get, _CLOUDPICKLES)):
            try_foreign(_teach, module)
        return self.__wrapped__.__class__  # type: ignore[no-any-return]

    @__class__.setter
    def __class__(self, kind: type) -> None:
        self.__wrapped__.__class__ = kind

    def _is_ready(self) -> bool:
        try:
            vars(CachedFunction)["__call__"].__get__(self)
        except AttributeError:
            return False
        return True

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class CachedCallable(CachedFunction):
    """Anything but a plain function: it binds as what it wraps would."""

    def __init__(self, wrapped: Any, site: Site) -> None:
        super().__init__(wrapped, site)
        is_descriptor = isinstance(wrapped, classmethod | staticmethod)
        self._self_function: Any = CachedFunction(site.loader, site) if is_descriptor else None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        try:
            wrapped = self.__wrapped__
            if isinstance(wrapped, classmethod):
                return CachedMethod(self._self_function, owner or type(instance))
            if isinstance(wrapped, staticmethod):
                return self._self_function
            binds = hasattr(type(wrapped), "__get__") and not inspect.ismethod(wrapped)
            if instance is None or not binds or wrapped.__get__(instance, owner) is wrapped:
                return self
            if self._self_site.keys.may_be_method:
                self._self_site.become_method()
            return CachedMethod(self, instance)
        except BaseException:
            interrupt_recording()
            raise


if compiled is not None:  # After its subclass is made, which must not inherit this.
    compiled.bind_as_function(CachedFunction)


class CachedMethod(partial[Any]):
    """``instance.loader``: a real bound method, whose cache methods are bound too.

    A `partial` is made and called in C, and is rebuilt from its two parts as a method is.
    """

    __slots__ = ()

    def cache_invalidate(self, /, *args: Any, **kwargs: Any) -> bool:
        """Drop the entry that this call would use, and tell whether there was one."""
        return bool(self.__func__.cache_invalidate(self.__self__, *args, **kwargs))

    def cache_refresh(self, /, *args: Any, **kwargs: Any) -> Any:
        """Load now and return the value, while other callers are still served."""
        return self.__func__.cache_refresh(self.__self__, *args, **kwargs)

    @property
    def __wrapped__(self) -> MethodType:
        return MethodType(self.__func__.__wrapped__, self.__self__)

    def __getattribute__(self, name: str) -> Any:
        if name in _BOUND:
            return super().__getattribute__(name)
        return getattr(_as_method(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_as_method(self), name, value)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return _as_method(self).__eq__(_as_method(other) if type(other) is CachedMethod else other)

    def __hash__(self) -> int:
        return hash(_as_method(self))

    def __repr__(self) -> str:
        # The instance is an argument, so its own repr stays out.
        base: Any = type if isinstance(self.__self__, type) else object
        return f"<bound method {self.__qualname__} of {base.__repr__(self.__self__)}>"

    def __dir__(self) -> list[str]:
        return [*dir(_as_method(self)), *_CACHE_METHODS]

    def __deepcopy__(self, memo: dict[int, Any]) -> "CachedMethod":
        return CachedMethod(self.func, deepcopy(self.__self__, memo))


@functools.cache
def _teach(cloudpickle: ModuleType) -> None:
    """It takes apart whatever passes for a function, and the cache would stay behind."""

    from . import travel

    def reduce(real: Any, pickler: object, args: Any, kwargs: Any) -> Any:
        is_ours = issubclass(type(args[0]), CachedFunction)
        return (is_ours and travel.reduce(args[0], cloudpickle)) or real(*args, **kwargs)

    wrapt.wrap_function_wrapper(cloudpickle, "CloudPickler._function_reduce", reduce)
    table = cloudpickle.CloudPickler.dispatch_table  # For one that passes for something else.
    table[CachedCallable] = lambda loader: travel.reduce(loader, cloudpickle) or loader.__reduce__()


def _as_method(method: CachedMethod) -> MethodType:
    return MethodType(method.func, method.args[0])
