"""Turning what users give as sources into paths and trees."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeGuard

from .._base import clock
from .._base.interrupts import raise_unless_io_error
from .._files.freshness import bytes_to_hash
from .._files.paths import LOCAL_PATH, AnyPath, AnyUPath, expand, expand_home
from .._files.walk import Tree
from .answer import add_answer
from .dependency import SLOW, Job
from .dependency_set import Uncacheable
from .disk import add_listing, declare_files
from .external import External, external
from .glob import Glob
from .recording import Recording

if TYPE_CHECKING:  # A Watcher of plain paths does without this slow import.
    import inspect


One = AnyPath | AnyUPath | Glob | External
Pick = One | Iterable[One | None] | None
Source = One | Callable[..., Pick] | Iterable[One]
Fixed = str | Tree | External
Resolved = tuple[Fixed, ...]

_PATH_TYPES = (str, PurePath, bytes, os.PathLike)


class Picker:
    """A source that is chosen anew on each call."""

    def __init__(self, function: Callable[..., Pick], home_path: str | None = None) -> None:
        import inspect

        if inspect.iscoroutinefunction(function):
            raise TypeError(
                "a source cannot be an async function; "
                "if that is the loader, write @cached_by_file(...) with parentheses"
            )
        self.function = function
        self.home_path = home_path  # "~/x" is chosen per call too, because HOME can change.
        # ``lambda path: path``, whose answer cannot change while its argument is the same text.
        code = function.__code__ if type(function) is FunctionType else None
        self.is_identity = code is not None and code.co_code == (lambda x: x).__code__.co_code
        self.parameters = [
            parameter
            for parameter in signature_of(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        self.needs_arguments = any(each.default is each.empty for each in self.parameters)
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        self.label = home_path or f"{name}({', '.join(each.name for each in self.parameters)})"

    def pick_alone(self) -> Resolved:
        """Pick where there is no loader to take arguments from."""
        if self.needs_arguments:
            raise TypeError(f"the source {self} is given no arguments here: pass the path itself")
        return pick(self.function)

    def __str__(self) -> str:
        return self.label


def pick(function: Callable[..., Pick], /, *args: Any, **kwargs: Any) -> Resolved:
    return resolve(function(*args, **kwargs))


def parse(sources: Iterable[object]) -> Iterator[Fixed | Picker]:
    """Check and flatten sources as users write them."""
    for source in sources:
        if external(source) or isinstance(source, Glob):
            yield from resolve(source)
        elif isinstance(source, _PATH_TYPES):
            path = os.fsdecode(source)
            yield _in_home(path) if path.startswith("~") else expand(path)
        elif callable(source):
            yield Picker(source)
        elif _is_collection(source):
            yield from parse(source)
        else:
            kind = type(source).__name__
            raise TypeError(
                f"a source is a path, a Glob or a callable that returns them, not {kind}"
            )


def resolve(picked: object) -> Resolved:
    """Check and flatten what a callable source returned."""
    # These run on every hit, so they go first.
    text = str(picked) if type(picked) is LOCAL_PATH else picked
    if type(text) is str and text and ":" not in text:
        return (expand_home(text) if text[0] == "~" else text,)
    if found := external(picked):
        return (found,)
    if isinstance(picked, _PATH_TYPES):
        return (expand(picked),)
    if isinstance(picked, Glob):
        return (picked._tree,)
    if picked is None or _is_collection(picked):
        return tuple(
            source for item in (() if picked is None else picked) for source in resolve(item)
        )
    kind = type(picked).__name__
    raise TypeError(f"a callable source must return a path, a Glob, several or None, not {kind}")


def pick_all(sources: Iterable[Fixed | Picker]) -> Resolved:
    """Put what each callable returns now in its place."""
    picks = (source.pick_alone() if isinstance(source, Picker) else [source] for source in sources)
    return tuple(source for picked in picks for source in picked)


def declare(recording: Recording, sources: Iterable[Fixed | Picker]) -> None:
    """Make a load depend on sources that are not the decorator's."""
    since = clock.moment()
    for source in sources:
        if isinstance(source, Picker):
            try:
                picked = source.pick_alone()
            except BaseException:
                # The loader may carry on, with no dependency to say what would help.
                recording.uncacheable_reasons.append(Uncacheable.UNCOMPARABLE)
                raise
            add_answer(recording, pick, (source.function,), {}, picked)
        else:
            picked = (source,)
        Declaration(recording, picked, since).finish()


class Declaration:
    """Depending on sources before the loader opens them. All that may be slow is in `finish`."""

    def __init__(self, recording: Recording, sources: Iterable[Fixed], since: int) -> None:
        self._recording, self._since = recording, since
        self._named: list[str] = []
        self._matches: list[str] = []
        self._external: list[External] = []
        self._is_finished = False
        for source in sources:
            recording.has_declared = True
            if isinstance(source, str):
                self._named.append(source)
            elif not isinstance(source, Tree):
                self._external.append(source)
            else:
                try:
                    record = add_listing(recording, source, since, is_exact=False)
                except OSError as error:  # The loader meets it too, and decides what it means.
                    raise_unless_io_error(error)
                else:
                    self._matches += record.paths
                    recording.observer.listed.add(record)

    def jobs(self) -> list[Job]:
        if self._is_finished:
            return []
        always_digest, paths = self._recording.observer.always_digest, self._named + self._matches
        weights = {path: bytes_to_hash(path, always_digest, self._since) for path in paths}
        weights |= dict.fromkeys(map(str, self._external), SLOW)
        largest = max(weights, key=weights.__getitem__, default="")
        return [Job(largest, sum(weights.values()), self.finish)]

    def finish(self) -> bool:
        if not self._is_finished:
            for paths in (self._named, self._matches):
                if paths:
                    declare_files(self._recording, paths, self._since, paths is self._named)
            for source in self._external:
                try:
                    source.declare(self._recording, self._since)
                except BaseException:
                    # No dependency says what would help, so each call tries again.
                    self._recording.uncacheable_reasons.append(Uncacheable.UNCOMPARABLE)
                    raise
            self._is_finished = True
        return True


def as_given(source: Fixed | Picker) -> object:
    if isinstance(source, Picker):
        return source.home_path or source.function
    return Glob(*source[:2], exclude=source.exclude) if isinstance(source, Tree) else source


def source_below(folder: str, source: str | Tree) -> str | Tree:
    """Return what *source* means when *folder* is the working directory."""
    if isinstance(source, Tree):
        return source._replace(root=os.path.join(folder, source.root))
    return os.path.join(folder, source)


def signature_of(function: Callable[..., object]) -> "inspect.Signature":
    import inspect

    try:
        if sys.version_info >= (3, 14):
            from annotationlib import Format

            # Annotations may name classes that do not exist yet.
            return inspect.signature(function, annotation_format=Format.FORWARDREF)
        return inspect.signature(function)
    except ValueError:
        raise TypeError(
            f"cannot read the parameters of a {type(function).__name__}: wrap it in a def or lambda"
        ) from None


def _in_home(path: str) -> Picker:
    return Picker(lambda: path, home_path=path)


def _is_collection(value: object) -> TypeGuard[Iterable[object]]:
    # An open file is iterable too, but its lines are not paths.
    return isinstance(value, Iterable) and not isinstance(value, io.IOBase)
