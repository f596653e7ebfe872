"""Giving each caller that shares a failed load an exception of its own.

Raising changes an exception: it gains the raiser's frames, and whatever the raiser was handling.
"""

import contextlib
import copy
from types import MemberDescriptorType
from typing import Any, TypeVar, cast

from .._base.interrupts import raise_if_interruption, try_foreign

E = TypeVar("E", bound=BaseException)


def copy_error(error: E, handling: BaseException | None = None) -> E | None:
    """Copy *error* and its causes, short of what its caller was *handling*. None if we cannot."""
    copies = {id(None): None, id(handling): None}
    return cast(E | None, try_foreign(_copy_chain, error, copies))


def _copy_chain(error: Any, copies: dict[int, Any]) -> Any:
    if id(error) not in copies:
        twin = copies[id(error)] = _copy_one(error, copies)
        links = {name: getattr(error, name) for name in ("__cause__", "__context__")}
        for name, link in links.items():
            BaseException.__setattr__(twin, name, _copy_chain(link, copies))
        BaseException.__setattr__(twin, "__suppress_context__", error.__suppress_context__)
        BaseException.with_traceback(twin, error.__traceback__)
    return copies[id(error)]


def _copy_one(error: Any, copies: dict[int, Any]) -> Any:
    # Not `copy.copy`, which calls __init__ with `args`: many classes take something else.
    kind = type(error)
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    arguments = error.args
    if isinstance(error, BaseExceptionGroup):
        members = (_copy_chain(member, copies) for member in error.exceptions)
        arguments = (error.message, [member for member in members if member is not None])
        twin = builtin.__new__(kind, *arguments)
    else:
        try:
            twin = builtin.__new__(kind)
        except TypeError as refusal:  # An extension type, with state that only it can copy.
            raise_if_interruption(refusal)
            twin = copy.copy(error)
    BaseException.__setattr__(twin, "args", arguments)
    vars(twin).update(vars(error))
    if isinstance(notes := vars(twin).get("__notes__"), list):
        vars(twin)["__notes__"] = notes.copy()
    fields = (field for base in kind.__mro__ for field in vars(base).values())
    for field in fields:
        if type(field) is MemberDescriptorType:
            with contextlib.suppress(AttributeError):  # It is unset, or read-only.
                value = field.__get__(error)
                # To OSError, a file name that is None is not the same as none.
                if value is not None or field.__objclass__.__module__ != "builtins":
                    field.__set__(twin, value)
    return twin
