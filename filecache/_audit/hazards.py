"""How the mount that a path is on can hide an edit, even from a plain ``open``."""

import re
from collections.abc import Iterator

from .._files.mounts import Mount, Mounts
from .._files.paths import real_path
from .._files.version import is_folder
from .rules import Finding, finding_of
from .subjects import Subject

# They may keep caches that the mount table does not show.
_CACHING = re.compile(
    r"fuse(\..*)?|9p|virtiofs|vboxsf|afs|ceph|coda|lustre|gpfs|beegfs|smbfs"
    r"|fakeowner|prl_fs|vmhgfs|drvfs|panfs|ocfs2|gfs2|wekafs|pvfs2"
)
# Kubernetes writes each version of a volume to a new folder, such as "..2026_01_31_12_00_00.1".
_ONE_VERSION = re.compile(r"/\.\.(\d{4}_\d\d_\d\d|data(/|$))")


def judge_mounts(site: Subject, paths: list[str], mounts: Mounts) -> Iterator[Finding]:
    reported = set()
    for path in paths:
        mount = mounts.find(real := real_path(path))
        for code, why, advice in _hazards(real, mount) if mount else ():
            if (code, mount) not in reported:
                reported.add((code, mount))
                yield finding_of(code, site, f"{path} {why}", path, advice)


def _hazards(real: str, mount: Mount) -> Iterator[tuple[str, str, str]]:
    """Yield a code, the words that follow the path, and those that follow the code's remedy."""
    place = f"is on a {mount.kind} mount, whose caches"
    if options := _options_to_add(mount):
        yield "mount-caches", f"{place} can hide an edit even from open()", options
    elif _CACHING.fullmatch(mount.kind):
        yield "unknown-mount", f"{place} we cannot judge from the mount table", ""
    if mount.point == real and not is_folder(real):
        yield "file-mount", "is its own mount point, so a file renamed into place never arrives", ""
    elif _ONE_VERSION.search(mount.root):
        yield "subpath-mount", "is in a subPath mount, which Kubernetes never updates", ""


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
