"""When ``stat`` alone may be trusted.

Two writes in one tick of the file system's clock can leave the same signature. So a version is
*racy*, and its content is compared, until this process has seen the signature stand still for
longer than any tick, and once more after that. From there on it is *settled*: a write must change
the signature. What is learnt about a version goes in one record, which everyone shares.

That holds on a local disk. `file_systems` says where the `stat` must come from a server, and where
only the content will do.
"""

import functools
import os
import weakref
from collections.abc import Hashable
from hashlib import sha256
from operator import attrgetter
from stat import S_IFMT, S_ISREG
from typing import Any, Literal, cast

from .._base import clock
from .._base.interrupts import io_error_name, raise_unless_io_error
from .._base.speedups import compiled
from .._base.weak import reference_in
from . import libc, local_clock, sqlite, writers
from .content import (
    DIRECTORY,
    MISSING,
    SPECIAL,
    Hashed,
    hash_bytes,
    hash_file,
    kind_of,
    open_briefly,
    read_part,
    read_whole,
)
from .descriptors import SQLITE_HEADER, Prepare, fits_a_database, read_plainly
from .file_systems import Check, check_of, drop_cached_pages
from .frozen import current_block, is_frozen
from .version import (
    RACY_MTIME_WINDOW_NS,
    REAL_STAT,
    stat_stand_in,
    try_stat,
)

# FAT's tick is as long as the window itself, hence the margin.
SETTLE_NS = RACY_MTIME_WINDOW_NS + 500_000_000
# Where times have sub-second digits, a tick is at most 16 ms.
FINE_WINDOW_NS = 100_000_000
LARGE_FILE_SIZE = 1024 * 1024
_READING_A_FOLDER = "PermissionError" if os.name == "nt" else "IsADirectoryError"

State = Literal["racy", "settled", "missing", "unreadable"]

# The signature, and the device: a link or a chdir may lead to the same inode number elsewhere.
StatKey = tuple[int, ...]
# A path, and its stat key or only its file type. The type is 0 if absent, and inverted for `lstat`.
PathKey = tuple[str, StatKey | int]
stat_key_of = attrgetter("st_mtime_ns", "st_size", "st_ino", "st_ctime_ns", "st_dev")

# The latest record of each file and tree, for as long as some entry depends on it.
_latest: dict[Hashable, weakref.ref[Any]] = {}


class FileRecord:
    """What we know of one version of one file."""

    __slots__ = (
        *("__weakref__", "compared", "digest", "is_database", "is_superseded", "is_wal"),
        *("check", "stat_key", "may_thaw", "problem", "seen_ns", "size", "state"),
    )

    def __init__(self, stat_key: StatKey | None, state: State, problem: str = "") -> None:
        self.stat_key = stat_key
        self.size = stat_key[1] if stat_key else 0
        self.state = state
        self.check: Check = "stat"
        self.problem = problem  # If it is missing or unreadable: an error's name, or its kind.
        self.digest = ""  # Stays empty if the file is frozen, or too large and old to need one.
        self.is_superseded = False  # Other content has been found under the same stat key.
        self.may_thaw = False  # It is settled only because it is frozen, and only in a block.
        self.is_database = False  # One of SQLite's.
        self.is_wal = False  # Its commits go to a log.
        self.seen_ns = clock.steady_ns()  # When this stat key was first seen.
        self.compared = -1  # The moment at which the content was last found to be this.

    def is_trusted(self) -> bool:
        # Files in /proc have size 0, and change without a trace in stat.
        is_settled = self.state == "settled" and self.check != "content"
        return is_settled and self.size > 0 and not self.may_thaw

    def note_head(self, head: bytes) -> None:
        if head.startswith(SQLITE_HEADER):
            self.is_database, self.is_wal = True, sqlite.is_in_wal_mode(head)

    def note_comparison(self, comparison: "Comparison") -> None:
        """The content was found to be the same."""
        self.compared = comparison.moment
        if comparison.is_last:
            self.state = "settled"

    def will_do(self, always_digest: bool, since: int) -> bool:
        """Tell whether the content need not be compared again, if the stat key is the same."""
        return self.compared > since or (not always_digest and self.is_trusted())

    def cost(self, always_digest: bool, since: int) -> int:
        """The bytes that a look would read. The last may wait for the disk, as for a large file."""
        if self.will_do(always_digest, since):
            return 0
        is_last = self.state == "racy" and clock.steady_ns() - self.seen_ns >= SETTLE_NS
        return self.size + LARGE_FILE_SIZE * is_last


