"""What the audit can find, how grave each thing is, and what to do about it."""

import dataclasses
from typing import Literal

from .._cache.warnings import REMEDIES
from .listing import Record
from .subjects import Subject

Severity = Literal["error", "warning", "note"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_RULES: dict[str, tuple[Severity, str]] = {
    "fails-open": ("error", "remove keep_last_on, so that a broken file refuses everyone"),
    "delayed-check": ("error", "remove recheck_after, so that a revocation holds at once"),
    "serving-last-good": ("error", "mend the file; the next call loads it"),
    "failing": ("warning", "mend the file or the loader; each call tries again"),
    "never-repeats": ("warning", "leave out the argument that differs, with key=, or reuse it"),
    "unknown-tag": ("warning", "correct it, or the audit and store= will not guard this site"),
    "file-mount": ("warning", "mount the directory instead of the file (no subPath)"),
    "missing-file": ("warning", "check the path, or create the file"),
    "mount-caches": ("warning", "mount it with "),
    "readable-secret": ("warning", "chmod 600 the file"),
    "subpath-mount": ("warning", "mount the whole volume (no subPath)"),
    "unlisted-glob": ("warning", "make its folders readable, narrow it, or use exclude="),
    "watches-nothing": ("warning", REMEDIES["watches-nothing"]),
    "events-fallback": ("note", "none is needed for freshness; hits there cost a stat or more"),
    "unknown-mount": ("note", "turn off the file system's own caches"),
    "not-judged": ("note", "pass --load, or call audit() in the running process once it is in use"),
    "mounts-not-checked": ("note", "turn off the caches of network and FUSE volumes"),
}


@dataclasses.dataclass(frozen=True)
class Finding(Record):
    """One result of `audit`: a risk, or something that could not be judged.

    Its *severity* is ``error``, ``warning`` or ``note``. Its *code* names the kind, *site* the
    loader and *path* the file, if there is one. *cause* and *remedy* are for a person to read.
    """

    severity: Severity
    code: str
    site: str | None
    path: str | None
    cause: str
    remedy: str


def finding_of(
    code: str, site: Subject | None, cause: str, path: str | None = None, advice: str = ""
) -> Finding:
    severity, remedy = _RULES[code]
    if site:
        cause, path = site.mask(cause), path and site.mask(path)
    return Finding(severity, code, site.name if site else None, path, cause, remedy + advice)


CODES = sorted({*_RULES, *REMEDIES, "not-followed", "not-stored", "store-failed"})
