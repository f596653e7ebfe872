"""When a web server's word is taken for a file's content."""

import gzip
from base64 import b64encode
from hashlib import md5, sha1, sha256

import pytest
from support import loads

from filecache import cached_by_file, read_text

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]
UPath = pytest.importorskip("upath").UPath


def tag_of(content):
    return f'"{md5(content).hexdigest()}"'


def tagged(request, tag, content, **headers):
    is_known = request.headers.get("If-None-Match") == tag
    return (304, {"ETag": tag}, b"") if is_known else (200, {"ETag": tag, **headers}, content)


def reader(url, **options):
    path = UPath(url, **options)
    load = cached_by_file()(lambda: read_text(path))
    assert load() == "old"
    return load


@pytest.mark.parametrize(
    "tag", ['"5f3a-3"', tag_of(b"1700000000.0-3"), f"W/{tag_of(b'old')}", '"1700000000.0-3-77"']
)
def test_a_tag_that_is_no_strong_digest_of_the_content_proves_nothing(serve, clock, tag):
    content = b"old"
    load = reader(serve(lambda request: tagged(request, tag, content)))
    clock.settle(load)
    content = b"new"
    assert load() == "new"


@pytest.mark.parametrize("always_digest", [False, True])
@pytest.mark.parametrize(
    "make_tag",
    [
        tag_of,
        lambda content: f'"{sha1(content).hexdigest().upper()}"',
        lambda content: f'"sha256-{b64encode(sha256(content).digest()).decode()}"',
    ],
)
def test_a_digest_spares_the_download(serve, make_tag, always_digest):
    content, answers = b"old", []

    def answer(request):
        answers.append(tagged(request, make_tag(content), content))
        return answers[-1]

    path = UPath(serve(answer))
    load = cached_by_file(always_digest=always_digest)(lambda: read_text(path))
    assert [load(), load(), load(), loads(load)] == ["old", "old", "old", 1]
    assert [each[0] for each in answers] == [200] + [200 if always_digest else 304] * 2
    content = b"new"
    assert load() == "new"


def test_the_tag_of_the_plain_copy_does_not_vouch_for_a_compressed_one(serve, clock):
    packed = b"old"

    def answer(request):
        if "gzip" not in request.headers.get("Accept-Encoding", ""):
            return tagged(request, tag_of(b"old"), b"old")
        encoding = {"Content-Encoding": "gzip"}
        return tagged(request, tag_of(b"old"), gzip.compress(packed), **encoding)

    clock.settle(load := reader(serve(answer)))
    packed = b"new"
    assert load() == "new"


def test_a_tag_does_not_vouch_for_another_target_of_a_redirect(serve, clock):
    target = "/old"

    def answer(request):
        if request.path == "/latest":
            return 302, {"Location": target}, b""
        return tagged(request, tag_of(b"old"), request.path[1:].encode())

    clock.settle(load := reader(f"{serve(answer)}/latest"))
    target = "/new"
    assert load() == "new"


def test_an_edit_just_before_a_download_and_then_a_rollback(serve, clock):
    is_editing = False

    def answer(request):
        content = b"new" if is_editing and request.command == "GET" else b"old"
        return tagged(request, tag_of(content), content)

    load = reader(serve(answer))
    load(), clock.advance(3)
    is_editing = True
    assert load() == "new"
    is_editing = False
    assert load() == "old"


def test_a_proxy_is_told_to_ask_the_origin_and_gets_the_users_headers(serve):
    origin = copy = b"old"

    def answer(request):
        nonlocal copy
        copy = origin if request.headers.get("Cache-Control") == "no-cache" else copy
        return (200, {}, copy) if request.headers.get("X-Key") == "key" else (401, {}, b"")

    load = reader(serve(answer), headers={"X-Key": "key"})
    origin = b"new"
    assert load() == "new"
