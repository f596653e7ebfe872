"""Help for your tests. pytest loads this as a plugin; importing it does not need pytest.

It may have been imported before pytest starts: PYTEST_DONT_REWRITE
"""

from ._testing.coarse import coarse_clock

__all__ = ["coarse_clock"]

pytest_plugins = ["filecache._testing.plugin"]
