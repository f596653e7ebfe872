"""Dependencies that a loader finds as it goes."""

import codecs
import io
import os
from stat import S_ISREG

from .._files.content import SPECIAL, digest_bytes, read_whole
from .._files.frozen import is_frozen
from .._files.paths import AnyPath, expand
from .._files.version import try_stat
from .dependencies import Choice
from .recording import active_recording, records
from .sources import Picker, Source, parse

codecs.lookup("utf-8-sig")  # Now: it is an import, which a finalizer at exit could not make.


@records
def read_bytes(path: AnyPath) -> bytes:
    """Read a file. Inside a loader, tie the entry to these bytes or to the file's absence."""
    given, path = os.fsdecode(path), expand(path)
    if is_frozen(path):
        # Not an OSError, which a loader might take for a missing file and swallow.
        raise RuntimeError(f"{path!r} is frozen here: use the snapshot instead of reading it")
    recording = active_recording()
    if recording is None:
        return _read(path, try_stat(path))
    if given != path:  # It began with ~, and HOME can change.
        recording.add_choice(Choice(expand, (given,), {}, path))
    st = try_stat(path)
    try:
        content = _read(path, st)
    except BaseException as error:
        recording.add_read(path, type(error).__name__, type(error).__name__)
        raise
    regular = not isinstance(st, str) and S_ISREG(st.st_mode)
    recording.add_read(path, st, digest_bytes(content) if regular else SPECIAL)
    return content


@records
def read_text(path: AnyPath, encoding: str = "utf-8-sig") -> str:
    r"""Like `read_bytes`, decoded. A UTF-8 BOM is dropped and every line ends in ``\n``."""
    content = read_bytes(path)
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
    for source in parsed:
        if isinstance(source, Picker):
            picked = source.pick_alone()
            recording.add_choice(Choice(source.pick, (), {}, picked))
            recording.declare(picked)
        else:
            recording.declare([source])


def _read(path: str, st: os.stat_result | str) -> bytes:
    return read_whole(path, None if isinstance(st, str) else st)
