"""A listing loses no file, however the server spells its name."""

from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from support import write

from filecache import Glob, Watcher, cached_by_file, list_dir, read_text

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]
UPath = pytest.importorskip("upath").UPath


def texts(root, pattern="**/*.txt"):
    return [read_text(path) for path in Glob(root, pattern).paths()]


def site(pages, query=""):
    """Each file holds its own path."""

    def answer(request):
        url = urlsplit(request.path)
        if url.query != query:
            return 403, {}, b""
        if (page := pages.get(url.path.rstrip("/"))) is None:
            return 200, {}, unquote(url.path).encode()
        page = page.replace("HOST", request.headers["Host"])
        return 200, {"Content-Type": "text/html; charset=utf-8"}, page.encode()

    return answer


@pytest.mark.parametrize("query", ["", "signature=a/b"])
@pytest.mark.parametrize(
    ("markup", "name"),
    [
        ('<a href="./a.txt">', "a.txt"),
        ('<a href="./10:30.txt">', "10:30.txt"),
        ('<a href="./a::b.txt">', "a::b.txt"),
        ('<a href="R&amp;D.txt">', "R&D.txt"),
        ('<a href="sales&region.txt">', "sales&region.txt"),
        ('<a href="a&#38;&#x26;.txt">', "a&&.txt"),
        ('<base href="/"><base href="/e/"><a href="d/a.txt"><a href="y.txt">', "a.txt"),
        ('<a href="it\'s.txt">', "it's.txt"),
        ('<a href="http.txt">', "http.txt"),
        ('<a href="a%20%23%25.txt">', "a #%.txt"),
        ('<a href="é.txt"><a href="%C3%A9.txt">', "é.txt"),
        ("<A class=x HREF = a.txt#top>", "a.txt"),
        ('<a href="../d/a.txt?download">', "a.txt"),
        ('<a href="//HOST/%64/a.txt">', "a.txt"),
        ("See http://HOST/d/a.txt", "a.txt"),
        ('<a href="./sub/">', "sub/b.txt"),
    ],
)
def test_a_link_is_read_as_a_browser_reads_it(serve, markup, name, query):
    others = ["../", "./", "?C=N", "#x.txt", "/x.txt", "%2e%2e/", "mailto:x.txt", "http://[x.txt"]
    page = "".join(f'<a href="{link}">' for link in others) + '<!-- <a href="x.txt"> -->'
    url = serve(site({"/d": page + markup, "/d/sub": '<a href="b.txt"><a href="..">'}, query))
    root = UPath(f"{url}/d?{query}")
    assert [texts(root), len(list_dir(root))] == [[f"/d/{name}"], 1]


def test_names_that_are_not_utf_8_stay_apart(serve):
    root = UPath(serve(site({"": '<a href="%E8.txt"><a href="%E9.txt"><a href="%e9.txt">'})))
    assert [name.upper() for name in list_dir(root)] == ["%E8.TXT", "%E9.TXT"]


def test_a_listing_that_fsspec_has_cached_is_not_used(web, tmp_path):
    root = UPath(f"http://{web.host}/d/", use_listings_cache=True)
    ours = cached_by_file()(lambda: texts(root))
    own = cached_by_file(Glob(root, "*"))(lambda: len(root.fs.ls(root.path)))
    write(tmp_path / "d/a.txt", "a")
    assert [ours(), own()] == [["a"], 1]
    write(tmp_path / "d/b.txt", "b")
    assert [ours(), own()] == [["a", "b"], 2]


def test_a_key_with_two_colons(s3, program):
    source = """
        @cached_by_file(store=STORE)
        def load(root):
            runs.append(1)
            return [read_text(path) for path in Glob(root, "**").paths()]
    """
    watcher = Watcher(Glob(s3.root, "*"))
    s3.put("a::b", "1"), s3.put("c::d/e", "2")
    assert [path.name for path in watcher.changed()] == ["a::b"]
    assert [program.call(source, s3.root) for _ in range(2)] == [(["1", "2"], 1), (["1", "2"], 0)]


def test_a_path_that_pickle_would_take_for_a_chain_is_not_stored(program, tmp_path):
    source = "load = cached_by_file(store=STORE)(lambda root: Glob(root, '*').paths())"
    root = UPath(f"memory://{tmp_path.name}")
    (root / "a::b").write_text("")
    assert [program.call(source, root)[0][0].name for _ in range(2)] == ["a::b"] * 2


@pytest.fixture
def listings(s3, monkeypatch):
    """The queries that reach the client, which sends none: it would pick hosts of its own."""
    queries = []

    def call_s3(method, **query):
        queries.append(query)
        return {"Contents": [{"Key": key, "ETag": "1"} for key in ("d/a1", "d/b1")]}

    monkeypatch.setattr(s3.root.fs, "call_s3", call_s3)
    return queries


@pytest.mark.parametrize("bucket", ["b--usw2-az1--x-s3", "point--usw2-az1--xa-s3"])
def test_a_directory_bucket_is_given_whole_folders(s3, listings, bucket):
    for root, pattern in ((f"{bucket}/d", "a*"), (bucket, "d/a*")):
        found = Glob(UPath(f"s3://{root}", **s3.options), pattern).paths()
        assert [path.name for path in found] == ["a1"]
    assert [(each["Prefix"], each.get("Delimiter")) for each in listings] == [
        ("d/", "/"),
        ("d/", None),
    ]


@pytest.mark.parametrize(("folder", "pattern"), [("", "d/a*"), ("/d", "a*")])
def test_an_access_point_is_one_bucket(s3, listings, folder, pattern):
    point = "arn:aws:s3:us-east-1:123456789012:accesspoint/point"
    found = Glob(UPath(f"s3://{point}{folder}", **s3.options), pattern).paths()
    assert [path.path for path in found] == [f"{point}/d/a1"]
    assert [(each["Bucket"], each["Prefix"]) for each in listings] == [(point, "d/a")]


def test_a_prefix_ends_before_a_brace(fake_s3):
    prefixes = []

    def answer(request):
        prefixes.extend(parse_qs(urlsplit(request.path).query)["prefix"])
        return 200, {}, b"<ListBucketResult/>"

    Glob(fake_s3(answer), "app.{yaml,yml}").paths()
    assert prefixes == ["app."]
