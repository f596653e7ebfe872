"""What the standard library's names mean, and what the names that people choose suggest."""

import re

FIELDS = {
    **dict.fromkeys(("st_mtime", "st_mtime_ns", "ST_MTIME", "getmtime"), "mtime"),
    **dict.fromkeys(("st_ctime", "st_ctime_ns", "ST_CTIME", "getctime"), "ctime"),
    **dict.fromkeys(("st_size", "ST_SIZE", "getsize"), "size"),
    **dict.fromkeys(("st_ino", "ST_INO"), "inode"),
}
FIELDS_BY_INDEX = {1: "inode", 6: "size", 8: "mtime", 9: "ctime", -2: "mtime", -1: "ctime"}
QT_TIME = "lastModified"  # A method of QFileInfo.
STAT_CALLS = {"stat", "lstat", "fstat"}
CLOCK_CALLS = {"time", "time_ns", "monotonic", "now", "utcnow", "today"}
CONTENT_CALLS = {"read", "read_bytes", "read_text", "readline", "file_digest"}
PARSERS = {"load", "loads", "safe_load", "fetchone", "fetchall"}

# Calls whose result has its arguments' layout, and calls that make one thing of them.
COPIES = {
    *("cast", "copy", "deepcopy", "dict", "frozenset", "gather", "iter", "list", "OrderedDict"),
    *("defaultdict", "deque", "reversed", "set", "sorted", "tuple", "values"),
}
CONVERSIONS = {
    *("abs", "astimezone", "bytes", "ceil", "decode", "digest", "dumps", "encode"),
    *("float", "floor", "format", "fromtimestamp", "hex", "hexdigest", "int"),
    *("isoformat", "join", "mktime", "pack", "replace", "repr", "round", "rstrip"),
    *("split", "str", "strip", "sum", "timestamp", "to_bytes", "toString", "utcfromtimestamp"),
}
ADDERS = {"add", "append", "appendleft", "insert"}
EXISTENCE_TESTS = {"exists", "is_file", "isfile"}
LOOKUPS = {"get", "pop", "setdefault"}
THREAD_CALLS = {"to_thread", "run_in_executor", "run_sync", "async_add_executor_job"}


def _any_of(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


HASH = _any_of(r"hash|digest|checksum|md5|sha\d|blake2|crc32|adler32|xxh")
WRITER = _any_of(r"^_*(dump|write|save|store|set|put|execute|record|update|cache|atomic)")
MEMOIZER = _any_of(r"^(a?lru_|ttl_)?cached?(method|_data|_resource)?$|memoi[sz]e")
KEY = _any_of(r"cache_?(key|hash|id|token|sig)|fingerprint")
CACHE = _any_of(r"cach|memo")
WAIT = _any_of(r"(sleep|[._]wait)\w*\(")
REMEMBERED = _any_of(r"mtime|modif|cache|last|prev|old(?!e)|load|stored|saved|known|seen|stamp")
VERSION = _any_of(
    r"time|modif|stamp|sig|stat|finger|version|rev|key|token|snap|mark|ident|hash|digest|tag|size"
    r"|cach|last|prev|old|new|cur|stored|saved|known|seen|meta|info|(?<![a-z])(mt|ts|fp|at)(?![a-z])"
)
CHANGE = _any_of(r"modified|chang|stale|fresh|load|up.?to.?date|outdated|valid|current|cach|dirty")
LIMIT = _any_of(r"cutoff|since|expir|thresh|deadline|oldest|(?<![a-z])(age|ttl|now)(?![a-z])")
HTTP = _any_of(
    r"(?-i:E[Tt]ag)|header(?!\w*cache)"
    r"|(?<![a-z])(etag(?!s)|if.(none|match)|if.?range|if.(un)?modified.since|(un)?modsince)"
)
