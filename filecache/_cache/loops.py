"""Finding the running event loop. A program with no async loader never imports asyncio."""

import functools
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .event_loops import Asyncio, Trio


def current_loop() -> "Asyncio | Trio":
    return _event_loops().current()  # type: ignore[no-any-return]


@functools.cache
def _event_loops() -> ModuleType:
    from . import event_loops

    return event_loops
