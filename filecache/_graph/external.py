"""The interface of a source that is not a path on the local disk."""

from typing import Any

from .._files.paths import LOCAL_PATH
from .._files.walk import Tree
from .recording import Recording


class External:
    """It goes into keys, so equal ones must hash alike. Its `str` is its name in the listing."""

    local_path: Any = None  # If it may just as well be the odd name of a file.
    warning: tuple[str, ...] = ()  # If it cannot be watched: a code, a cause and a remedy.

    @classmethod
    def claim(cls, value: object) -> "External | None":
        """Return what stands for a user's *value*, if this kind knows it."""
        return None

    def declare(self, recording: Recording, since: int) -> None:
        """Add a dependency on it as it is now, or on its absence. Raise if there is no answer.

        For an async loader, this runs in a thread.
        """
        raise NotImplementedError

    def read(self, recording: Recording | None) -> bytes:
        raise TypeError(f"{self} cannot be read as a file")

    def names(self, recording: Recording | None) -> list[str]:
        raise TypeError(f"{self} cannot be listed")

    def glob(self, tree: Tree) -> Any:
        """Return a source for the matches below it, which also has `paths`."""
        raise TypeError(f"{self} cannot be the root of a Glob")


def external(value: object) -> External | None:
    text = str(value) if type(value) is LOCAL_PATH else value
    if type(text) is str and ":" not in text:  # No kind claims a plain name.
        return None
    claims = (kind.claim(value) for kind in External.__subclasses__())
    return value if isinstance(value, External) else next(filter(None, claims), None)


def shown_name(source: object) -> str:
    """Like `str`, but an external source names itself, so that a URL's password is left out."""
    return str(external(source) or source)
