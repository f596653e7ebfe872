"""The plug-in for a ``upath.UPath``. Start with `sources`."""
