"""Finding the sites that can serve an old value, or expose a secret."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from .._base import clock
from .._base.text import some_of
from .._cache.causes import broken_files
from .._cache.options import GUARDED_TAGS
from .._files.content import MISSING
from .._files.mounts import Mounts, not_local
from .._files.paths import real_path, working_directory
from .._files.version import try_stat
from .._files.walk import Tree, walk
from .._graph.disk import mistaken_for
from .._graph.external import External
from .._graph.observer import Observer
from .._graph.sources import Picker, source_below
from .._loader.plug_ins import observer_for
from .hazards import judge_mounts
from .rules import SEVERITIES, Finding, finding_of
from .subjects import Subject, live_subjects

_MANY_KEYS = 500


def audit() -> list[Finding]:
    """Return the risks in this process's loaders and watchers, with the errors first.

    This runs no loader and no callable source. It reads a file only to see if it has been mended.
    """
    return audit_sites(live_subjects(), in_service=True)


def audit_sites(sites: Iterable[Subject], *, in_service: bool) -> list[Finding]:
    findings = []
    looks = [(site, *_judge_sources(site)) for site in sites]
    mounts = _try_mounts()  # Only now, since a look at a path can mount it.
    if mounts is None:
        cause = "mount checks need Linux's /proc/self/mountinfo, so none were made"
        findings.append(finding_of("mounts-not-checked", None, cause))
    for site, of_sources, locations in looks:
        findings += _judge_policy(site)
        findings += _flaws_of(site)
        findings += of_sources
        if mounts:
            findings += judge_mounts(site, locations, mounts)
        findings += _judge_modes(site, locations)
        findings += _note_fallbacks(site, mounts)
        if not (in_service and site.loads):
            findings += _note_unjudged(site)
    return sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity))


def _try_mounts() -> Mounts | None:
    try:
        return Mounts()
    except OSError:
        return None


def _judge_policy(site: Subject) -> Iterator[Finding]:
    if guarded := [tag for tag in ("secret", "allowlist") if tag in site.tags]:
        tagged = f"it is tagged {guarded[0]}"
        risk = "uses keep_last_on: a bad edit revokes nothing"
        if site.policy.keep_last_on:
            yield finding_of("fails-open", site, f"{tagged} and {risk}")
        if site.policy.recheck_after:
            cause = f"{tagged} and trusts its last check for {site.policy.recheck_after:g} s"
            yield finding_of("delayed-check", site, cause)
        site_refs = (deps.site_ref for deps in site.inner_sets())
        for inner in sorted({site_ref.name for site_ref in site_refs if site_ref.keeps_last}):
            yield finding_of("fails-open", site, f"{tagged} and calls {inner}, which {risk}")
    for fallback in filter(None, (load.fallback for load in site.loads)):
        files, path = _naming(fallback.suspects)
        cause = f"it is serving its last good value after {fallback.error} on {files}"
        yield finding_of("serving-last-good", site, cause, path)
    for failed in site.failures:
        now, deps = clock.moment(), failed.deps.all_dependencies()
        # After an edit, only a call can tell whether it is still broken.
        changes = filter(None, (dep.change(now) for dep in deps if dep.describe().local_path))
        if all(each.refined(may_read=True).kind == "touched" for each in changes):
            files, path = _naming(broken_files(failed)[0])
            yield finding_of("failing", site, f"a load raised {failed.deps.error} on {files}", path)
    for tag in set(site.tags) - GUARDED_TAGS:
        for meant in get_close_matches(tag.lower(), GUARDED_TAGS, 1, 0.8):
            yield finding_of("unknown-tag", site, f"its tag {tag!r} is not {meant!r}")
    hits, loads, _, entries, _ = site.counts
    new_keys = site.site.warnings.new_keys if site.site and not site.policy.store else 0
    if min(new_keys, loads) - entries >= max(_MANY_KEYS, 10 * hits):
        yield finding_of("never-repeats", site, f"its last {new_keys:,} keys each came only once")


def _naming(changed: dict[str, str]) -> tuple[str, str | None]:
    path = next(iter(changed.values())) if len(changed) == 1 else None
    return some_of(changed) or "unchanged files", path


def _flaws_of(site: Subject) -> Iterator[Finding]:
    for code, (cause, remedy) in site.warnings.items():
        yield Finding("warning", code, site.name, None, cause, remedy)
    for source in site.sources:  # These show without a load.
        if isinstance(source, External) and source.warning:
            yield Finding("warning", source.warning[0], site.name, None, *source.warning[1:])
        elif (
            isinstance(source, str)
            and try_stat(source) in MISSING
            and (why := mistaken_for(source))
        ):
            yield finding_of("watches-nothing", site, why)


def _note_unjudged(site: Subject) -> Iterator[Finding]:
    if per_call := [str(picker) for picker in _pickers(site) if not picker.home_path]:
        yield finding_of("not-judged", site, f"chosen per call: {', '.join(per_call)}")
    elif not site.sources:
        yield finding_of("not-judged", site, "its files are found per call, while loading")


def _note_fallbacks(site: Subject, mounts: Mounts | None) -> Iterator[Finding]:
    if not site.policy.kernel_events:
        return
    if site.policy.always_digest or observer_for(True) is Observer:
        why = "always_digest is set" if site.policy.always_digest else "it needs Linux, and ctypes"
        yield finding_of("events-fallback", site, f"kernel_events is not used: {why}")
        return
    refusals: dict[str, str] = {}
    if mounts and not site.loads:  # As on the command line.
        for source in _declared(site):
            mount = mounts.find(real_path(source.root if isinstance(source, Tree) else source))
            if mount is None or not mount.is_local:
                refusals[str(source)] = not_local(mount)
    for deps in (load.deps for load in site.loads):
        for name, why in (deps.checker.notes() or {}).items():
            refusals[os.path.join(deps.cwd or working_directory(), name)] = why
    for why, count in Counter(refusals.values()).items():
        path = min(path for path in refusals if refusals[path] == why)
        others = f" and {count - 1:,} more" if count > 1 else ""
        cause = f"kernel_events is not used for {path}{others}: {why}"
        yield finding_of("events-fallback", site, cause, path)


def _judge_sources(site: Subject) -> tuple[list[Finding], list[str]]:
    """Also return every location that the site looks at, having looked there."""
    findings = []
    paths: set[str] = set()
    good = (deps for load in site.loads if not load.deps.error for deps in load.deps.nested())
    handled = {  # The loader has done without these.
        os.path.join(deps.cwd, about.local_path)
        for deps in good
        for about in (dep.describe() for dep in deps.dependencies)
        if about.state == "missing" and about.name not in deps.unused and site.site
    }
    for source in _declared(site):
        path = source.root if isinstance(source, Tree) else source
        paths.add(path)
        if (st := try_stat(path)) in MISSING:
            if path not in handled:
                findings.append(finding_of("missing-file", site, f"{path} does not exist", path))
        elif st in ("ValueError", "UnicodeEncodeError"):
            cause = f"{path!r} cannot be the name of a file"
            findings.append(finding_of("missing-file", site, cause, path))
        elif isinstance(source, Tree):
            try:
                paths.update(walk(source)[0])
            except (OSError, ValueError) as error:
                cause = f"{source} cannot be listed ({type(error).__name__})"
                findings.append(finding_of("unlisted-glob", site, cause, path))
    for deps in (deps for load in site.loads for deps in load.deps.nested()):
        local = filter(None, (dep.describe().local_path for dep in deps.dependencies))
        paths.update(os.path.join(deps.cwd, path) for path in local)
    return findings, sorted(paths)


def _judge_modes(site: Subject, locations: list[str]) -> Iterator[Finding]:
    if "secret" in site.tags and os.name == "posix":
        chosen = {
            os.path.join(deps.cwd, about.name)
            for load in site.loads
            for deps in load.deps.nested()
            for about in (dep.describe() for dep in deps.dependencies)
            if about.kind == "file" and about.name not in deps.incidental
        }
        touched = {path for load in site.loads for _, path in load.deps.described()} - chosen
        for path in locations:
            mode = getattr(try_stat(path), "st_mode", 0)
            if path in touched:  # Such as a certificate or a table that its parser needs.
                continue
            if stat.S_ISREG(mode) and mode & (stat.S_IRGRP | stat.S_IROTH):
                cause = f"other users can read {path} (mode {stat.S_IMODE(mode):o})"
                yield finding_of("readable-secret", site, cause, path)


def _pickers(site: Subject) -> list[Picker]:
    return [source for source in site.sources if isinstance(source, Picker)]


def _declared(site: Subject) -> list[str | Tree]:
    """The sources named in the decorator or picked by its callables so far, made absolute."""
    homes = [os.path.expanduser(picker.home_path) for picker in _pickers(site) if picker.home_path]
    cwd = working_directory()
    located = [(cwd, source) for source in (*site.sources, *homes)]
    located += [(load.deps.cwd, source) for load in site.loads for source in load.picked]
    local = (source_below(at, each) for at, each in located if isinstance(each, str | Tree))
    return list(dict.fromkeys(local))
