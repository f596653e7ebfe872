"""Finding the sites that can serve an old value, or expose a secret."""

import dataclasses
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from .._cache.flaws import REMEDIES, mistaken_for
from .._files.content import MISSING
from .._files.mounts import Mounts, not_local
from .._files.paths import real_path, working_directory
from .._files.version import try_stat
from .._files.walk import Folder, Tree, walk
from .._graph.basis import InnerEdge
from .._graph.edges import TreeEdge
from .._graph.recording import find_lookout
from .._graph.sources import Picker, source_below
from .listing import Record
from .subjects import Subject, live_subjects

Severity = Literal["error", "warning", "note"]

_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_RULES: dict[str, tuple[Severity, str]] = {
    "fails-open": ("error", "remove keep_last_on, so that a broken file refuses everyone"),
    "remote-mount": ("error", "pass always_digest=True to the site that reads it"),
    "serving-last-good": ("error", "mend the file; the next call loads it"),
    "file-mount": ("warning", "mount the directory instead of the file (no subPath)"),
    "missing-file": ("warning", "check the path, or create the file"),
    "readable-secret": ("warning", "chmod 600 the file"),
    "unlisted-glob": ("warning", "make its folders readable, narrow it, or use exclude="),
    **{code: ("warning", remedy) for code, remedy in REMEDIES.items()},
    "events-fallback": ("note", "none is needed for freshness; hits there cost a stat or more"),
    "not-judged": ("note", "call audit() in the running process, once the site is in use"),
    "mounts-not-checked": ("note", "pass always_digest=True for files on network or FUSE mounts"),
}


@dataclasses.dataclass(frozen=True)
class Finding(Record):
    """Something to mend at a site, or (as a note) something that could not be judged."""

    severity: Severity
    code: str
    site: str | None
    path: str | None
    cause: str
    remedy: str


def audit() -> list[Finding]:
    """Judge every live site by its declared sources and the paths in use. Errors come first.

    This runs no loader and no callable source, and opens no watched file.
    """
    return audit_sites(live_subjects(), in_service=True)


def audit_sites(sites: Iterable[Subject], *, in_service: bool) -> list[Finding]:
    findings = []
    try:
        mounts = Mounts()
    except OSError:
        mounts = None
        cause = "mount checks need Linux's /proc/self/mountinfo, so none were made"
        findings.append(_finding("mounts-not-checked", None, cause))
    for site in sites:
        findings += _judge_policy(site)
        findings += _flaws_of(site)
        findings += _judge_files(site, mounts)
        findings += _note_fallbacks(site, mounts)
        if not (in_service and site.loads):
            findings += _note_unjudged(site)
    return sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITIES.index(finding.severity))


def _finding(code: str, site: Subject | None, cause: str, path: str | None = None) -> Finding:
    severity, remedy = _RULES[code]
    return Finding(severity, code, site.name if site else None, path, cause, remedy)


def _judge_policy(site: Subject) -> Iterator[Finding]:
    if guarded := [tag for tag in ("secret", "allowlist") if tag in site.tags]:
        tagged = f"it is tagged {guarded[0]}"
        risk = "uses keep_last_on: a bad edit revokes nothing"
        if site.policy.keep_last_on:
            yield _finding("fails-open", site, f"{tagged} and {risk}")
        edges = (edge for _, edge in site.edges())
        inner_sites = {edge.basis.tolerant_site for edge in edges if isinstance(edge, InnerEdge)}
        for inner in sorted(filter(None, inner_sites)):
            yield _finding("fails-open", site, f"{tagged} and calls {inner}, which {risk}")
    for load in site.loads:
        if load.masked_error:
            summary, paths = load.basis.summary(), list(load.basis.files())
            cause = f"it is serving its last good value after {load.masked_error} on {summary}"
            path = paths[0] if len(paths) == 1 else None
            yield _finding("serving-last-good", site, cause, path)


def _flaws_of(site: Subject) -> Iterator[Finding]:
    for code, cause in site.flaws.items():
        yield _finding(code, site, cause)
    for source in site.sources:  # These show without a load.
        if (
            isinstance(source, str)
            and try_stat(source) in MISSING
            and (why := mistaken_for(source))
        ):
            yield _finding("watches-nothing", site, why)


