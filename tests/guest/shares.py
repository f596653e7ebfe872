"""Real mounts, in the guest that .ci/platforms boots. Its servers all share one disk."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from filecache import clear_all

DISK = Path(os.environ["FILECACHE_SERVED"])

_NFS = "mount -t nfs 127.0.0.1:/ {point} -o nosharecache,vers=4.2"
_NFS3 = "mount -t nfs 127.0.0.1:{disk} {point} -o nosharecache,vers=3,nolock"
_SMB = "mount -t cifs //127.0.0.1/disk {point} -o nosharesock,guest"
_RCLONE = "rclone mount -q --daemon {disk} {point}"
COMMANDS = {
    "ext4": "mount --bind {disk} {point}",
    "tmpfs": "mount -t tmpfs tmpfs {point}",
    "overlay": "mkdir {point}.up {point}.work && mount -t overlay overlay {point}"
    " -o lowerdir={disk},upperdir={point}.up,workdir={point}.work",
    "FAT": "truncate -s 64M {point}.img && mkfs.vfat {point}.img && mount {point}.img {point}",
    "NFS": _NFS,
    "NFS as advised": f"{_NFS},lookupcache=none,actimeo=0",
    "NFSv3 as advised": f"{_NFS3},lookupcache=none,actimeo=0",
    "SMB": _SMB,
    "SMB as advised": f"{_SMB},closetimeo=0",
    "SMB with nolease": f"{_SMB},nolease",
    "SMB with nobrl": f"{_SMB},nobrl",
    "SMB with nobrl as advised": f"{_SMB},nobrl,closetimeo=0",
    "FUSE": "bindfs -o kernel_cache,attr_timeout=60,entry_timeout=60 {disk} {point}",
    "FUSE as advised": "bindfs -o attr_timeout=0,entry_timeout=0 {disk} {point}",
    "rclone": _RCLONE,
    "rclone as advised": f"{_RCLONE} --dir-cache-time 0 --attr-timeout 0",
}
_OTHER_CLIENTS = {
    "NFS": COMMANDS["NFS as advised"].replace("4.2", "4.1"),  # Or the server takes it for us.
    "SMB": f"{_SMB},cache=none,actimeo=0,nolease",
}


class Views(NamedTuple):
    """One folder, as we see it, as whoever edits it does, and on the disk that holds it."""

    ours: Path
    theirs: Path
    real: Path

    def __truediv__(self, name):
        return Views(*(view / name for view in self))


def shell(command):
    subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def mounted(command):
    point = Path(tempfile.mkdtemp())
    shell(command.format(point=point, disk=DISK))
    try:
        time.sleep(1)  # For that long, its device may be taken for the last to have that number.
        yield point
    finally:
        clear_all()
        shell(f"umount --lazy {point}")


@contextlib.contextmanager
def share(kind):
    with contextlib.ExitStack() as stack:
        name = Path(tempfile.mkdtemp(dir=DISK)).name
        ours = stack.enter_context(mounted(COMMANDS[kind]))
        if kind in ("tmpfs", "overlay", "FAT"):
            yield Views(ours, ours, ours)
        else:
            other = _OTHER_CLIENTS.get(kind[:3])
            yield Views(ours, stack.enter_context(mounted(other)) if other else DISK, DISK) / name
