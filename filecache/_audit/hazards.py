"""How the mount that a path is on can hide an edit."""

import dataclasses
import re
from collections.abc import Iterator
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from .._files.mounts import Mount, Mounts
from .._files.paths import real_path
from .._files.version import try_stat
from .rules import Finding, finding_of
from .subjects import Subject

# Beside those that kernel events trust: local, with a change time that nobody can set.
_SAFE = re.compile(r"zfs|bcachefs|jfs|nilfs2|reiserfs|ubifs|devtmpfs|devpts")
# Their stat may answer from a cache, or is made up by a program.
_REMOTE = re.compile(
    r"nfs4?|cifs|smb3|smbfs|fuse(blk)?(\..*)?|9p|virtiofs|vboxsf|afs|ceph|coda|lustre|gpfs|beegfs"
)
# So may these. They get only a warning, because an audit that passed once must not begin to fail.
_SHARED = re.compile(r"fakeowner|prl_fs|vmhgfs|drvfs|panfs|ocfs2|gfs2|wekafs|pvfs2")
_FAT = re.compile(r"vfat|msdos|exfat")
_GENERATED = re.compile(r"sysfs|proc|cgroup2?|configfs|debugfs|tracefs|securityfs")
_IMAGE = re.compile(r"squashfs|erofs|iso9660|cramfs")
# Kubernetes writes each version of a volume to a new folder, such as "..2026_01_31_12_00_00.1".
_ONE_VERSION = re.compile(r"/\.\.(\d{4}_\d\d_\d\d|data(/|$))")


class Location(NamedTuple):
    path: str
    real_path: str
    mode: int  # 0 if it is absent.
    size: int
    is_digested: bool
    only_warns: bool = False


class Hazard(NamedTuple):
    code: str
    why: str  # Follows the path.
    advice: str = ""  # Follows the code's own remedy.


def locate(path: str, is_digested: bool, *, only_warns: bool = False) -> Location:
    st = try_stat(path)
    mode, size = (0, 0) if isinstance(st, str) else (st.st_mode, st.st_size)
    return Location(path, real_path(path), mode, size, is_digested, only_warns)


def judge_mounts(
    site: Subject, locations: list[Location], mounts: Mounts, earlier_mounts: Mounts
) -> Iterator[Finding]:
    reported = set()
    for location in locations:
        mount = mounts.find(location.real_path)
        for code, why, advice in _hazards(location, mount) if mount else ():
            if (code, mount) not in reported:
                reported.add((code, mount))
                finding = finding_of(code, site, f"{location.path} {why}", location.path, advice)
                # An audit that passes while the share is unmounted must not begin to fail.
                is_automount = earlier_mounts.find(location.real_path) != mount
                if finding.severity == "error" and (is_automount or location.only_warns):
                    finding = dataclasses.replace(finding, severity="warning")
                yield finding


def _hazards(location: Location, mount: Mount) -> Iterator[Hazard]:
    if hazard := _despite_digest(mount) if location.is_digested else _of_stat(location, mount):
        yield hazard._replace(why=f"is on a {mount.kind} mount, {hazard.why}")
    if mount.point == location.real_path and S_ISREG(location.mode):
        why = "is its own mount point, so a file renamed into place never arrives"
        yield Hazard("file-mount", why)
    elif _ONE_VERSION.search(mount.root):
        yield Hazard("subpath-mount", "is in a subPath mount, which Kubernetes never updates")


def _of_stat(location: Location, mount: Mount) -> Hazard | None:
    kind = mount.kind
    if _is_remote(mount):
        code = "unreliable-stat" if _SHARED.fullmatch(kind) else "remote-mount"
        if options := _options_to_add(mount):
            advice = f", and mount it with {options}"
        else:
            advice = ", and turn off its own caches" if _has_unseen_caches(mount) else ""
        return Hazard(code, "where stat can be out of date", advice)
    if _FAT.fullmatch(kind):
        return Hazard("unreliable-stat", "where stat misses an edit that restores the mtime")
    if _GENERATED.fullmatch(kind):
        if S_ISDIR(location.mode) or location.size:  # What has size 0 is always hashed.
            return Hazard("unreliable-stat", "where content changes without a trace in stat")
        return None
    if _IMAGE.fullmatch(kind):
        return Hazard("image-mount", "where a rebuilt image can give new content the same stat")
    if mount.is_local or _SAFE.fullmatch(kind):
        return None
    why = "where stat is not known to show every edit"
    return Hazard("unknown-mount", why, ", and pass always_digest=True")


def _despite_digest(mount: Mount) -> Hazard | None:
    if options := _options_to_add(mount):
        return Hazard("mount-caches", "whose caches can hide an edit from always_digest", options)
    if _has_unseen_caches(mount):
        return Hazard("unknown-mount", "whose caches we cannot judge from the mount table")
    return None


def _is_remote(mount: Mount) -> bool:
    return bool(_REMOTE.fullmatch(mount.kind) or _SHARED.fullmatch(mount.kind))


def _has_unseen_caches(mount: Mount) -> bool:
    return _is_remote(mount) and not (mount.is_smb or mount.kind in ("nfs", "nfs4", "fuseblk"))


def _options_to_add(mount: Mount) -> str:
    """What a network client lacks, if every open and listing is to ask the server."""
    has = mount.options
    is_set = {}
    if mount.kind in ("nfs", "nfs4"):
        is_set["lookupcache=none"] = "lookupcache=none" in has
        # The kernel lists actimeo=0 by the limits that it sets.
        is_set["actimeo=0"] = bool(
            {"acregmax=0", "acdirmax=0"} <= has or has & {"actimeo=0", "noac"}
        )
    elif mount.is_smb:
        # Before Linux 6.0 there is no closetimeo, and the table says so by leaving it out.
        is_new = any(option.startswith("closetimeo=") for option in has)
        is_set["closetimeo=0" if is_new else "nolease"] = bool(has & {"closetimeo=0", "nolease"})
        is_set["cache=strict"] = not has & {"cache=loose", "cache=ro", "cache=singleclient"}
    return ",".join(option for option in is_set if not is_set[option])
