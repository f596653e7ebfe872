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
from .basis import Doubt
from .file import FileEdge
from .listing import ListingEdge
from .recording import Recording

_WILDCARD = re.compile(r"[*?]|\[.+\]")


def add_file(recording: Recording, edge: FileEdge) -> None:
    _note(recording, edge)
    recording.add(edge)


def declare_files(recording: Recording, paths: Sequence[str], since: int, are_named: bool) -> None:
    """Depend on files that the loader may be about to open itself."""
    observer = recording.observer
    edges = observer.files(paths, since)
    for edge in edges:
        (add_file if are_named else _note)(recording, edge)
        if edge.record.problem == DIRECTORY:
            raise directory_error(edge.path)
    observer.expect(edges, are_named)


def _note(recording: Recording, edge: FileEdge) -> None:
    if edge.path[0] != "/":
        recording.observer.has_relative_path |= not os.path.isabs(edge.path)
    if edge.record.problem or edge.commits:
        if edge.is_unreadable():
            recording.doubts.append(Doubt.UNREADABLE)
        elif edge.record.problem and not edge.is_exact and (cause := mistaken_for(edge.path)):
            recording.warnings.append(("watches-nothing", cause))


def add_listing(
    recording: Recording, tree: Tree | Folder, since: int, is_exact: bool
) -> TreeRecord:
    observer = recording.observer
    observer.has_relative_path |= not os.path.isabs(tree.root)
    try:
        record = observer.listing(tree, since)
    except (OSError, ValueError) as error:
        recording.doubts.append(Doubt.UNREADABLE)
        add_answer(recording, _listing_error, (tree,), {}, io_error_name(error))
        recording.recorded_error = error
        raise
    recording.add(ListingEdge(tree, record, observer.always_digest, is_exact))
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
