"""Which mount a path is on, on Linux."""

import os
import re
import sys
from collections import defaultdict
from typing import NamedTuple

from .held import read_kernel_table

MOUNTINFO = "/proc/self/mountinfo"

# File systems on which every change goes through this kernel, and so makes an event.
_LOCAL = re.compile(r"ext[234]|xfs|btrfs|f2fs|tmpfs|ramfs|rootfs|overlay|squashfs|erofs")


class Mount(NamedTuple):
    id: str
    point: str
    kind: str
    root: str  # The part of the file system that shows at the point.
    source: str
    options: frozenset[str]  # The file system's own, each as "name" or "name=value".

    @property
    def is_smb(self) -> bool:
        return self.kind in ("cifs", "smb3")

    @property
    def is_local(self) -> bool:
        return _LOCAL.fullmatch(self.kind) is not None


class Mounts:
    def __init__(self) -> None:
        """Read the mount table. Raise `OSError` where there is none."""
        if sys.platform != "linux":
            raise OSError("only Linux has a mount table to read")
        rows = [line.split(b" ") for line in read_kernel_table(MOUNTINFO).split(b"\n") if line]
        ids = {row[0] for row in rows}
        self._children: dict[str | None, list[Mount]] = defaultdict(list)
        self.points = set()
        self.by_device = {}
        for row in rows:
            kind, source, *_, options = map(_unescape, row[row.index(b"-", 6) + 1 :])
            root, point = map(_unescape, row[3:5])
            mount = Mount(row[0].decode(), point, kind, root, source, frozenset(options.split(",")))
            parent = row[1].decode() if row[1] in ids and row[1] != row[0] else None
            self._children[parent].append(mount)
            self.points.add(mount.point)
            self.by_device[os.makedev(*map(int, row[2].split(b":")))] = mount

    def find(self, real_path: str) -> Mount | None:
        """Descend as the kernel does: a mount hides whatever was mounted below its point."""
        found = None
        while crossed := [
            mount
            for mount in self._children[found.id if found else None]
            if f"{real_path}/".startswith(f"{mount.point.rstrip('/')}/")
        ]:
            found = min(crossed, key=lambda mount: len(mount.point))
        return found


def _unescape(field: bytes) -> str:
    # Some file systems leave a backslash in their options bare, so what follows may be no byte.
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))


def not_local(mount: Mount | None) -> str:
    return f"its path crosses a mount ({mount.kind if mount else 'unknown'}) not known to be local"
