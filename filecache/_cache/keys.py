"""From the arguments of a call to its cache key."""

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any

from .._base.interrupts import raise_if_interruption
from .._files.paths import LOCAL_PATH
from .._graph.external import external
from .._graph.sources import Picker, Resolved, pick, resolve, signature_of
from .._graph.values import MUTABLE, is_a_value, is_hashable, typed
from .data import PLAIN, copy_of_argument, key_of_argument

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
# What each callable source picked, then the instance's id, then the arguments.
Key = tuple[Any, ...]
# A function, its arguments, and what it answered.
Question = tuple[Callable[..., object], Args, Kwargs, object]

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_OMITTED = object()


class Keys:
    """Makes ``f(1)``, ``f(x=1)`` and a default of 1 the same key, and ``f(True)`` another.

    `inspect.Signature.bind` costs several stats. So, as `dataclasses` does, we compile a small
    function with the loader's own parameters and let the interpreter bind them. For
    ``load(self, name="a")`` with the source ``lambda self: self.path`` that is, in effect::

        lambda self, name="a": (resolve(source(self)), id(self), typed(name))

    Only parameter names go into the text, and `inspect` has checked that they are identifiers.
    """

    def __init__(
        self,
        loader: Callable[..., object],
        pickers: Sequence[Picker],
        custom: Callable[..., Hashable] | None,
        is_method: bool | None,
    ) -> None:
        """With *is_method* None, a first parameter named ``self`` or ``cls`` decides."""
        self._name = getattr(loader, "__qualname__", "loader")
        self._parameters = list(signature_of(loader).parameters.values())
        self.custom = own = None if custom is None else lambda *a, **k: _typed_key(custom(*a, **k))
        if hasattr(loader, "__wrapped__"):
            self._parameters = _lenient(self._parameters)
        self.varies = bool(self._parameters or pickers or custom)  # If not, the key is ().
        self.defaults = {p.name: p.default for p in self._parameters if p.default is not p.empty}
        first = self._parameters[0] if self._parameters else None
        self.may_be_method = False
        if is_method is None:
            is_method = first is not None and first.name in ("self", "cls")
            # Outside a class the name proves nothing, until the function is bound.
            scope = self._name.rpartition(".")[0]
            self.may_be_method = is_method and (not scope or scope.endswith("<locals>"))
        self._instance = first if is_method else None
        # The prefix keeps these clear of the loader's parameters, one of which may be `id`.
        self._names: dict[str, object] = {
            "_fc_id": _id_or_value if self.may_be_method else id,
            "_fc_resolve": resolve,
            "_fc_str": str,
            "_fc_type": type,
            "_fc_typed": key_of_argument,
        }

        parts = []
        self._pickers = []
        for picker in pickers:
            passed = self._arguments_for(picker)
            parts.append(f"_fc_resolve({self._refer(picker.function)}({passed}))")
            self._pickers.append((picker, self._compile(f"{self._refer(_pack)}({passed})")))
        if self._instance is not None:
            index = "[0]" if self._instance.kind is _Parameter.VAR_POSITIONAL else ""
            parts.append(f"_fc_id({self._instance.name}{index})")
        if custom is None:
            parts += filter(None, map(self._key_part, self._parameters))
        self._custom_index = len(parts)
        compiled = self._compile(f"({''.join(f'{part}, ' for part in parts)})")
        self.key_of: Callable[..., Key] = (
            compiled if own is None else lambda *a, **k: (*compiled(*a, **k), own(*a, **k))
        )

    def parameter_names(self) -> frozenset[str]:
        return frozenset(parameter.name for parameter in self._parameters)

    @property
    def is_method(self) -> bool | None:
        """None if that depends on how it is called."""
        return None if self.may_be_method else self._instance is not None

    def defaults_by_id(self) -> dict[int, str]:
        """Those that a key holds by identity, such as a sentinel."""
        return {id(p.default): p.name for p in self._parameters if type(p.default) is object}

    def instance(self, args: Args, kwargs: Kwargs) -> object:
        if self._instance is None:
            return None
        first = args[0] if args else kwargs.get(self._instance.name)
        return None if self.may_be_method and _is_keyed_by_value(first) else first

    def as_keyed(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Copy what went into the key by its content, which the caller may change."""
        values = (*args, *kwargs.values())
        if self.custom is not None or PLAIN.issuperset(map(type, values)):
            return args, kwargs
        # These are keyed by identity.
        kept = [self.instance(args, kwargs), *(p.default for p in self._parameters)]
        copies = [v if any(v is other for other in kept) else copy_of_argument(v) for v in values]
        return tuple(copies[: len(args)]), dict(zip(kwargs, copies[len(args) :], strict=True))

    def picked(self, key: Key) -> Resolved:
        if not self._pickers:
            return ()
        return tuple(source for picks in key[: len(self._pickers)] for source in picks)

    def questions(self, key: Key, args: Args, kwargs: Kwargs) -> list[Question]:
        """What to ask again, to know that the same call would get the same key."""
        found: list[Question] = []
        if not self._pickers and self.custom is None:
            return found
        args, kwargs = self.as_keyed(args, kwargs)
        for (picker, select), picked in zip(self._pickers, key, strict=False):
            its_args, its_kwargs = select(*args, **kwargs)
            if not (picker.is_identity and its_args and _is_plain_path(its_args[0])):
                found.append((pick, (picker.function, *its_args), its_kwargs, picked))
        if self.custom is not None:
            found.append((self.custom, args, kwargs, key[self._custom_index]))
        return found

    def unhashable_error(self, cause: TypeError) -> TypeError:
        raise_if_interruption(cause)
        if self.custom is not None:
            return TypeError(f"key= of {self._name}() must return a hashable value ({cause})")
        return TypeError(
            f"an argument of {self._name}() cannot be part of the cache key ({cause}): "
            "pass key=, a function of the same arguments that returns something hashable"
        )

    def _key_part(self, parameter: _Parameter) -> str | None:
        name = parameter.name
        if parameter is self._instance:
            return f"_fc_typed({name}[1:])" if parameter.kind is parameter.VAR_POSITIONAL else None
        if parameter.kind is parameter.VAR_KEYWORD:
            return f"{self._refer(_sorted_items)}({name})"
        if not is_hashable(parameter.default):  # By identity: a loader may fill its `memo={}`.
            return f"{name} is {self._refer(parameter.default)} or (_fc_typed({name}),)"
        return f"{name} if _fc_type({name}) is _fc_str else _fc_typed({name})"

    def _arguments_for(self, picker: Picker) -> str:
        available = [parameter.name for parameter in self._parameters]
        extra = next((p.name for p in self._parameters if p.kind is p.VAR_KEYWORD), None)
        passed = []
        skipped = False
        for parameter in picker.parameters:
            name = parameter.name
            if name in available:
                by_position = parameter.kind in _POSITIONAL and not skipped
                passed.append(name if by_position else f"{name}={name}")
            elif parameter.default is parameter.empty:
                raise TypeError(
                    f"the source {picker} needs {name!r}, which is not a parameter of "
                    f"{self._name}(): name only the loader's parameters"
                )
            else:
                skipped = True
                if extra is not None:  # The caller may pass it through the loader's **kwargs.
                    passed.append(f"{name}={extra}.get({name!r}, {self._refer(parameter.default)})")
        return ", ".join(passed)

    def _refer(self, value: object) -> str:
        name = f"_fc_{len(self._names)}"
        self._names[name] = value
        return name

    def _compile(self, expression: str) -> Callable[..., Any]:
        code = _compiled(tuple((each.name, each.kind) for each in self._parameters), expression)
        function: Callable[..., Any] = eval(code, self._names)
        optional = [p for p in self._parameters if p.default is not p.empty]
        function.__defaults__ = tuple(p.default for p in optional if p.kind in _POSITIONAL)
        function.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
        function.__qualname__ = self._name  # So that a bad call is reported as the loader's.
        return function


@functools.lru_cache(256)
def _compiled(parameters: tuple[tuple[str, Any], ...], expression: str) -> CodeType:
    header = str(inspect.Signature([_Parameter(*each) for each in parameters]))[1:-1]
    return compile(f"lambda {header}: {expression}", "<string>", "eval")


def _lenient(parameters: list[_Parameter]) -> list[_Parameter]:
    """Accept any call: a decorator beneath ours may supply arguments or take its own."""
    rest = {
        kind: _Parameter(f"_fc_{kind.name}", kind)
        for kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
    }
    named = []
    for parameter in parameters:
        if parameter.kind in rest:
            rest[parameter.kind] = parameter
        elif parameter.default is parameter.empty:
            named.append(parameter.replace(default=_OMITTED))
        else:
            named.append(parameter)
    return sorted([*named, *rest.values()], key=lambda parameter: parameter.kind)


def _pack(*args: object, **kwargs: object) -> tuple[Args, Kwargs]:
    return args, kwargs


def _sorted_items(kwargs: Kwargs) -> Hashable:
    return tuple([(name, key_of_argument(kwargs[name])) for name in sorted(kwargs)])


def _is_plain_path(value: object) -> bool:
    is_local = type(value) in (str, LOCAL_PATH)
    return not str(value).startswith("~") if is_local else external(value) is not None


def _typed_key(key: Hashable) -> Hashable:
    return typed(key) if is_hashable(key) else key  # The table says what is wrong with it.


def _is_keyed_by_value(argument: object) -> bool:
    return is_a_value(argument) or type(argument) in MUTABLE


def _id_or_value(argument: object) -> Hashable:
    return typed(argument) if _is_keyed_by_value(argument) else id(argument)
