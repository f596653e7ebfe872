"""How a decorated loader looks to a type checker."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from .._cache.table import CacheInfo

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
S = TypeVar("S")
T = TypeVar("T")


class _Wraps(Protocol[R]):
    @property
    def __wrapped__(self) -> R: ...


class CachedLoader(Protocol[P, R]):
    __name__: str
    __qualname__: str

    @property
    def __wrapped__(self) -> Callable[P, R]: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def cache_info(self) -> CacheInfo: ...

    def cache_clear(self) -> None: ...

    def cache_invalidate(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...

    def cache_refresh(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload  # A class method.
    def __get__(
        self: _Wraps[Callable[Concatenate[type[T], Q], S]], instance: T | None, owner: type[T], /
    ) -> "CachedLoader[Q, S]": ...

    @overload  # Access through the class.
    def __get__(self, instance: None, owner: type[Any], /) -> Self: ...

    @overload  # A method.
    def __get__(
        self: _Wraps[Callable[Concatenate[T, Q], S]], instance: T, owner: type[Any] | None = None, /
    ) -> "CachedLoader[Q, S]": ...

    @overload  # A static method.
    def __get__(self, instance: object, owner: type[Any] | None = None, /) -> Self: ...
