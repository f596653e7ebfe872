"""Dependencies that a loader finds as it goes."""

import codecs
import io
import os

from .._files import clock
from .._files.content import read_whole
from .._files.freshness import problem_record, read_and_examine
from .._files.frozen import is_frozen
from .._files.interrupts import io_error_name
from .._files.paths import LOCAL_PATH, AnyPath, expand
from .._files.version import try_stat
from .recording import active_recording, records
from .sources import Picker, Source, parse, pick

codecs.lookup("utf-8-sig")  # Now: it is an import, which a finalizer at exit could not make.


@records
def read_bytes(path: AnyPath) -> bytes:
    """Read a file. Inside a loader, tie the entry to these bytes or to the file's absence."""
    return _read(path)


@records
def read_text(path: AnyPath, encoding: str = "utf-8-sig") -> str:
    r"""Like `read_bytes`, decoded. A UTF-8 BOM is dropped and every line ends in ``\n``."""
    content = _read(path)
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError as error:
        error.add_note(f"{expand(path)!r} is not {encoding}: save it as that, or pass encoding=")
        raise


@records
def depends_on(*sources: Source) -> None:
    """Inside a loader, depend on files that a parser is about to open. Elsewhere, do nothing."""
    parsed = list(parse(sources))
    recording = active_recording()
    if recording is None:
        return
    since = clock.moment()
    for source in parsed:
        if isinstance(source, Picker):
            picked = source.pick_alone()
            recording.add_answer(pick, (source.function,), {}, picked)
        else:
            picked = (source,)
        recording.declare_files(recording.declare_trees(picked, since), since)


def _read(given: AnyPath) -> bytes:
    name = str(given) if type(given) is LOCAL_PATH else os.fsdecode(given)
    path = expand(name)
    if is_frozen(path):
        # Not an OSError, which a loader might take for a missing file and swallow.
        raise RuntimeError(f"{path!r} is frozen here: use the snapshot instead of reading it")
    recording = active_recording()
    if recording is None:
        return read_whole(path, None if isinstance(st := try_stat(path), str) else st)[0]
    if name != path:  # It began with ~, and HOME can change.
        recording.add_answer(expand, (name,), {}, path)
    try:
        content, record = read_and_examine(path, recording.always_digest)
    except (OSError, ValueError) as error:
        recording.add_read(path, problem_record(io_error_name(error)))
        raise
    recording.add_read(path, record)
    return content
