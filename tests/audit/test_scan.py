"""What `filecache scan` reports. A line that ends in ``#!`` is one where it must point."""

import cProfile
import re
import textwrap

import pytest
from internals import PAGE, REMEDIES, Scanner
from support import ROOT, write

HEADER = "import asyncio, functools, hashlib, json, os, stat, time; from pathlib import Path\n"


def scan(folder, **modules):
    """Return the findings, and the places that are marked."""
    marked = []
    for name, text in modules.items():
        text = HEADER + textwrap.dedent(text)
        path = write(folder / f"{name.replace('__', '/')}.py", text)
        marked += [(str(path), n) for n, line in enumerate(text.split("\n"), 1) if "#!" in line]
    scanner = Scanner(skip=lambda *why: pytest.fail(str(why)), progress=lambda _: None)
    return scanner.scan(sorted(map(str, folder.rglob("*.py")))), sorted(marked)


def check(folder, code, **modules):
    findings, marked = scan(folder, **modules)
    assert [(each.file, each.line, each.code) for each in findings] == [(*m, code) for m in marked]


CACHES = {
    "global": """
        def load(path):
            global _seen, _value
            if (m := os.path.getmtime(path)) != _seen:  #!
                _seen, _value = m, open(path).read()
            return _value
    """,
    "attribute, read in two places": """
        class Users:
            def reload(self):
                self.at = self.path.stat().st_mtime  #!
            def get(self):
                if os.stat(self.path)[stat.ST_MTIME] > self.at:  #!
                    self.reload()
    """,
    "against the time of loading": """
        class Users:
            def get(self):
                if os.stat(self.path)[8] > self.loaded_at:  #!
                    self.loaded_at = time.time()
    """,
    "Qt": """
        from qtpy.QtCore import QFileInfo
        def check(self):
            return QFileInfo(self.name).lastModified().toString() != self.seen.toString()  #!
    """,
    "name of a file": """
        def thumbnail(path):
            name = hashlib.sha1(f"{path}{os.path.getmtime(path)}".encode()).hexdigest()  #!
            return (THUMBNAILS / name).exists() or draw(path, name)
    """,
    "misleading names": """
        def load(path):
            now = os.path.getmtime(path)  #!
            if _header_cache.get(path) != now or _metagraph.get(path) != now:
                _header_cache[path] = now
    """,
    "size, through a helper": """
        def signature(path):
            return os.stat(path).st_size  #!
        def get(self):
            if signature(self.path) != self.size:
                self.size = signature(self.path)
    """,
    "argument of a memoized reader": """
        @functools.lru_cache
        def _load(path, v): return open(path).read()
        def load(path): return _load(path, os.path.getmtime(path))  #!
    """,
    "a stored function": """
        class Comparator:
            def __init__(self, path, ask=None):
                self.ask = os.path.getmtime if ask is None else ask
                self.seen = self.ask(path)  #!
            def has_changed(self):
                return self.ask(self.path) != self.seen  #!
    """,
    "a function stored from a default": """
        class Comparator:
            def __init__(self, ask=os.path.getmtime):
                self._ask = ask
            def has_changed(self):
                return self._ask(self.path) != self.seen  #!
    """,
    "an alias": """
        when = os.path.getmtime
        def is_stale(self): return when(self.path) != self.seen  #!
    """,
    "closure": """
        def source(path):
            then = os.path.getmtime(path)  #!
            def is_current():
                return os.path.getmtime(path) == then  #!
            return is_current
    """,
    "lambda": """
        def source(path):
            then = os.path.getmtime(path)  #!
            return lambda: os.path.getmtime(path) == then
    """,
    "closure over a dictionary": """
        def reloader():
            seen = {}
            def poll(path):
                before, seen[path] = seen.get(path), path.stat().st_mtime  #!
                return seen[path] != before or path.stat().st_mtime > seen[path]
            return poll
    """,
    "helper and property": """
        def version(st):
            return f"{st.st_mtime_ns}:{st.st_size}"  #!
        class Routes:
            @property
            def current(self):
                return version(os.stat(self.path))
            def get(self):
                return self.routes if self.current == self.built_from else self.build()
    """,
    "key of a dictionary": """
        def load(path):
            return _parsed[path, os.path.getmtime(path)]  #!
    """,
    "argument of lru_cache": """
        @functools.lru_cache
        def parse(path, mtime):
            return open(path).read()
        def load(path):
            return parse(path, os.path.getmtime(path))  #!
    """,
    "hashed, over a tree": """
        def summary(root):
            hasher = hashlib.sha256()
            for path in root.rglob("*"):
                hasher.update(f"{path}{path.stat().st_mtime}".encode())  #!
            return hasher.hexdigest()
        def index(root):
            return _index if summary(root) == _summary else build(root)
    """,
    "newest of a tree": """
        class Skills:
            def get(self):
                newest = max(map(os.path.getmtime, self.paths))  #!
                if newest > self.at:
                    self.at = newest
    """,
    "serialised": """
        def save(path, file):
            json.dump({"when": os.path.getmtime(path), "data": parse(path)}, file)  #!
        def is_current(path, file):
            return json.load(file)["when"] == os.path.getmtime(path)  #!
    """,
    "dataclass": """
        class Entry:
            data: dict
            when: float
        def put(path):
            _entries[path] = Entry(parse(path), os.path.getmtime(path))  #!
        def get(path):
            return _entries[path].when == os.path.getmtime(path)  #!
    """,
    "polling": """
        def watch(path):
            last = 0
            while not stopped.wait(1):
                current = os.path.getmtime(path)  #!
                if current > last:
                    last = current
                    reload()
    """,
    "size alone": """
        class Log:
            def get(self):
                if (size := os.path.getsize(self.path)) != self.size:  #!
                    self.size = size
    """,
    "a stat that was kept": """
        class Rules:
            def get(self):
                return os.stat(self.path).st_mtime == self.st.st_mtime  #!
    """,
    "with a tolerance": """
        def is_current(self):
            return abs(os.path.getmtime(self.path) - self.mtime) < 0.001  #!
    """,
    "renamed, in a thread": """
        from os.path import getmtime as changed_at
        async def get(self):
            return await asyncio.to_thread(changed_at, self.path) == self.at  #!
    """,
    "a memoized hash is still a cache": """
        def digest(path):
            if _known[path][0] != (m := os.path.getmtime(path)):  #!
                _known[path] = m, hashlib.md5(path.read_bytes()).hexdigest()
            return _known[path][1]
    """,
}

