"""Depending on what a function answers, where there is no file to watch."""

import contextvars
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, TypeVarTuple

from .._files.interrupts import raise_if_interruption
from .basis import Doubt
from .edges import ValueEdge
from .recording import active_recording, current_recording, interrupt_recording
from .values import is_equal, snapshot

Ts = TypeVarTuple("Ts")
T = TypeVar("T")


def depends_on_value(function: Callable[[*Ts], T], /, *args: *Ts) -> T:
    """Return ``function(*args)``. Inside a loader, the entry holds while that stays equal.

    It is asked again on every call of the loader, so keep it cheap and free of side effects.
    """
    try:
        recording = active_recording()
        answer = _ask(function, *args)
        if inspect.iscoroutine(answer):
            answer.close()
            raise TypeError("depends_on_value() cannot await: give it a function that is not async")
        if recording is not None:
            # A method is taken apart, so that its instance's entry does not keep that alive.
            asked: tuple[Any, ...] = (function, *args)
            instance = function.__self__ if type(function) is MethodType else None
            if type(function) is MethodType:
                asked = (function.__func__, instance, *args)
            kept = _keep(answer)
            if is_equal(kept, answer):
                edge = ValueEdge(_ask, asked, {}, kept, instance, recording.owner)
                edge.name = _name_of(function)
                recording.add_value_edge(edge)
            else:  # It cannot be compared, so asking again is no use.
                recording.doubts.append(Doubt.UNREADABLE)
        return answer
    except BaseException:
        interrupt_recording()
        raise


def _ask(function: Callable[..., T], *args: object) -> T:
    if current_recording.get() is None:
        return function(*args)
    # Only its answer counts, not the files or loaders that it consults on the way.
    context = contextvars.copy_context()
    context.run(current_recording.set, None)
    return context.run(function, *args)


def _keep(answer: object) -> object:
    """A copy, where the function may hand out one object and later change it."""
    try:
        return snapshot(answer)
    except Exception as error:
        raise_if_interruption(error)
        return object()


def _name_of(function: object) -> str:
    # Never its repr, which may show a partial's arguments.
    named: Any = function if hasattr(function, "__qualname__") else type(function)
    return ".".join(filter(None, (getattr(named, "__module__", None), named.__qualname__)))
