"""What a loaded value rests on, and whether it still does."""

import os
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from .._files import clock
from .._files.freshness import FileWatch, Mark, TreeWatch
from .._files.interrupts import raise_if_interruption
from .._files.paths import working_directory


class _WeakOwner(weakref.ref[Any]):
    """Our own weak reference, as distinct from one that a user passes as an argument."""


class Choice:
    """What an inner loader's callable returned. The outer one asks it again on every call."""

    __slots__ = ("_args", "_function", "_kwargs", "result")

    def __init__(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        result: object,
    ) -> None:
        self._function = function
        self._args = args
        self._kwargs = kwargs
        self.result = result

    def holds(self) -> bool:
        try:
            now = self.held_by(None)
            return bool(now._function(*now._args, **now._kwargs) == self.result)
        except Exception as error:  # The reload meets it too, and raises it in its proper place.
            raise_if_interruption(error)
            return False

    def held_by(self, owner: object) -> "Choice":
        """Return a copy for an entry of *owner*, which the entry must not keep alive."""

        def hold(value: object) -> object:
            if isinstance(value, _WeakOwner):
                value = value()
            return _WeakOwner(value) if value is owner and can_be_weak(value) else value

        kwargs = {name: hold(value) for name, value in self._kwargs.items()}
        return Choice(self._function, tuple(map(hold, self._args)), kwargs, self.result)

    def question(self) -> Hashable:
        """Equal for two choices that call the same function with the very same objects."""
        named = ((name, id(value)) for name, value in self._kwargs.items())
        return (id(self._function), *map(id, self._args), *named)


def can_be_weak(value: object) -> bool:
    return type(value).__weakrefoffset__ != 0


class Dependencies:
    """The versions that one run of a loader saw."""

    __slots__ = ("choices", "cwd", "files", "rerun_at", "spoiled", "tolerant_sites", "trees")

    def __init__(
        self,
        files: tuple[FileWatch, ...],
        trees: tuple[TreeWatch, ...],
        choices: tuple[Choice, ...],
        cwd: str | None,
        rerun_at: int | None,
        tolerant_sites: tuple[str, ...],
        spoiled: bool,
    ) -> None:
        self.files = files
        self.trees = trees
        self.choices = choices
        self.cwd = cwd  # Set only if a path is relative.
        self.rerun_at = rerun_at
        self.tolerant_sites = tolerant_sites  # Inner sites with keep_last_on, for the audit.
        self.spoiled = spoiled  # We cannot say which version the value came from.

    def hold(self) -> bool:
        """Tell whether a loader starting now would see the same versions."""
        if self.spoiled:
            return False
        for choice in self.choices:
            if not choice.holds():
                return False
        for tree in self.trees:
            if not tree.holds():
                return False
        for file in self.files:  # noqa: SIM110 (a generator costs a fifth of a stat)
            if not file.holds():
                return False
        return True

    def allow_hit(self) -> bool:
        return (self.rerun_at is None or clock.steady_ns() < self.rerun_at) and self.hold()

    def trusted_marks(self) -> tuple[tuple[str, Mark | None], ...]:
        """Return paths and marks if comparing them is all that `allow_hit` has left to do."""
        if self.spoiled or self.choices or self.trees or self.rerun_at is not None:
            return ()
        for file in self.files:
            if not file.trusted or file.commits is not None:
                return ()
        return tuple((file.path, file.mark) for file in self.files)

    def name_same_files(self) -> bool:
        """Tell whether these are still the files meant, whatever is in them now."""
        return self.cwd in (None, working_directory()) and all(c.holds() for c in self.choices)

    def content(self) -> dict[str, str]:
        return {file.path: file.digest + (file.commits or "") for file in self.files}

    def located(self) -> list[tuple[str, FileWatch]]:
        """Return each file with its absolute path, as of the load."""
        return [(os.path.join(self.cwd or "", file.path), file) for file in self.files]

    def summary(self) -> str:
        """Name the files, for a message."""
        names = [repr(file.path) for file in self.files[:3]]
        more = len(self.files) - len(names)
        return (", ".join(names) or "no file") + (f" and {more} more" if more else "")

    def for_the_record(self) -> "Dependencies":
        """Return a copy that allows no hit and keeps no argument alive."""
        return Dependencies(
            self.files, self.trees, (), self.cwd, None, self.tolerant_sites, spoiled=True
        )