INNOCENT = {
    "age": "def old(p): return time.time() - os.path.getmtime(p) > TTL",
    "cutoff": """
        def prune(self, p):
            last = time.time() - self.keep
            return p.stat().st_mtime < last
    """,
    "cutoff as an argument": "def prune(p, before): return p.stat().st_mtime < before",
    "sorting": "def newest(ps): return sorted(ps, key=os.path.getmtime)[0] == CURRENT",
    "running maximum": """
        def newest(paths):
            last = 0
            for path in paths:
                if (m := os.path.getmtime(path)) > last:
                    last = m
    """,
    "display": """
        def rows(self):
            rows = [{"name": p.name, "mtime": p.stat().st_mtime} for p in self.paths]
            return [row for row in rows if row["name"] == self.selected]
    """,
    "a limit for an argument": "def expired(p, mtime): return os.path.getmtime(p) < mtime",
    "another field of a record": """
        def register(self, record):
            return self.owners[OWNER] == record.owner or record.owner in self.owners
        def add(self, p):
            register(self, Record(p, os.path.getmtime(p)))
    """,
    "retries": """
        def set_time(p, ts):
            while True:
                before, ts = ts, round(ts)
                if ts != before: break
        def copy(a, b): set_time(b, os.path.getmtime(a))
    """,
    "month": "def month(p): return MONTHS[time.gmtime(os.path.getmtime(p))[1]]",
    "HTTP": """
        def serve(request, p):
            etag = str(os.path.getmtime(p))
            return request.headers.get("If-None-Match") == etag
    """,
    "If-Range": """
        def serve(self, request):
            self.last_modified = file_mtime = self.path.stat().st_mtime
            return (ifrange := request.if_range) is None or file_mtime <= ifrange.timestamp()
    """,
    "make": "def stale(a, b): return os.path.getmtime(a) > os.path.getmtime(b)",
    "make, through a helper": """
        def newer(path, other_mtime):
            return os.path.getmtime(path) > other_mtime
        def build(a, b):
            return newer(a, os.path.getmtime(b))
    """,
    "size limit": "def too_big(self, p): return os.path.getsize(p) > self.limit",
    "size of a download": "def done(self, p): return os.path.getsize(p) == self.expected",
    "hashes too": """
        def get(self):
            digest = hashlib.sha256(self.path.read_bytes()).digest()
            return os.path.getmtime(self.path) == self.mtime and digest == self.digest
    """,
    "hashes too, in one signature": """
        def signature(p):
            return os.path.getmtime(p), hashlib.sha256(p.read_bytes()).digest()
        def get(self):
            return signature(self.path) == self.signature
    """,
    "uses us": """
        from filecache import file_cache_version
        def get(self):
            return (os.path.getmtime(self.path), file_cache_version(self.path)) == self.version
    """,
    "silenced, then formatted": """
        def get(self):
            return self.at == os.path.getmtime(
                self.path
            )  # filecache: ignore
    """,
    "silenced, in a file that only the parser takes": (
        "def get(self): return os.path.getmtime(P) == self.at  # filecache: ignore\n"
        "if 1:\n    x = 1\n  \\\n\n"
    ),
    "silenced": "def get(self): return os.path.getmtime(self.path) == self.at  # filecache: ignore",
}


