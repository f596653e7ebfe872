"""Keeping users' pickles readable, wherever the code moves."""

import sys

from ._files import version, walk
from ._graph import glob, stamp
from ._loader.watcher import Watcher

# New pickles name only the package.
for public in (version.FileVersion, version.Signature, glob.Glob, stamp.Stamp, Watcher):
    public.__module__ = "filecache"

# Those of 0.1.0 name the modules of that release.
sys.modules.update(
    {
        "filecache._fingerprint": version,
        "filecache._glob": glob,
        "filecache._stamp": stamp,
        "filecache._walk": walk,
    }
)
