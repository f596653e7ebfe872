"""Adding files and listings to a recording."""

import os
import re
from collections.abc import Sequence

from .._base import clock
from .._base.interrupts import io_error_name, try_io
from .._files.content import DIRECTORY
from .._files.trees import TreeRecord, examine_tree
from .._files.walk import Folder, Tree
from .answer import add_answer
from .dependency_set import Uncacheable
from .file import FileDependency
from .listing import ListingDependency
from .recording import Recording

_WILDCARD = re.compile(r"[*?]|\[.+\]")


def add_file(recording: Recording, dep: FileDependency) -> None:
    _note(recording, dep)
    recording.add(dep)


def declare_files(recording: Recording, paths: Sequence[str], since: int, are_named: bool) -> None:
    """Depend on files that the loader may be about to open itself."""
    observer = recording.observer
    dependencies = observer.files(paths, since)
    for dep in dependencies:
        (add_file if are_named else _note)(recording, dep)
        if dep.record.problem == DIRECTORY:
            raise directory_error(dep.path)
    observer.expect(dependencies, are_named)


def _note(recording: Recording, dep: FileDependency) -> None:
    if dep.path[0] != "/":
        recording.observer.has_relative_path |= not os.path.isabs(dep.path)
    if dep.record.problem or dep.commits:
        if dep.is_unreadable():
            recording.uncacheable_reasons.append(Uncacheable.UNREADABLE)
        elif dep.record.problem and not dep.is_exact and (cause := mistaken_for(dep.path)):
            recording.warnings.append(("watches-nothing", cause))


def add_listing(
    recording: Recording, tree: Tree | Folder, since: int, is_exact: bool
) -> TreeRecord:
    observer = recording.observer
    observer.has_relative_path |= not os.path.isabs(tree.root)
    try:
        record = observer.listing(tree, since)
    except (OSError, ValueError) as error:
        recording.uncacheable_reasons.append(Uncacheable.UNREADABLE)
        add_answer(recording, _listing_error, (tree,), {}, io_error_name(error))
        recording.recorded_error = error
        raise
    recording.add(ListingDependency(tree, record, observer.always_digest, is_exact))
    return record


def list_tree(recording: Recording, tree: Tree) -> TreeRecord:
    """Depend on exactly this listing of *tree*, and on the files in it."""
    record = add_listing(recording, tree, since := clock.moment(), is_exact=True)
    recording.has_declared = True
    if record not in recording.observer.listed:
        declare_files(recording, record.paths, since, are_named=False)
        recording.observer.listed.add(record)
    return record


def mistaken_for(missing_path: str) -> str | None:
    """Say what a source that does not exist seems to be."""
    if _WILDCARD.search(missing_path.removeprefix("\\\\?\\")):  # How a long path starts on Windows.
        return "a source has a wildcard, which is taken for the name of a missing file"
    return None


def directory_error(path: str) -> ValueError:
    return ValueError(
        f"{path!r} is a directory: write Glob({path!r}, '**/*') to watch its files, "
        f"or call list_dir({path!r}) to depend on the names in it"
    )


def _listing_error(tree: Tree | Folder) -> str:
    found = try_io(examine_tree, tree, True, clock.moment())
    return io_error_name(found) if isinstance(found, Exception) else ""