@pytest.mark.parametrize("name", CACHES)
def test_cache(tmp_path, name):
    check(tmp_path, "stat-keyed-cache", app=CACHES[name])


@pytest.mark.parametrize("name", INNOCENT)
def test_left_alone(tmp_path, name):
    assert scan(tmp_path, app=INNOCENT[name]) == ([], [])


@pytest.mark.parametrize(
    ("how", "call"),
    [
        ("from .util import version", "version"),
        ("from app.util import version as v", "v"),
        ("from . import util", "util.version"),
        ("import app.util", "app.util.version"),
    ],
)
def test_across_modules(tmp_path, how, call):
    helper = "def version(p):\n    return os.stat(p).st_mtime  {}"
    user = f"{how}\ndef get(self):\n    return {call}(self.path) == self.at"
    modules = {"app__util": helper.format("#!"), "app__other": helper.format(""), "app__user": user}
    check(tmp_path, "stat-keyed-cache", **modules)


def test_the_marker_counts_only_as_a_comment(tmp_path):
    text = 'def get(self): return os.path.getmtime("# filecache: ignore") == self.at  #!'
    check(tmp_path, "stat-keyed-cache", app=text)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("helper and property", "trusts mtime + size, compared at line 10; put @cached_by_file"),
        ("key of a dictionary", "trusts mtime, used as a key at line 4; put @cached_by_file"),
        ("polling", "ask a Watcher"),
        ("serialised", "save a Stamp"),
    ],
)
def test_message(tmp_path, name, message):
    assert message in scan(tmp_path, app=CACHES[name])[0][0].message


def test_never_invalidated(tmp_path):
    app = """
        import importlib.resources, pandas as pd, functools as ft
        from functools import cache, lru_cache as memo
        from .paths import DATA

        def read(path):
            with open(path) as file:
                return file.read()

        @cache  #!
        def direct(): return Path("a").read_text()
        @memo(maxsize=1)  #!
        def through_a_helper(path): return json.loads(read(path))
        class Tables:
            @functools.cache  #!
            def table(self): return pd.read_csv(self.path)
        wrapped = memo(8)(read)  #!
        @ft.cache  #!
        def flagged(path, hashed=False): return read(path)

        @cache
        def own(name): return read(DATA / name)
        @cache
        def resource(): return importlib.resources.files("app").joinpath("a").read_text()
        @cache
        def writes(): return open("a", "w")
        @cache
        def kernel(): return open("/proc/version").read()
        @cache
        def pure(n): return n * 2
        @cache  # filecache: ignore
        def silenced(): return read("a")
    """
    check(tmp_path, "never-invalidated", app__a=app, app__paths="DATA = Path(__file__).parent")


MEMO_HEADER = """
import cachetools, ssl, sys, streamlit as st, filecache
from async_lru import alru_cache
from functools import cache, lru_cache
from filecache import cached_by_file, file_cache_version, read_text
from .other import Store, loader
"""
OTHER = """
from filecache import cached_by_file
@cached_by_file("a")
def loader(): ...
class Store:
    def __init__(self, path): self._load(path)
    def _load(self, path): self.rows = open(path).read()
"""
MEMOS = {
    "through our own readers": """
        @cache  #!
        def h(path): return read_text(path)
        @cache  #!
        def i(path): return filecache.read_bytes(path)
    """,
    "other libraries": """
        @cachetools.cached(cache={})  #!
        def f(): return open("a")
        @alru_cache(maxsize=1, ttl=None)  #!
        async def g(): return open("a")
        @st.cache_data  #!
        def h(): return open("a")
    """,
    "they expire, or keep nothing": """
        TIMED = cachetools.TTLCache(1, 60)
        @cachetools.cached(TIMED)
        @alru_cache(ttl=5)
        @st.cache_data(ttl="1h")
        @lru_cache(0)
        def f(): return open("a")
    """,
    "cleared": """
        CACHE = {}
        @cachetools.cached(CACHE)
        def f(): return open("a")
        @cache
        def g(): return open("a")
        def reload():
            CACHE.clear(), g.cache_clear()
    """,
    "constructors": """
        @cache  #!
        def f(): return Store("users.json")
        @cache
        def g(): return Store(Path(__file__).parent)
    """,
    "keyed by a version": """
        @cache
        def f(path, version): return open(path)
        def g(path): return f(path, file_cache_version(path))
    """,
    "the host and the installation": """
        @cache
        def f(pid):
            open("/etc/os-release"), open(f"/proc/{pid}/status"), (Path("/sys") / pid).read_text()
            open(os.path.join(sys.prefix, "a")), open("/usr/share/dict/words")
        @cache
        def pinned(name, revision): return open(name)
        @cache  #!
        def g(): return open("/etc/app/tokens"), open("/process.json")
    """,
}