class Comparison:
    """One read of a file's content, to be compared with what is *known* under the same stat key."""

    __slots__ = ("began_ns", "check", "is_last", "moment", "prepare")

    def __init__(self, path: str, st: os.stat_result, known: FileRecord | None) -> None:
        known = known if known and known.stat_key == stat_key_of(st) else None
        self.check = known.check if known else check_of(path, st)
        self.moment, self.began_ns = clock.moment(), clock.steady_ns()
        # Only one that begins after the window is the last.
        self.is_last = known is not None and self.began_ns - known.seen_ns >= SETTLE_NS
        self.prepare: Prepare = None
        if self.check == "content" and known and known.is_database:  # We keep it open.
            self.prepare = drop_cached_pages
        if known and known.state != "racy":
            return
        if self.check == "server":
            self.prepare = drop_cached_pages
        elif self.check == "stat" and (self.is_last or st.st_size > LARGE_FILE_SIZE):
            self.is_last |= local_clock.age_ns(st) >= RACY_MTIME_WINDOW_NS and known is None
            if writers.may_be_dirty(st) and (self.is_last or _is_past_its_tick(st)):
                self.prepare = writers.write_back if self.is_last else self._settle_early

    def _settle_early(self, descriptor: int) -> None:
        """The rest of the window is for a long write to end, and there is none under way."""
        if libc.has_writer(descriptor) is False:
            writers.write_back(descriptor)
            self.is_last = True


def moved(stat_keys: tuple[PathKey, ...]) -> list[int]:
    """Return the index of each path that no longer has its stat key."""
    stat = REAL_STAT if os.stat is stat_stand_in[0] else os.stat
    if compiled and stat is REAL_STAT:
        return compiled.moved(stat_keys)  # type: ignore[no-any-return]
    found, index = [], -1  # Not `enumerate`, which is a twentieth of a hit.
    for path, stat_key in stat_keys:
        index += 1
        try:
            if type(stat_key) is not int:
                now: StatKey | int = stat_key_of(stat(path))
            else:
                now = (
                    S_IFMT(stat(path).st_mode) if stat_key >= 0 else ~S_IFMT(os.lstat(path).st_mode)
                )
            if now != stat_key:
                found.append(index)
        except OSError as error:
            raise_unless_io_error(error)
            if stat_key not in (0, ~0) or type(error) is not FileNotFoundError:
                found.append(index)
    return found


def examine_file(
    path: str,
    st: os.stat_result | str,
    always_digest: bool,
    since: int,
    is_one_of_many: bool = False,
) -> FileRecord:
    """Return the record of what `try_stat` has just found, hashing only if that is needed.

    A comparison that anyone began after the moment *since* is as good as one of our own.
    """
    if isinstance(st, str) or not S_ISREG(st.st_mode):
        return problem_record(st if isinstance(st, str) else kind_of(st))
    stat_key = stat_key_of(st)
    if is_frozen(path):  # Only for this asker, so the record is not shared.
        record = FileRecord(stat_key, "settled")
        record.may_thaw = current_block.get() is not None
        return record
    earlier = latest((st.st_dev, st.st_ino))
    if (
        earlier is not None
        and earlier.stat_key == stat_key
        and earlier.will_do(always_digest, since)
    ):
        return cast(FileRecord, earlier)
    try:
        if not always_digest and _can_go_unhashed(path, st, earlier, is_one_of_many):
            record = FileRecord(stat_key, "settled")
            if writers.may_be_dirty(st):
                open_briefly(path, st, writers.write_back)
            if fits_a_database(st):
                record.note_head(read_part(path, st, sqlite.HEAD_SIZE))
            remember((st.st_dev, st.st_ino), record)
            return record
        began = Comparison(path, st, earlier)
        return _record_of(hash_file(path, st, began.prepare), st, began, earlier)
    except OSError as error:
        return problem_record(io_error_name(error))


