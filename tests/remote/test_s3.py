import asyncio
import logging
import pickle
import threading
from collections import Counter

import pytest
from support import loads, python, site_of

from filecache import (
    Glob,
    Stamp,
    Watcher,
    audit,
    cached_by_file,
    explain,
    frozen,
    list_dir,
    list_sites,
    open_file,
    read_text,
)

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]  # The servers' own.


def requests_of(s3, call):
    s3.requests.clear()
    return call(), Counter(s3.requests)


@pytest.mark.parametrize("way", ["read", "declared", "picked"])
def test_a_hit_is_one_request_and_an_edit_shows(s3, way):
    path = s3.root / "key"
    load = {
        "read": cached_by_file()(lambda path: open_file(path).read()),
        "declared": cached_by_file(path)(lambda path: path.read_text()),
        "picked": cached_by_file(lambda path: path)(lambda path: path.read_text()),
    }[way]
    for text in ("old", "new", "much longer"):
        s3.put("key", text)
        assert load(path) == text
        assert requests_of(s3, lambda: load(path)) == (text, {"HEAD": 1})
        list(s3.root.iterdir())  # From now on, fsspec answers from this listing.
    s3.delete("key")
    with pytest.raises(FileNotFoundError):
        load(path)


def test_a_glob_is_one_listing_and_one_edit_is_one_download(s3, no_old_sites):
    days = Glob(s3.root / "sales", "day=*/*.csv", exclude="day=x")
    one = cached_by_file()(lambda path: int(read_text(path)))

    @cached_by_file(days)
    def total():
        return sum(map(one, days.paths()))

    for key in [*(f"day={n}/0.csv" for n in (*range(40), "x")), "day=1/a/0.csv", "day=1/"]:
        s3.put(f"sales/{key}", "1")
    assert total() == 40
    assert requests_of(s3, total) == (40, {"LIST": 1})
    s3.put("sales/day=7/0.csv", "2")
    value, requests = requests_of(s3, total)
    assert (value, requests["GET"], loads(one)) == (41, 1, 41)
    assert site_of(total).last_cause == f"{s3.root / 'sales/day=7/0.csv'} was edited"
    s3.delete("sales/day=8/0.csv")
    assert (total(), loads(one)) == (40, 41)


def test_a_listing_of_several_pages(s3):
    for number in range(1005):
        s3.put(f"{number:04}", "")
    load = cached_by_file()(lambda: len(Glob(s3.root, "*").paths()))
    assert load() == 1005
    s3.put("last", "")
    assert load() == 1006


def test_an_inner_call_sees_what_its_outer_loader_has_just_written(s3):
    inner = cached_by_file()(lambda: read_text(s3.root / "key"))
    outer = cached_by_file(Glob(s3.root, "*"))(lambda: (inner(), s3.put("key", "new"), inner()))
    s3.put("key", "old")
    assert outer()[::2] == ("old", "new")


def test_list_dir_and_watcher(s3):
    names = cached_by_file()(lambda: list_dir(s3.root / "d"))
    watcher = Watcher(Glob(s3.root, "d/**"), s3.root / "key")
    with pytest.raises(FileNotFoundError):
        names()
    s3.put("d/a", "1"), s3.put("d/sub/b", "1")
    assert names() == ["a", "sub"]
    assert watcher.changed() == [s3.root / "d/a", s3.root / "d/sub/b"]
    s3.put("d/a", "2"), s3.put("key", "1")
    assert [names(), loads(names)] == [["a", "sub"], 2]
    assert [watcher.changed(), watcher.changed()] == [[s3.root / "d/a", s3.root / "key"], []]


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_failed_request_is_a_failed_load(s3, caplog, is_declared):
    caplog.set_level(logging.DEBUG, "filecache")
    path = s3.root / "key"
    strict, lenient = (
        cached_by_file(*[path] * is_declared, keep_last_on=errors)(lambda: read_text(path))
        for errors in ((), OSError)
    )
    s3.put("key", "old"), strict(), lenient(), s3.put("key", "new")
    s3.is_down = True
    with pytest.raises(PermissionError):
        strict()
    assert [lenient(), explain(lenient).error] == ["old", "PermissionError"]
    shown = f"{caplog.text} {list_sites()} {audit()} {explain(lenient).to_json()}"
    assert "hunter2" not in shown + repr(Glob(s3.root, "*"))
    s3.is_down = False
    assert [strict(), lenient()] == ["new", "new"]


def test_an_async_loader_asks_off_the_loop(s3, monkeypatch):
    path, askers = s3.root / "key", set()
    real = path.fs.call_s3

    def noting(*args, **kwargs):
        askers.add(threading.current_thread())
        return real(*args, **kwargs)

    monkeypatch.setattr(path.fs, "call_s3", noting)

    @cached_by_file(path, Glob(s3.root, "*"))
    async def load():
        return await asyncio.to_thread(read_text, path)

    for text in ("old", "old", "new", "new"):
        s3.put("key", text)
        assert asyncio.run(load()) == text
    assert askers
    assert threading.current_thread() not in askers


def test_stamps_and_freezing_are_refused_and_a_glob_pickles(s3):
    for refuse in (Stamp.take, lambda path: frozen(path).__enter__()):
        with pytest.raises(TypeError, match="not a remote UPath"):
            refuse(s3.root / "key")
    s3.put("key", "")
    assert pickle.loads(pickle.dumps(Glob(s3.root, "*"))).paths() == [s3.root / "key"]


def test_dask_workers_share_a_bucket(s3):
    pytest.importorskip("distributed")
    keys = {"FSSPEC_S3_KEY": "dummy-key", "FSSPEC_S3_SECRET": "hunter2"}
    done = python("examples/dask_workers.py", s3.root, FSSPEC_S3_ENDPOINT_URL=s3.endpoint, **keys)
    assert done.stdout.splitlines() == [
        "20 teas cost 60; parses so far: 1",
        "20 teas cost 80; parses so far: 2",
    ]


def test_a_source_that_is_no_object_is_reported(s3, caplog):
    s3.put("days/1.csv", "1")
    with pytest.raises(ValueError, match="is a directory"):
        cached_by_file(s3.root / "days")(lambda: 1)()
    with pytest.raises(ValueError, match="is a directory"):
        Watcher(s3.root / "days")
    cached_by_file(s3.root / "days/*.csv")(lambda: 1)()
    assert "has a wildcard" in caplog.text


def test_a_value_that_holds_a_file_system_is_not_stored(s3, file, tmp_path):
    root = s3.root
    cached_by_file(file, store=tmp_path / "store")(lambda root: [root.fs])(root)
    assert not any(path.is_file() for path in tmp_path.glob("store/*/*"))
