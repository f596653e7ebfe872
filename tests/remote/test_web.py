import logging
import os

import pytest
from store.programs import entries
from support import audit_of, hidden_edit, loads, write

from filecache import Glob, Watcher, audit, cached_by_file, explain, list_sites, read_text

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]
UPath = pytest.importorskip("upath").UPath


def test_an_etag_of_a_time_and_a_size_is_never_trusted(web, clock, file):
    load = cached_by_file()(lambda: read_text(UPath(f"http://{web.host}/auth.json")))
    before = os.stat(file)
    load(), clock.settle(load)
    web.requests.clear()
    assert [load(), web.requests, loads(load)] == ["old", ["GET"], 1]
    write(file, "new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load() == "new"


def test_a_server_error_is_not_an_absence(web, file):
    @cached_by_file()
    def load(name):
        try:
            return read_text(UPath(f"http://user:hunter2@{web.host}/{name}?signature=hunter3"))
        except FileNotFoundError:
            return None

    assert [load("auth.json"), load("absent"), load("absent"), loads(load)] == [
        "old",
        None,
        None,
        2,
    ]
    web.status = 500
    for name in ("auth.json", "absent"):
        with pytest.raises(OSError, match="500") as caught:
            load(name)
        assert "hunter" not in f"{caught.value} {caught.value.__context__}"


def test_no_password_or_signature_is_shown_or_stored(web, program, caplog):
    caplog.set_level(logging.DEBUG, "filecache")
    url = UPath(f"http://user:hunter2@{web.host}/data?signature=hunter3")
    source = """
        inner = cached_by_file(lambda url: [url])(lambda url: read_text(url))
        @cached_by_file(URL, store=STORE)
        def load(url):
            runs.append(1)
            return inner(url)
    """
    assert [program.call(source, url, URL=url) for _ in range(2)] == [("old", 1), ("old", 0)]
    hidden_edit("data", "new")
    load = program.start(source, URL=url).load
    assert load(url) == "new"
    shown = f"{caplog.text} {list_sites()} {audit()} {explain(load, url)} {Watcher(url)}"
    assert f"http://{web.host}/data" in shown
    assert "hunter" not in shown + str([entry.read_bytes() for entry in entries(program.store)])


def test_two_queries_of_one_address_are_two_files(web, file):
    watcher = Watcher(urls := [UPath(f"http://{web.host}/auth.json?v={n}") for n in (1, 2)])
    hidden_edit(file, "new")
    assert watcher.changed() == urls


@pytest.mark.parametrize("protocol", ["http", "memory"])
def test_a_glob_where_no_version_can_be_trusted(web, tmp_path, protocol):
    root = UPath(f"http://{web.host}/" if protocol == "http" else f"memory://{tmp_path.name}")
    folder = tmp_path if protocol == "http" else root
    files = Glob(root, "**/*.txt")
    load = cached_by_file()(lambda: [read_text(path) for path in files.paths()])
    (folder / "d").mkdir(parents=True)
    (folder / "a.txt").write_text("one")
    for text in ("old", "new"):
        (folder / "d/b.txt").write_text(text)
        assert [load(), load()] == [["one", text]] * 2
    assert loads(load) == 2


def test_a_file_behind_one_of_fsspecs_caches_is_not_cached(web, file):
    load = cached_by_file()(lambda: read_text(UPath(f"simplecache::http://{web.host}/auth.json")))
    assert [load(), load(), loads(load)] == ["old", "old", 2]
    assert "would hide an edit" in audit_of(load)[0].cause


def test_a_cloud_path_is_not_fetched(caplog, monkeypatch):
    local = pytest.importorskip("cloudpathlib.local")
    path = local.LocalS3Path("s3://bucket/key")
    monkeypatch.setattr(type(path), "__fspath__", lambda _: pytest.fail("it was fetched"))
    load = cached_by_file(path, Glob(path, "*"), lambda: path, store=path)(lambda: None)
    assert [load(), load(), loads(load)] == [None, None, 2]
    assert "a CloudPath is not fetched or watched; pass a upath.UPath" in caplog.text
