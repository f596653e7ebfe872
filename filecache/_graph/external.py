"""Sources that are not on the local disk."""

import logging
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .basis import Doubt
from .recording import Recording

log = logging.getLogger("filecache")

USE_A_UPATH = "pass a upath.UPath in its place"

_URL = re.compile(r"[a-z][a-z0-9+.-]+(::[a-z0-9]+)*:[/\\]", re.IGNORECASE)  # Path() drops a slash.

# It returns the module that has `adapt` and `restore`, for a `UPath`.
remote_plug_in: list[Callable[[], Any]] = []


class External(ABC):
    """A source that is not on the local disk. It goes into keys, so equal ones must hash alike."""

    @abstractmethod
    def declare(self, recording: Recording, since: int) -> None:
        """Add an edge to it as it is now, or to its absence. Raise if there is no answer.

        For an async loader, this runs in a thread.
        """

    @abstractmethod
    def __str__(self) -> str:
        """Its name in the listing."""


class Unfetched(External):
    """A URL as text, which may be a user's input, or a ``CloudPath``, whose name is a download."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.cause = f"a {'URL' if type(given) is str else 'CloudPath'} is not fetched or watched"

    def declare(self, recording: Recording, since: int) -> None:
        recording.doubts.append(Doubt.UNCOMPARABLE)
        recording.warnings.append(("watches-nothing", self.cause, USE_A_UPATH))

    def warn(self, who: str) -> None:
        log.warning("%s [watches-nothing]: %s; %s", who, self.cause, USE_A_UPATH)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unfetched) and self.given == other.given

    def __hash__(self) -> int:
        return hash(self.given)

    def __str__(self) -> str:
        return without_secrets(str(self.given))


def remote(value: object) -> Any:
    """Return the plug-in's `External` for a ``UPath`` that is not local, or else None."""
    kind = getattr(sys.modules.get("upath"), "UPath", None)
    if kind is None or not issubclass(type(value), kind):
        return None
    return remote_plug_in[0]().adapt(value)


def unfetched(value: object) -> Unfetched | None:
    if type(value) is not str:
        kind = getattr(sys.modules.get("cloudpathlib"), "CloudPath", None)
        if kind is not None and issubclass(type(value), kind):
            return Unfetched(value)
        if not isinstance(value, str | bytes | os.PathLike):
            return None
        value = os.fsdecode(value)
    is_url = ":" in value and _URL.match(value) and not os.path.lexists(value)
    return Unfetched(value) if is_url else None


def without_secrets(url: str) -> str:
    """Drop the user, the password, the query and the fragment."""
    return re.split("[?#]", re.sub(r"(:[/\\]+).*@", r"\1", url, flags=re.DOTALL))[0]
