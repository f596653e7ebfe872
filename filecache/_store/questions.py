"""The functions' answers behind a stored entry. Each question is saved, and its answer's digest."""

import io
import json
import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from .._base.interrupts import raise_if_interruption
from .._cache.site import Site
from .._files.paths import expand
from .._graph.answer import AnswerDependency, ask_again
from .._graph.sources import pick
from .._graph.values import is_a_value, is_hashable, typed
from .encoding import Encoder, digest, upath_in
from .entry import Chunk
from .errors import Outdated, Unstorable


class _Unchanging(Encoder):
    """A saved copy of a list or a dict would go on giving the old answer, and show all of it."""

    def container(self, value: Any) -> object:
        if isinstance(value, tuple | frozenset):
            return super().container(value)
        raise Unstorable(f"another process could not find this {type(value).__name__}")


class _LeftOut:
    """Stands for an argument that ``key=`` leaves out, such as a password. Any use of it raises."""

    def _refuse(self, *_: object) -> Any:
        raise TypeError

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse


_LEFT_OUT = _LeftOut()


def write_down(
    dependencies: Sequence[AnswerDependency], sites: Sequence[Site], paths: Sequence[str]
) -> tuple[bytes, list[object]]:
    """Return the pickle, and the functions that it names. The entry shows *paths* in any case."""
    labels = {id(thing): label for label, thing in _by_label(sites).items()}
    encoder, saved = _Unchanging(dict.fromkeys(labels, "")), []
    keyed = [site for site in sites if site.keys.custom is not None]
    askers = {id(site.keys.custom) for site in keyed}
    askers.update(id(picker.function) for site in keyed for picker in site.pickers)
    shown = {
        text for dep in dependencies if keyed and not dep.name for text in _leaves(dep.version)
    }
    shown.update(paths)

    def if_shown(value: object) -> object:
        is_shown = id(value) in labels or shown.issuperset(_leaves(typed(value)))
        return value if is_shown else _LEFT_OUT

    for dep in dependencies:
        function, args, kwargs = dep.question()
        try:
            if id(args[0] if function is pick else function) in askers:
                args = tuple(map(if_shown, args))
                kwargs = {name: if_shown(value) for name, value in kwargs.items()}
                if AnswerDependency(function, args, kwargs, dep.version).change(0):
                    raise Unstorable("that needs an argument which key= leaves out")
            given = (*args, *kwargs.values())
            # For what it refuses. A source or a key is asked about copies anyway.
            (encoder if dep.name else Encoder(dict.fromkeys(labels, ""))).encode(given)
            saved.append((function, args, kwargs, dep.name, digest(Encoder().encode(dep.version))))
        except Unstorable as why:
            raise Unstorable(
                f"it asks {dep.name or 'a callable source or key'}, and {why}"
            ) from None

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: object) -> object:
            if (path := upath_in(thing)) and (where := path.saved()):  # Without its credentials.
                return json.dumps(where)
            return labels.get(id(thing))

    Pickler(pickled := io.BytesIO(), protocol=5).dump(saved)
    return pickled.getvalue(), encoder.code


def ask(pickled: Chunk, sites: Sequence[Site], remote: Any) -> list[AnswerDependency]:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, label: str) -> object:
            is_remote = label.startswith("[")
            return remote().restore(json.loads(label)) if is_remote else things[label]

    things, dependencies = _by_label(sites), []
    try:
        for function, args, kwargs, name, saved in Unpickler(io.BytesIO(pickled)).load():
            answer = function(*args, **kwargs)
            if digest(Encoder().encode(answer)) != saved:
                raise Outdated(f"the answer of {name or 'a callable source or key'}")
            dependencies.append(dep := AnswerDependency(function, args, kwargs, answer))
            dep.name, dep.is_exact = name or "", bool(name)
    except Outdated:
        raise
    except Exception as error:  # The load meets it too, and raises it in its proper place.
        raise_if_interruption(error)
        raise Outdated("a function that now raises") from None
    return dependencies


def _leaves(part: object) -> Iterator[object]:
    """The values in a key, without their types."""
    if isinstance(part, tuple | frozenset):
        for each in part:
            yield from _leaves(each)
    elif not (part is None or isinstance(part, type | bool)):
        yield part if is_hashable(part) else id(part)


def _by_label(sites: Sequence[Site]) -> dict[str, Any]:
    """What pickle would copy, or cannot name, or would name by a module of ours that may move."""
    things = {
        "value": ask_again,
        "pick": pick,
        "expand": expand,
        "environ": os.environ,
        "argv": sys.argv,
        "left out": _LEFT_OUT,
        "environ.get": type(os.environ).get,
    }
    for number, site in enumerate(sites):
        space = getattr(site.function, "__globals__", {}).copy()
        things |= {
            f"{number}:{name}": thing
            for name, thing in space.items()
            if not (thing is None or name.startswith("__") or is_a_value(thing))
        }
        things |= {f"{number}.{i}": picker.function for i, picker in enumerate(site.pickers)}
        if site.keys.custom is not None:
            things[f"{number}.key"] = site.keys.custom
    return things
