"""Servers that hang, cut or refuse, and processes that fork."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from support import python

from filecache import Glob, Watcher, cached_by_file, read_text

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]
UPath = pytest.importorskip("upath").UPath
aiohttp = pytest.importorskip("aiohttp")

TIMEOUT = 0.4


@pytest.fixture
def flaky(request, serve, fake_s3):
    """Every file holds its `text`. With none, it hangs, and counts who is waiting."""
    state = SimpleNamespace(text="old", waits=0)

    def answer(request):
        if state.text is None:
            state.waits += 1
            return None
        if request.path.endswith("/"):
            return 200, {}, b'<a href="a"><a href="b">'
        return 200, {"ETag": f'"{state.text}"'}, state.text.encode()

    if getattr(request, "param", "web") == "s3":
        state.root = fake_s3(answer, read_timeout=TIMEOUT, retries={"max_attempts": 1})
    else:
        state.root = UPath(serve(answer), client_kwargs={"timeout": aiohttp.ClientTimeout(TIMEOUT)})
    return state


def loader_of(way, root):
    lenient = cached_by_file(keep_last_on=OSError)
    a, b = root / "a", root / "b"
    inner = lenient(lambda path: read_text(path))

    @lenient
    async def later():
        return max([await asyncio.to_thread(read_text, path) for path in (a, b)])

    return {
        "read": lenient(lambda: read_text(a)),
        "declared": cached_by_file(b, a, keep_last_on=OSError)(lambda: read_text(a)),
        "glob": lenient(lambda: max(map(read_text, Glob(root, "*").paths()))),
        "nested": lenient(lambda: max(inner(a), inner(b))),
        "async": lambda: asyncio.run(later()),
    }[way]


@pytest.mark.parametrize(
    ("flaky", "way"),
    [*(("web", way) for way in ("read", "declared", "glob", "nested", "async")), ("s3", "read")],
    indirect=["flaky"],
)
def test_a_hung_server_costs_each_call_one_timeout(flaky, way):
    load = loader_of(way, flaky.root)
    load()
    flaky.text = None
    assert [(load(), flaky.waits) for _ in range(2)] == [("old", 1), ("old", 2)]
    flaky.text = "new"
    assert load() == "new"


@pytest.mark.parametrize("flaky", ["s3"], indirect=True)
def test_a_hung_store_costs_one_timeout(flaky, program, file):
    source = "load = cached_by_file(store=STORE)(lambda path: read_text(path))"
    flaky.text = None
    assert (program.call(source, file, STORE=flaky.root / "store")[0], flaky.waits) == ("old", 1)


FIRST_CALL = """
import aiohttp, contextlib
from upath import UPath
from filecache import *
ROOT = UPath({url!r}, client_kwargs=dict(timeout=aiohttp.ClientTimeout({timeout})))
inner = cached_by_file()(lambda name: read_text(ROOT / name))

@cached_by_file()
def load():
    for read in (lambda name: read_text(ROOT / name), inner) * 2:
        with contextlib.suppress(TimeoutError):
            read("a")

load(), load()
"""


def test_a_hung_server_costs_the_very_first_call_one_timeout(flaky, tmp_path):
    script = tmp_path / "first.py"
    script.write_text(FIRST_CALL.format(url=str(flaky.root), timeout=TIMEOUT))
    flaky.text = None
    python(script)
    assert flaky.waits == 2


def test_a_hung_server_costs_a_watcher_one_timeout(flaky):
    watcher = Watcher(flaky.root / "a", flaky.root / "b")
    flaky.text = None
    with pytest.raises(TimeoutError):
        watcher.changed()
    flaky.text = "old"
    assert (flaky.waits, watcher.changed()) == (1, [])


def test_a_timeout_holds_up_neither_another_server_nor_a_later_read(flaky, serve):
    spare = UPath(serve(lambda _: (200, {}, b"spare")))

    @cached_by_file()
    def load():
        with contextlib.suppress(TimeoutError):
            return read_text(flaky.root / "a")
        return read_text(spare)

    flaky.text = None
    assert load() == "spare"
    flaky.text = "new"
    assert read_text(flaky.root / "a") == "new"


def test_the_default_timeout_and_the_users_own(serve, monkeypatch):
    url, real, timeouts = serve(lambda _: (200, {}, b"")), aiohttp.ClientSession.get, []

    def noting(session, url, **options):
        timeouts.append(options.get("timeout", session.timeout))
        return real(session, url, **options)

    monkeypatch.setattr(aiohttp.ClientSession, "get", noting)
    own = aiohttp.ClientTimeout(600)
    for options in ({}, {"timeout": own}, {"client_kwargs": {"timeout": own}}):
        read_text(UPath(url, **options))
    assert timeouts == [aiohttp.ClientTimeout(connect=30, sock_read=30), own, own]


def test_a_cut_object_is_fetched_again(fake_s3):
    whole = 200, {"ETag": '"new"'}, b"new"
    answers = [(200, {"ETag": '"old"', "Content-Length": 3}, b"o")]
    path = fake_s3(lambda _: answers.pop() if answers else whole, "bucket/key")
    load = cached_by_file()(lambda: read_text(path))
    assert [load(), load(), load.cache_info().misses] == ["new", "new", 1]


def test_an_object_that_is_always_cut_is_an_error(fake_s3, monkeypatch):
    path = fake_s3(lambda _: (200, {"ETag": '"1"', "Content-Length": 3}, b"o"), "bucket/key")
    monkeypatch.setattr(path.fs, "retries", 2)
    with pytest.raises(OSError, match="request failed"):
        read_text(path)


@pytest.mark.parametrize("status", [400, 403, 500])
@pytest.mark.parametrize("protocol", ["web", "s3"])
def test_an_error_names_the_status_and_not_the_message(serve, fake_s3, protocol, status):
    def answer(_):
        return status, {}, b"<Error><Code>Odd</Code><Message>hunter3</Message></Error>"

    root = UPath(serve(answer)) if protocol == "web" else fake_s3(answer)
    path = root / "key"
    for ask in (lambda: read_text(path), lambda: Watcher(path), Glob(root, "*").paths):
        with pytest.raises(OSError, match=f"HTTP {status}") as caught:
            ask()
        assert "hunter" not in f"{caught.value} {caught.value.__context__}"


def test_a_store_in_a_missing_bucket_is_reported(s3, program, file, caplog):
    store = UPath("s3://no-such-bucket", **s3.options)
    program.call("load = cached_by_file(store=STORE)(lambda p: read_text(p))", file, STORE=store)
    assert "the store raised FileNotFoundError" in caplog.text


PRELOAD = """
import os, sys
from upath import UPath
from filecache import *
BUCKET, URL = UPath({bucket!r}, **{options!r}), UPath({url!r})
BUCKET.exists()  # This gives the UPath a file system that only the parent can use.

@cached_by_file(store=BUCKET / "store")
def load(n):
    print("ran", n, flush=True)
    return read_text(URL) + read_text(Glob(BUCKET, "k*").paths()[0])

load(1)
if os.fork() == 0:
    print(load(1), load(2), flush=True)
    sys.exit()  # Its finalizers must leave the parent's connections alone.
os.wait()
print(load(2))
"""


@pytest.mark.posix("fork")
def test_a_forked_child_checks_reads_and_stores(s3, serve, tmp_path):
    s3.put("key", "b")
    url = serve(lambda _: (200, {}, b"a"))
    script = tmp_path / "preload.py"
    script.write_text(PRELOAD.format(bucket=str(s3.root), options=s3.options, url=url))
    assert python(script).stdout.splitlines() == ["ran 1", "ran 2", "ab ab", "ab"]