@pytest.mark.parametrize("name", MEMOS)
def test_memos(tmp_path, name):
    text = MEMO_HEADER + textwrap.dedent(MEMOS[name])
    check(tmp_path, "never-invalidated", app__a=text, app__other=OTHER)


OVER_A_LOADER = {
    "memos": """
        @cache  #!
        def f(): return loader()["key"]
        assigned = cached_by_file("a")(parse)
        def helper(): return open("a"), assigned()
        @cache  #!
        def g(): return helper()
        g.cache_clear()
        h = cache(loader)  #!
        class Service:
            @functools.cached_property  #!
            def settings(self): return loader()
            @functools.cached_property
            def text(self): return open("a")
        @cachetools.cached(cachetools.TTLCache(1, 60))
        def expires(): return loader()
    """,
    "stacked": """
        @cache  #!
        @cached_by_file("a")
        def f(): ...
        @filecache.cached_by_file("a")
        @lru_cache(8)  #!
        def g(): ...
        def h(): ...
        i = cache(cached_by_file("a")(h))  #!
    """,
    "globals": """
        _by_name = {}
        def unsafe_mode():
            global _unsafe
            if _unsafe is None:
                _unsafe = loader() == "on"  #!
            return _unsafe
        def flagged():
            global _is_resolved, _allowed
            if _is_resolved:
                return _allowed
            _is_resolved = True
            settings = loader()
            _allowed = settings.get("allow")  #!
        def far():
            global _far
            if _far is not None:
                return _far
            try:
                settings = loader()
            except OSError:
                settings = {}
            section = settings.get("security")
            _far = section.get("on")  #!
        def switch():
            global _is_known, _is_on
            if not _is_known:
                _is_known = True
                if loader().get("on"):
                    _is_on = True  #!
        def pair():
            global _first
            if _first is None:
                _first, other = loader(), 1  #!
        def either():
            global _value
            _value = _value or loader()  #!
        def tenant(name):
            if name not in _by_name:
                _by_name[name] = loader()[name]  #!
    """,
    "globals that are set again": """
        def reload():
            global _settings
            _settings = loader()
        def derived():
            global _last, _table
            now = loader()
            if now is not _last:
                _last, _table = now, build(now)
                _last = now
        def timed():
            global _at, _value
            if time.time() > _at:
                _at = time.time() + 5
                _value = loader()
        def announced():
            global _seen
            if _seen is None:
                print("first")
            _seen = loader()
        def unrelated():
            global _pool
            if _pool is None:
                _pool = make_pool()
            return loader()
    """,
}


@pytest.mark.parametrize("name", OVER_A_LOADER)
def test_memo_over_loader(tmp_path, name):
    text = MEMO_HEADER + textwrap.dedent(OVER_A_LOADER[name])
    check(tmp_path, "memo-over-loader", app__a=text, app__other=OTHER)


def test_each_replacement_is_shown_under_the_heading_that_a_message_names():
    headings = re.findall("^## (.*)", (ROOT / PAGE).read_text("utf-8"), re.MULTILINE)
    anchors = {heading.lower().replace(" ", "-") for heading in headings}
    assert {anchor for _, anchor in REMEDIES.values()} <= anchors


def test_work_is_in_proportion_to_the_caches_that_share_a_name(tmp_path):
    def steps(count):
        cache = "class C{}:\n def f(self):\n  if self.at != (m := P.stat()[8]): self.at = m\n"
        modules = {f"m{n}": cache.format(n) for n in range(count)}
        with cProfile.Profile() as profile:
            scan(tmp_path / str(count), **modules, whole="".join(modules.values()))
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(240) < 4.4 * steps(60)


def test_helpers_that_fan_out_or_recurse_end(tmp_path):
    helpers = [f"def f{n}(m): return " + " + ".join([f"f{n + 1}([m])"] * 20) for n in range(30)]
    top = "def get(self): return f0(m := os.path.getmtime(P)), get(self), m == self.at  #!"
    check(tmp_path, "stat-keyed-cache", app="\n".join([*helpers, top]))
