"""Help for your tests. pytest loads this as a plugin; importing it does not need pytest."""

from ._testing.coarse import coarse_clock

__all__ = ["coarse_clock"]

pytest_plugins = ["filecache._testing.plugin"]
