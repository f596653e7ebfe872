"""The dependency on what a function answers, where there is no file to watch."""

import contextvars
import time
import weakref
from collections.abc import Callable, Hashable, Mapping, Set
from copy import deepcopy
from types import CoroutineType, MethodType
from typing import Any, TypeVar, TypeVarTuple

from .._base.interrupts import raise_if_interruption
from .._base.weak import can_be_weak
from .dependency import Dependency, Description
from .dependency_set import Uncacheable
from .recording import Recording, active_recording, current_recording, interrupt_recording
from .values import is_a_value, is_hashable, parts_of, typed

Ts = TypeVarTuple("Ts")
T = TypeVar("T")

SLOW_SECONDS = 0.005  # An async caller asks a function that last took longer in a thread.


class _WeakOwner(weakref.ref[Any]):
    """Our own weak reference, as distinct from one that a user passes as an argument."""


class AnswerDependency(Dependency):
    """What a function answered: to `depends_on_value`, or as a *choice* of file or key."""

    selects = True

    def __init__(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        answer: object,
        instance: object = None,
        owner: object = None,
    ) -> None:
        """Equal arguments make the same question, but for a method's *instance*.

        *owner* is the instance whose entry gets this dependency, which must not keep it alive.
        """
        self._function, self._args, self._kwargs = function, args, kwargs
        # It gets the function's name if that was given to `depends_on_value`.
        super().__init__("", answer, is_exact=False)
        values = (*args, *kwargs.values())
        self.needs_owner = can_be_weak(owner) and any(value is owner for value in values)
        if self.needs_owner:
            self._args, self._kwargs = self._map(lambda v: _WeakOwner(v) if v is owner else v)
        parts = [
            typed(v) if is_a_value(v) and v is not instance and v is not owner else id(v)
            for v in values
        ]
        try:
            self._identity: Hashable = (function, typed(answer), *kwargs, *parts)
            hash(self._identity)
        except Exception as error:
            raise_if_interruption(error)
            self._identity = id(self)

    def identity(self) -> Hashable:
        return self._identity

    def current_version(self) -> object:
        # If it raises, the reload meets that too, and raises it in its proper place.
        (function, args, kwargs), began = self.question(), time.perf_counter()
        answer = function(*args, **kwargs)
        self.is_slow = self.is_exact and time.perf_counter() - began > SLOW_SECONDS
        return answer

    def content(self) -> object:
        return self.version if self.name else ()  # The files that a choice led to have their own.

    def describe(self) -> Description:
        return Description("function" if self.name else "choice", self.name)

    def question(self) -> tuple[Callable[..., object], tuple[object, ...], Mapping[str, object]]:
        if self.needs_owner:
            return self._function, *self._map(lambda v: v() if type(v) is _WeakOwner else v)
        return self._function, self._args, self._kwargs

    def _map(
        self, convert: Callable[[Any], object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        kwargs = {name: convert(value) for name, value in self._kwargs.items()}
        return tuple(map(convert, self._args)), kwargs


def add_answer(
    recording: Recording,
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: Mapping[str, object],
    answer: object,
    instance: object = None,
    name: str = "",
) -> AnswerDependency:
    dep = AnswerDependency(function, args, kwargs, answer, instance, recording.owner)
    dep.name, dep.is_exact = name, bool(name)
    recording.needs_owner |= dep.needs_owner
    recording.add(dep)
    return dep


def depends_on_value(function: Callable[[*Ts], T], /, *args: *Ts) -> T:
    """Return ``function(*args)``. A loader that calls this runs again once the answer differs.

    For example: ``depends_on_value(os.getenv, "REGION")``. The function is called again on every
    call of the loader, so keep it cheap and free of side effects.
    """
    try:
        recording, began = active_recording(), time.perf_counter()
        answer = unrecorded(function, *args)
        if isinstance(answer, CoroutineType):
            answer.close()
            raise TypeError("depends_on_value() cannot await: give it a function that is not async")
        if recording is not None:
            recording.has_declared = True
            _record(recording, function, args, answer, time.perf_counter() - began > SLOW_SECONDS)
        return answer
    except BaseException:
        interrupt_recording()
        raise


def _record(
    recording: Recording,
    function: Callable[..., object],
    args: tuple[object, ...],
    answer: object,
    is_slow: bool,
) -> None:
    try:
        kept = _outline(answer, deepcopy)  # The function may hand out one object, and change it.
        is_comparable = bool(answer == answer) and kept == _outline(answer)
    except Exception as error:
        raise_if_interruption(error)
        is_comparable = False
    if not is_comparable:
        recording.uncacheable_reasons.append(Uncacheable.UNCOMPARABLE)
        return
    asked, instance = (function, *args), None
    if isinstance(function, MethodType):  # Taken apart, so that an entry can hold `self` weakly.
        asked = (function.__func__, instance := function.__self__, *args)
    dep = add_answer(recording, ask_again, asked, {}, kept, instance, _name_of(function))
    dep.is_slow = is_slow


def ask_again(function: Callable[..., object], *args: object) -> object:
    return _outline(unrecorded(function, *args))


def unrecorded(function: Callable[..., T], *args: object) -> T:
    """Call it so that only its answer counts, not the files or loaders that it consults."""
    if current_recording.get() is None:
        return function(*args)
    context = contextvars.copy_context()
    context.run(current_recording.set, None)
    return context.run(function, *args)


def _outline(value: object, copy: Callable[[Any], object] | None = None) -> object:
    """Return plain tuples that are equal only for equal values, in the same types and order."""
    kind = type(value)
    if kind.__eq__ is object.__eq__ or kind in (str, int, bool, float, bytes, type(None)):
        return kind, value
    if isinstance(value, Set):
        return kind, frozenset(map(typed, value))
    if (parts := parts_of(value)) is not None:
        return kind, tuple([(typed(key), _outline(part, copy)) for key, part in parts.items()])
    return kind, value if copy is None or is_hashable(value) else copy(value)


def _name_of(function: object) -> str:
    # Never its repr, which may show a partial's arguments. A proxy may answer to any attribute.
    has_name = isinstance(getattr(function, "__qualname__", None), str)
    named: Any = function if has_name else type(function)
    module = getattr(named, "__module__", None)
    return f"{module}.{named.__qualname__}" if isinstance(module, str) else str(named.__qualname__)
