"""Dependencies that a loader finds as it goes."""

import codecs
import errno
import io
import os
from typing import IO, Any, Literal, overload

from .._base import clock
from .._base.interrupts import io_error_name
from .._files.content import read_whole
from .._files.freshness import problem_record, read_and_examine
from .._files.frozen import is_frozen
from .._files.paths import LOCAL_PATH, AnyPath, AnyUPath, expand
from .._files.version import try_stat
from .._files.walk import Folder
from .answer import add_answer
from .disk import add_file, add_listing
from .external import external
from .file import FileDependency
from .recording import Recording, active_recording, records_files
from .sources import Source, declare, parse

codecs.lookup("utf-8-sig")  # Now: it is an import, which a finalizer at exit could not make.


@records_files
def read_bytes(path: AnyPath | AnyUPath) -> bytes:
    """Return a file's bytes.

    A loader that calls this runs again once the file changes. If the file is missing, this raises
    `FileNotFoundError`, and a loader that catches that runs again once the file appears.
    """
    return _read(path)


@records_files
def read_text(path: AnyPath | AnyUPath, encoding: str = "utf-8-sig") -> str:
    r"""Return a file's text. A loader that calls this runs again once the file changes.

    By default the file is read as UTF-8, and a byte order mark is dropped. Every line ends in
    ``\n``. A missing file raises `FileNotFoundError`, and is watched all the same.
    """
    content = _read(path)
    try:
        return io.IncrementalNewlineDecoder(None, True).decode(content.decode(encoding), True)
    except UnicodeError as error:
        error.add_note(f"{_name_of(path)!r} is not {encoding}: save it as that, or pass encoding=")
        raise


@overload
def open_file(
    path: AnyPath | AnyUPath,
    mode: Literal["r", "rt", "tr"] = "r",
    *,
    encoding: str | None = "utf-8-sig",
    errors: str | None = None,
    newline: str | None = None,
) -> io.TextIOWrapper: ...


@overload
def open_file(path: AnyPath | AnyUPath, mode: Literal["rb", "br"]) -> io.BufferedReader: ...


@records_files
def open_file(
    path: AnyPath | AnyUPath,
    mode: str = "r",
    *,
    encoding: str | None = "utf-8-sig",
    errors: str | None = None,
    newline: str | None = None,
) -> IO[Any]:
    """Open a file for a parser. A loader that calls this runs again once the file changes.

    The mode is ``"r"`` or ``"rb"``. The whole file is read at once, so the result has no
    ``fileno()`` and need not be closed. For example: ``yaml.safe_load(open_file("app.yaml"))``.
    """
    if mode not in ("r", "rt", "tr", "rb", "br"):
        raise ValueError(f"open_file() only reads: its mode is 'r' or 'rb', not {mode!r}")
    if "b" in mode and (encoding not in ("utf-8-sig", None) or (errors, newline) != (None, None)):
        raise ValueError("mode 'rb' gives bytes, so it takes no encoding, errors or newline")
    content: Any = io.BytesIO(_read(path))
    content.name, content.mode = _name_of(path), "rb"
    binary = io.BufferedReader(content)  # Which refuses to write.
    if "b" in mode:
        return binary
    text: Any = io.TextIOWrapper(binary, encoding, errors, newline)
    text.mode = mode
    return text  # type: ignore[no-any-return]


@records_files
def list_dir(path: AnyPath | AnyUPath) -> list[str]:
    """Return the sorted names in a folder, of files and subfolders alike.

    A loader that calls this runs again once a name is added or removed. To depend on the files'
    content too, use a `Glob`.
    """
    recording = active_recording()
    if source := external(path):
        return source.names(recording)
    folder = _locate(path, recording)
    if recording is None:
        return sorted(os.listdir(folder))
    record = add_listing(recording, Folder(folder), clock.moment(), is_exact=True)
    if record.problem:
        code = errno.ENOENT if record.problem == "FileNotFoundError" else errno.ENOTDIR
        raise OSError(code, os.strerror(code), folder)
    return list(record.paths)


@records_files
def depends_on(*sources: Source) -> None:
    """Make the running loader depend on files that a parser is about to open by itself.

    Call it before they are opened. Each source is a path, a `Glob`, or a function without
    arguments that returns them. Outside a loader, this does nothing.
    """
    parsed = list(parse(sources))
    if recording := active_recording():
        declare(recording, parsed)


def _name_of(path: Any) -> str:
    return str(external(path) or expand(path))


def _read(given: Any) -> bytes:
    recording = active_recording()
    if source := external(given):
        return source.read(recording)
    path = _locate(given, recording)
    if is_frozen(path):
        # Not an OSError, which a loader might take for a missing file and swallow.
        raise RuntimeError(f"{path!r} is frozen here: use the snapshot instead of reading it")
    if recording is None:
        return read_whole(path, None if isinstance(st := try_stat(path), str) else st)[0]
    recording.observer.before_reading(path)
    recording.observer.read.add(path)
    always_digest = recording.observer.always_digest
    try:
        content, record = read_and_examine(path, always_digest)
    except (OSError, ValueError) as error:
        record = problem_record(io_error_name(error))
        add_file(recording, FileDependency(path, record, always_digest, is_exact=True))
        recording.recorded_error = error
        raise
    add_file(recording, FileDependency(path, record, always_digest, is_exact=True))
    return content


def _locate(given: Any, recording: Recording | None) -> str:
    name = str(given) if type(given) is LOCAL_PATH else os.fsdecode(given)
    path = expand(name)
    if recording is not None and name != path:  # It began with ~, and HOME can change.
        add_answer(recording, expand, (name,), {}, path)
    return path
