"""The pytest plugin, and the coarse clock."""