def compare_again(path: str, st: os.stat_result, record: FileRecord, since: int) -> FileRecord:
    """`examine_file` for a hit, where the stat key is that of *record* and is not to be trusted."""
    if record.compared > since:
        return record
    if record.is_superseded or is_frozen(path):
        return examine_file(path, st, True, since)
    began = Comparison(path, st, record)
    try:
        return _record_of(hash_file(path, st, began.prepare), st, began, record)
    except OSError as error:
        return problem_record(io_error_name(error))


def is_plainly_unchanged(stat_keys: tuple[PathKey], record: FileRecord, known: list[Any]) -> bool:
    """`compare_again` for a small local file, in few steps. If it says no, ask in the long way.

    *known* has the state in which the record needs this. We add the bytes, to spare the next hash.
    """
    is_due = record.state == "racy" and clock.steady_ns() - record.seen_ns >= SETTLE_NS
    if is_due or record.state != known[0] or compiled.moved(stat_keys):
        return False
    content = read_plainly(stat_keys[0][0], record.size)
    if content and len(known) == 1 and sha256(content).hexdigest() == record.digest:
        known.append(content)
    return len(known) > 1 and content == known[1]


def fails_alike(path: str, record: FileRecord, stat_key: StatKey | None, since: int) -> bool:
    """Tell whether an unreadable file, which had this *stat_key*, still fails in that way."""
    if record.problem in MISSING or stat_key_if_any(st := try_stat(path)) != stat_key:
        return False
    now = examine_file(path, st, True, since).problem
    if now == SPECIAL:  # A pipe gives new bytes on each read.
        return stat_key == stat_key_if_any(try_stat(os.devnull))
    return record.problem in (now, now == DIRECTORY and _READING_A_FOLDER)


def stat_key_if_any(st: os.stat_result | str) -> StatKey | None:
    return None if isinstance(st, str) else stat_key_of(st)


def read_and_examine(path: str, always_digest: bool) -> tuple[bytes, FileRecord]:
    """Return the bytes of a file, and the record of exactly those. Errors are raised."""
    if isinstance(st := try_stat(path), str):
        # If the read succeeds after all, we cannot say what it read.
        return read_whole(path, None)[0], FileRecord(None, "unreadable", st)
    began = Comparison(path, st, earlier := latest((st.st_dev, st.st_ino)))
    content, opened = read_whole(path, st, began.prepare)
    if not S_ISREG(st.st_mode):
        return content, problem_record(kind_of(st))
    if earlier is not None and earlier.digest and earlier.is_trusted() and not always_digest:
        after = try_stat(path)
        is_same_file = opened.st_ino == st.st_ino and not isinstance(after, str)
        if is_same_file and stat_key_of(st) == stat_key_of(after) == earlier.stat_key:
            return content, earlier
    return content, _record_of(hash_bytes(content, opened), st, began, earlier)


def bytes_to_hash(
    path: str, always_digest: bool, since: int, stat_key: StatKey | None = None
) -> int:
    """How much `examine_file` would read. Nothing, if the file no longer has that *stat_key*."""
    st = try_stat(path)
    if isinstance(st, str) or stat_key not in (None, stat_key_of(st)):
        return 0
    earlier = latest((st.st_dev, st.st_ino))
    if earlier is not None and earlier.stat_key == stat_key_of(st):
        return cast(FileRecord, earlier).cost(always_digest, since)
    is_free = not always_digest and _can_go_unhashed(path, st, earlier)
    return 0 if is_free and not writers.may_be_dirty(st) else st.st_size


