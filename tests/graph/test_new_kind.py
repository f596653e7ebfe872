"""A new kind of dependency, written as docs/contributing.md says: an object with an ETag."""

import asyncio
import contextlib
import dataclasses
import gc
import threading

import pytest
from internals import Dependency, External, record, records
from store.programs import causes, entries
from support import loads, site_of

from filecache import Stamp, Watcher, cached_by_file


class Server:
    """Each object has a text, and a tag that every write changes. An absent one has no tag."""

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
        return self.objects.get(name, (None, ""))


SERVER = Server()


class Tag(Dependency):
    kind, is_slow = "object", True

    def current_version(self):
        return SERVER.get(self.name)[0]  # A failed request raises, and so is never an absence.


@records
def read_object(name):
    tag, text = SERVER.get(name)
    record(Tag(name, tag), absence=KeyError(name) if tag is None else None)
    return text


@dataclasses.dataclass(frozen=True)
class Object(External):
    name: str

    def declare(self, recording, since):
        recording.add(Tag(self.name, SERVER.get(self.name)[0], is_exact=False))

    def __str__(self):
        return self.name


@pytest.fixture(autouse=True)
def _an_object():
    SERVER.put("key", "111")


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
    assert (seen, changes, loads(load)) == ([111] * 6 + [222] * 2, [(111, 111), (111, 222)], 4)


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


def test_a_failed_request_is_not_taken_for_an_absence(monkeypatch):
    @cached_by_file()
    def load():
        with contextlib.suppress(KeyError):
            return read_object("never")

    assert load() is None
    monkeypatch.setattr(SERVER, "is_down", True)
    with pytest.raises(RuntimeError, match="down"):
        load()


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


def test_it_stays_out_of_the_store_until_it_has_a_name_there(program, monkeypatch):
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
    assert "Tag" in causes("not-stored")[0]

    monkeypatch.setattr(Tag, "saved_as", "tag")
    assert [program.call(source), program.call(source)] == [("111", 1), ("111", 0)]
    SERVER.put("key", "222")
    assert program.call(source) == ("222", 1)