def _note_unjudged(site: Subject) -> Iterator[Finding]:
    if per_call := [str(picker) for picker in _pickers(site) if not picker.home_path]:
        yield _finding("not-judged", site, f"chosen per call: {', '.join(per_call)}")
    elif not site.sources:
        yield _finding("not-judged", site, "its files are found per call, while loading")


def _note_fallbacks(site: Subject, mounts: Mounts | None) -> Iterator[Finding]:
    if not site.policy.kernel_events:
        return
    if site.policy.always_digest or find_lookout(True) is None:
        why = "always_digest is set" if site.policy.always_digest else "it needs Linux, and ctypes"
        yield _finding("events-fallback", site, f"kernel_events is not used: {why}")
        return
    refusals: dict[str, str] = {}
    if mounts and not site.loads:  # As on the command line.
        for source in _declared(site):
            mount = mounts.find(real_path(source.root if isinstance(source, Tree) else source))
            if mount is None or not mount.is_local:
                refusals[str(source)] = not_local(mount)
    for basis in (load.basis for load in site.loads):
        for name, why in basis.cover.refusals.items() if basis.cover else ():
            refusals[os.path.join(basis.cwd or working_directory(), name)] = why
    for why, count in Counter(refusals.values()).items():
        path = min(path for path in refusals if refusals[path] == why)
        others = f" and {count - 1:,} more" if count > 1 else ""
        cause = f"kernel_events is not used for {path}{others}: {why}"
        yield _finding("events-fallback", site, cause, path)


def _judge_files(site: Subject, mounts: Mounts | None) -> Iterator[Finding]:
    always_digest = site.policy.always_digest
    # Each path, and whether its content is compared on every call.
    digested: dict[str, bool] = {}
    for source in _declared(site):
        path = source.root if isinstance(source, Tree) else source
        digested[path] = always_digest
        if (st := try_stat(path)) in MISSING:
            yield _finding("missing-file", site, f"{path} does not exist", path)
        elif st in ("ValueError", "UnicodeEncodeError"):
            yield _finding("missing-file", site, f"{path!r} cannot be the name of a file", path)
        elif isinstance(source, Tree):
            try:
                digested.update(dict.fromkeys(walk(source)[0], always_digest))
            except (OSError, ValueError) as error:
                cause = f"{source} cannot be listed ({type(error).__name__})"
                yield _finding("unlisted-glob", site, cause, path)
    for load in site.loads:
        for path, file in load.basis.files().items():
            digested[path] = digested.get(path, True) and file.always_digest
    for basis, edge in site.edges():
        if isinstance(edge, TreeEdge) and isinstance(edge.tree, Folder):
            digested[os.path.join(basis.cwd, edge.tree.root)] = edge.always_digest

    reported_mounts = set()
    for path, is_digested in sorted(digested.items()):
        st = try_stat(path)
        mode = 0 if isinstance(st, str) else st.st_mode
        real = real_path(path)
        mount = mounts.find(real) if mounts else None
        if mount and mount.is_remote and not is_digested and mount not in reported_mounts:
            reported_mounts.add(mount)
            cause = f"{path} is on a {mount.kind} mount, where stat can be out of date"
            yield _finding("remote-mount", site, cause, path)
        if mount and mount.point == real and stat.S_ISREG(mode):
            cause = f"{path} is its own mount point, so a file renamed into place never arrives"
            yield _finding("file-mount", site, cause, path)
        shared = stat.S_ISREG(mode) and mode & (stat.S_IRGRP | stat.S_IROTH)
        if shared and "secret" in site.tags and os.name == "posix":
            cause = f"other users can read {path} (mode {stat.S_IMODE(mode):o})"
            yield _finding("readable-secret", site, cause, path)


def _pickers(site: Subject) -> list[Picker]:
    return [source for source in site.sources if isinstance(source, Picker)]


def _declared(site: Subject) -> list[str | Tree]:
    """The sources named in the decorator or picked by its callables so far, made absolute."""
    homes = [os.path.expanduser(picker.home_path) for picker in _pickers(site) if picker.home_path]
    cwd = working_directory()
    located = [
        (cwd, source) for source in (*site.sources, *homes) if not isinstance(source, Picker)
    ]
    for load in site.loads:
        located += [(load.basis.cwd, source) for source in load.picked]
    return list(dict.fromkeys(source_below(folder, source) for folder, source in located))