def rerun_time(record: FileRecord) -> int | None:
    """When a loader that is about to open this racy file itself must run once more, if ever.

    Within one tick the file can go A, B, A, so that the loader parses bytes that nobody hashed.
    """
    assert record.stat_key is not None
    mtime_ns, _, _, ctime_ns, _ = record.stat_key
    age = clock.steady_ns() - record.seen_ns
    if record.check == "stat":  # Any other file's clock may be far from ours.
        age = max(age, local_clock.recent_ns() - max(mtime_ns, ctime_ns))
    return None if age >= _longest_tick_ns(mtime_ns, ctime_ns) else record.seen_ns + SETTLE_NS


@functools.cache
def problem_record(problem: str) -> FileRecord:
    return FileRecord(None, "missing" if problem in MISSING else "unreadable", problem)


def latest(subject: Hashable) -> Any:
    reference = _latest.get(subject)
    return None if reference is None else reference()


def remember(subject: Hashable, record: object) -> None:
    _latest[subject] = reference_in(_latest, subject, record)


def note_writer(identity: tuple[int, int]) -> None:
    """A writer has closed the file. If it used ``mmap``, only a digest could rule out an edit."""
    if (record := latest(identity)) is not None and not record.digest:
        record.digest = "unknown"


def has_digest(st: os.stat_result | str) -> bool:
    """Tell whether there is known content to compare this version with."""
    record = None if isinstance(st, str) else latest((st.st_dev, st.st_ino))
    return record is not None and record.stat_key == stat_key_of(st) and bool(record.digest)


def forget_records() -> None:
    _latest.clear()


def _record_of(
    hashed: Hashed, st: os.stat_result, began: Comparison, earlier: FileRecord | None
) -> FileRecord:
    """Keep a digest under the stat from before the read."""
    digest, head, opened = hashed
    stat_key = stat_key_of(st)
    is_same_file = opened.st_ino == st.st_ino  # If not, a link swung between the stat and the open.
    if (
        is_same_file
        and earlier is not None
        and earlier.stat_key == stat_key
        and earlier.digest in (digest, "")
    ):
        record = earlier
        record.digest = digest
    else:
        record = FileRecord(stat_key, "racy")
        record.digest, record.check = digest, began.check
        record.note_head(head)
        if not is_same_file:
            return record
        if earlier is not None and earlier.stat_key == stat_key:
            record.seen_ns, earlier.is_superseded = earlier.seen_ns, True
        remember((st.st_dev, st.st_ino), record)
    record.note_comparison(began)
    return record


def _can_go_unhashed(
    path: str, st: os.stat_result, earlier: FileRecord | None, is_one_of_many: bool = False
) -> bool:
    if earlier is not None and earlier.stat_key == stat_key_of(st):
        return False  # It was seen while it was young.
    is_worth_it = st.st_size > (0 if is_one_of_many else LARGE_FILE_SIZE)
    return is_worth_it and is_old(path, st) and os.access(path, os.R_OK)


def is_old(path: str, st: os.stat_result) -> bool:
    """Tell whether any write from now on must move the times of a file that we have not seen."""
    return local_clock.age_ns(st) >= RACY_MTIME_WINDOW_NS and check_of(path, st) == "stat"


def _is_past_its_tick(st: os.stat_result) -> bool:
    return local_clock.age_ns(st) >= _longest_tick_ns(st.st_mtime_ns, st.st_ctime_ns)


def _longest_tick_ns(mtime_ns: int, ctime_ns: int) -> int:
    return FINE_WINDOW_NS if mtime_ns % 10**9 and ctime_ns % 10**9 else RACY_MTIME_WINDOW_NS
