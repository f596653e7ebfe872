"""The one interface through which optional features take part in a call."""

from typing import Any

from .._graph.checker import generation


class PlugIn:
    """It serves one site, or every site once it is installed. Override what you need.

    For a loader that is not async, a coroutine here must finish without suspending.
    """

    sees_hits = False  # If it is true, `hit` is called and the accelerator is not used.

    async def start(self, load: Any) -> None:
        """Before the loader runs. It may add dependencies, or `supply` the value itself."""

    def finish(self, load: Any) -> None:
        """After the loader has returned or raised. It may still add dependencies."""

    async def loaded(self, load: Any) -> None:
        """After the result has gone to the table."""

    def end(self, load: Any) -> None:
        """Last of all, even if the load was cut short. It may be called twice."""

    async def hit(self, site: Any, entry: Any, args: Any, kwargs: Any) -> None:
        """After a hit, if it `sees_hits`."""

    def forget(self, site: Any, key: Any) -> bool:
        """Drop a key's result, a site's results, or with no site all that is in memory.

        Tell whether there was any.
        """
        return False


class _Installed:
    """Each tuple is replaced whole, so that a call in progress sees no change."""

    all: tuple[PlugIn, ...] = ()
    seeing_hits: tuple[PlugIn, ...] = ()

    def switch(self, plug_in: PlugIn, is_on: bool = True) -> None:
        self.all = (*(each for each in self.all if each is not plug_in), *[plug_in] * is_on)
        self.seeing_hits = tuple(each for each in self.all if each.sees_hits)
        generation.end()  # So that the accelerator asks Python again.


installed = _Installed()
