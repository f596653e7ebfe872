"""Putting a hook around someone else's function, so that nothing else about it changes."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import wrapt

from .._base.interrupts import is_interruption
from .._base.origin import IMMUTABLE, library_folders
from .._graph.recording import current_recording, interrupt_recording
from .._graph.sources import signature_of
from .callers import RELAY_FILE, running_follower

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RELAY = """
def outer({names}):
    def relay(*args, **kwargs):
        return "hook".__call__(*args, **kwargs)
        ({names})
    return relay
"""


def in_loads(around: Function) -> Wrap:
    """Have a loader's calls go to ``around(follower, real, args, kwargs)``, and no one else's."""

    def wrap(real: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                if current_recording.get() is None or not (follower := running_follower()):
                    return real(*args, **kwargs)
                return around(follower, real, args, kwargs)
            except BaseException as error:
                if is_interruption(error):  # The loader may go on, though we missed what it did.
                    interrupt_recording()
                elif error.__traceback__ and not error.__traceback__.tb_next:
                    error.__traceback__ = None  # As a builtin's own, it starts at the caller.
                raise

        return call

    return wrap


def before(note: Function) -> Wrap:
    """Have a loader's calls tell ``note(follower, args, kwargs)`` first."""

    def around(follower: Any, real: Function, args: Any, kwargs: Any) -> Any:
        note(follower, args, kwargs)
        return real(*args, **kwargs)

    return in_loads(around)


class StandIn(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """It passes for a native function or class: it is equal to it, and does not bind."""

    __slots__ = ("__call__",)  # So the interpreter goes straight to the function stored there.

    def __init__(self, real: Any, wrap: Wrap, target: str) -> None:
        super().__init__(real)
        self._self_target = target
        vars(StandIn)["__call__"].__set__(self, wrap(real))

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._self_target,)

    def __copy__(self, *memo: object) -> "StandIn":
        return self

    __deepcopy__ = __copy__


def hook(target: str, wrap: Wrap) -> None:
    """Hook ``module:name`` once its module is imported, if that version has such a name."""
    wrapt.register_post_import_hook(functools.partial(_apply, target, wrap), target.split(":")[0])


def replace_everywhere(real: object, stand_in: StandIn, package: str = "") -> None:
    """Reach the names that ``from ... import`` has bound, in the program and in *package*."""
    for name, module in sys.modules.copy().items():
        names = object.__getattribute__(module, "__dict__") if type(module) is ModuleType else {}
        is_installed = str(names.get("__file__")).startswith(library_folders())
        is_own = not is_installed and name.partition(".")[0] not in sys.stdlib_module_names
        if is_own or name.partition(".")[0] == package:
            names.update({key: stand_in for key, value in names.copy().items() if value is real})


def _apply(target: str, wrap: Wrap, module: Any) -> None:
    *owners, name = target.partition(":")[2].split(".")
    owner = functools.reduce(lambda at, each: getattr(at, each, None), owners, module)
    if (real := getattr(owner, name, None)) is None or type(real) is StandIn:
        return
    if isinstance(owner, type) and owner.__flags__ & IMMUTABLE:  # Such as gevent's `queue.Queue`.
        return
    # Python 3.13 deprecates giving a generator function the code of a plain one.
    if (
        type(function := inspect.unwrap(real)) is FunctionType
        and not function.__code__.co_flags & _LAZY
    ):
        _swap_code(function, wrap)
    elif isinstance(owner, type) and not inspect.isbuiltin(real):
        setattr(owner, name, functools.wraps(real)(wrap(real)))
    else:
        setattr(owner, name, stand_in := StandIn(real, wrap, target))
        replace_everywhere(real, stand_in, target.partition(":")[0].partition(".")[0])


def _swap_code(function: FunctionType, wrap: Wrap) -> None:
    """The function stays the same object, so earlier imports of it are hooked, and it pickles."""
    code = function.__code__
    real = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    real.__kwdefaults__ = function.__kwdefaults__
    space: dict[str, Any] = {}
    # The new code must have as many free variables as the old, and has no globals of its own.
    exec(compile(_RELAY.format(names=", ".join(code.co_freevars)), RELAY_FILE, "exec"), space)
    relay = space["outer"](*code.co_freevars).__code__
    call = wrap(real)
    constants = tuple(call if each == "hook" else each for each in relay.co_consts)
    function.__signature__ = signature_of(function)  # type: ignore[attr-defined]
    function.__wrapped__ = functools.update_wrapper(real, function)  # type: ignore[attr-defined]
    del real.__wrapped__  # type: ignore[attr-defined]
    function.__code__ = relay.replace(co_consts=constants, co_name=code.co_name)
