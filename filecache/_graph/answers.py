"""Depending on what a function answers, where there is no file to watch."""

import contextvars
import inspect
from collections.abc import Callable, Set
from copy import deepcopy
from types import MethodType
from typing import Any, TypeVar, TypeVarTuple

from .._base.interrupts import raise_if_interruption
from .basis import Doubt
from .edges import ValueEdge
from .recording import Recording, active_recording, current_recording, interrupt_recording
from .values import is_hashable, parts_of, typed

Ts = TypeVarTuple("Ts")
T = TypeVar("T")


def depends_on_value(function: Callable[[*Ts], T], /, *args: *Ts) -> T:
    """Return ``function(*args)``. Inside a loader, the entry holds while that stays equal.

    It is asked again on every call of the loader, so keep it cheap and free of side effects.
    """
    try:
        recording = active_recording()
        answer = unrecorded(function, *args)
        if inspect.iscoroutine(answer):
            answer.close()
            raise TypeError("depends_on_value() cannot await: give it a function that is not async")
        if recording is not None:
            _record(recording, function, args, answer)
        return answer
    except BaseException:
        interrupt_recording()
        raise


def _record(
    recording: Recording, function: Callable[..., object], args: tuple[object, ...], answer: object
) -> None:
    try:
        kept = _outline(answer, deepcopy)  # The function may hand out one object, and change it.
        is_comparable = bool(answer == answer) and kept == _outline(answer)
    except Exception as error:
        raise_if_interruption(error)
        is_comparable = False
    if not is_comparable:
        recording.doubts.append(Doubt.UNCOMPARABLE)
        return
    asked, instance = (function, *args), None
    if isinstance(function, MethodType):  # Taken apart, so that an entry can hold `self` weakly.
        asked = (function.__func__, instance := function.__self__, *args)
    edge = ValueEdge(ask_again, asked, {}, kept, instance, recording.owner)
    edge.name = _name_of(function)
    recording.add_value_edge(edge)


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
