"""A new kind of dependency, written as docs/contributing.md says: an object with an ETag."""

import asyncio
import contextlib
import dataclasses
import gc
import threading

import pytest
from internals import (
    SLOW,
    Codec,
    Description,
    Edge,
    External,
    Reason,
    active_recording,
    clock,
    codecs,
    records,
    try_foreign,
)
from store.programs import causes, entries
from support import loads, site_of

from filecache import Stamp, Watcher, cached_by_file


class Server:
    """Each object has a text, and a tag that every write changes. An absent one's tag is 0."""

    is_down = False

    def __init__(self):
        self.objects, self.writes, self.askers = {}, 0, set()

    def put(self, name, text):
        self.writes += 1
        self.objects[name] = (self.writes, text)

    def get(self, name):
        self.askers.add(threading.current_thread())
        if self.is_down:
            raise RuntimeError("the server is down")
        return self.objects.get(name, (0, ""))


SERVER = Server()


class TagEdge(Edge):
    selects = False
    is_exact = None  # Each edge sets its own.

    def __init__(self, name, tag, digest, is_exact):
        self.name, self.tag, self.digest, self.is_exact = name, tag, digest, is_exact
        self.last_look = (-1, None)

    def identity(self):
        return TagEdge, self.name, self.tag

    def change(self, since):
        if self.last_look[0] <= since:  # A look that began after the call did will do.
            self.last_look = clock.moment(), try_foreign(lambda: SERVER.get(self.name)[0])
        return None if self.last_look[1] == self.tag else Reason("changed", self.name)

    def marks(self):
        return None

    def weight(self, since):
        return SLOW if self.last_look[0] <= since else 0

    def content(self):
        return self.digest

    def learn_content(self): ...

    def differences(self, earlier):
        return [] if earlier and earlier.tag == self.tag else [self.name]

    def describe(self):
        return Description("object", self.name, "settled")


@dataclasses.dataclass(frozen=True)
class Object(External):
    name: str

    def declare(self, recording, since):
        tag, text = SERVER.get(self.name)
        recording.add(TagEdge(self.name, tag, text.encode().hex(), is_exact=False))

    def __str__(self):
        return self.name


@records
def read_object(name):
    tag, text = SERVER.get(name)
    if recording := active_recording():
        recording.add(TagEdge(name, tag, text.encode().hex(), is_exact=True))
    if tag:
        return text
    error = KeyError(name)
    if recording:
        recording.recorded_error = error  # The edge says when it would be otherwise.
    raise error


@pytest.fixture(autouse=True)
def _an_object():
    SERVER.put("key", "111")


def test_a_kind_that_forgets_a_part_cannot_be_made():
    for name in Edge.__abstractmethods__:
        parts = {each: getattr(TagEdge, each) for each in Edge.__abstractmethods__ - {name}}
        with pytest.raises(TypeError, match=name):
            type("Partial", (Edge,), parts)()


@pytest.mark.parametrize("kernel_events", [False, True])
@pytest.mark.parametrize("sources", [[], [Object("key")], [lambda: Object("key")]])
def test_nesting(sources, kernel_events):
    inner = cached_by_file(*sources)(
        lambda: SERVER.get("key")[1] if sources else read_object("key")
    )
    outer = cached_by_file(kernel_events=kernel_events)(lambda: inner())
    assert [outer(), outer(), loads(outer)] == ["111", "111", 1]
    SERVER.put("key", "222")
    assert outer() == "222"


def test_on_change_and_keep_last_on():
    changes = []

    @cached_by_file(keep_last_on=ValueError, on_change=lambda *both: changes.append(both))
    def load():
        return int(read_object("key"))

    seen = []
    for text in ("111", "111", "bad", "222"):
        SERVER.put("key", text)
        seen += [load(), load()]
    assert (seen, changes, loads(load)) == ([111] * 6 + [222] * 2, [(111, 222)], 4)


@pytest.mark.parametrize("sources", [[], [Object("key")]])
def test_an_outage_is_not_cached(monkeypatch, sources):
    load = cached_by_file(*sources, keep_last_on=RuntimeError)(lambda: read_object("key"))
    load()
    with monkeypatch.context() as patch:
        patch.setattr(SERVER, "is_down", True)
        assert load() == "111"
    SERVER.put("key", "222")
    assert load() == "222"


def test_an_absence_is_cached():
    @cached_by_file()
    def load():
        with contextlib.suppress(KeyError):
            return read_object("later")

    assert [load(), load(), loads(load)] == [None, None, 1]
    SERVER.put("later", "here")
    assert load() == "here"


def test_a_write_during_the_load_is_not_cached():
    load = cached_by_file(Object("key"))(lambda: loads(load) == 1 and SERVER.put("key", "222"))
    load(), load(), load()
    assert loads(load) == 2


def test_watcher(file):
    watcher = Watcher(Object("key"), file)
    assert watcher.changed() == []
    SERVER.put("key", "222"), file.unlink()
    assert [set(watcher.changed()), watcher.changed()] == [{"key", file}, []]


def test_async_asks_off_the_loop():
    @cached_by_file(Object("key"))
    async def load():
        return SERVER.objects["key"][1]

    SERVER.askers.clear()
    assert [asyncio.run(load()), asyncio.run(load()), loads(load)] == ["111", "111", 1]
    for text in ("222", "333"):  # The second finds an entry that was never hit.
        SERVER.put("key", text)
        assert asyncio.run(load()) == text
    assert threading.current_thread() not in SERVER.askers


def test_the_listing():
    @cached_by_file(Object("key"))
    def load(): ...

    load(), gc.collect()
    assert site_of(load).sources == ("key",)
    assert [(each.path, each.state) for each in site_of(load).paths] == [("key", "settled")]


def test_a_stamp_refuses_it():
    with pytest.raises(TypeError, match="local disk"):
        Stamp.take(Object("key"))


def test_it_stays_out_of_the_store_until_it_has_a_codec(program, monkeypatch):
    source = """
        import sys
        @cached_by_file(store=STORE)
        def load():
            runs.append(1)
            return sys.read_object("key")
    """
    monkeypatch.setattr("sys.read_object", read_object, raising=False)  # Like a library's.
    assert program.call(source) == ("111", 1)
    assert not entries(program.store)
    assert "TagEdge" in causes("not-stored")[0]

    write, read = lambda e: [e.name, e.tag, e.digest], lambda saved: TagEdge(*saved, is_exact=True)
    monkeypatch.setitem(codecs, TagEdge, Codec("tag", write, read))
    assert [program.call(source), program.call(source)] == [("111", 1), ("111", 0)]
    SERVER.put("key", "222")
    assert program.call(source) == ("222", 1)
