"""One call of a cached loader."""

from collections.abc import Hashable

from .._graph.dependencies import Choice, Dependencies
from .._graph.recording import Recording
from .keys import Args, Key, Kwargs
from .site import Site


class Call:
    """The arguments of a call, and where its entry belongs."""

    __slots__ = ("args", "key", "kwargs", "site", "slot")

    def __init__(self, site: Site, key: Key, slot: Hashable, args: Args, kwargs: Kwargs) -> None:
        self.site = site
        self.key = key
        self.slot = slot  # The key, within the current frozen block.
        self.args = args
        self.kwargs = kwargs

    def choices(self) -> list[Choice]:
        return self.site.keys.choices(self.key, self.args, self.kwargs)

    def hand_up(self, outer: Recording, dependencies: Dependencies) -> None:
        """Make an outer loader depend on all that this call did."""
        outer.inherit(dependencies)
        for choice in self.choices():
            outer.add_choice(choice)
        if self.site.options.keep_last_on:
            outer.tolerant_sites.add(self.site.name)
