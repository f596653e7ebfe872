"""HTTP, on the session of fsspec's file system and so with the user's options."""

import hashlib
import re
from base64 import b64encode, urlsafe_b64encode
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urljoin, urlsplit

from fsspec.asyn import sync

from .._base.interrupts import try_foreign

PATIENCE = 30  # Seconds without progress.

# As in "sales&region.txt", where Python's parser would find the "&reg" that a browser does not.
_BARE_AMPERSAND = re.compile(r"&(?!#|\w+;)")

# An ETag that is a digest of some content, and the URL that sent both, after any redirects.
Voucher = tuple[str, object]


def download(fs: Any, url: str, known: Voucher | None) -> tuple[bytes | None, Voucher | None]:
    """Return the content, or None if it is still what *known* vouches for."""
    response, content = sync(fs.loop, _get, fs, url, {"If-None-Match": known[0]} if known else {})
    tag = response.headers.get("ETag", "")
    if known and response.status == 304:
        is_same = (tag or known[0], response.url) == known
        return (None, known) if is_same else download(fs, url, None)
    is_plain = "Content-Encoding" not in response.headers
    return content, (tag, response.url) if is_plain and _is_digest(tag, content) else None


def names(fs: Any, url: str) -> list[str]:
    """Return what a folder's page links to in that folder. A subfolder's name ends in /."""
    response, content = sync(fs.loop, _get, fs, url, {})
    page = _Page(fs.simple_links)
    if "html" in response.headers.get("Content-Type", "html").lower():
        page.feed(_BARE_AMPERSAND.sub("&amp;", content.decode(response.get_encoding(), "replace")))
        page.close()
    folders = [f"{re.split('[?#]', each)[0].rstrip('/')}/" for each in (str(response.url), url)]
    found = (try_foreign(_name_in, folders, page.base, link) for link in page.links)
    return list({unquote_to_bytes(name): name for name in found if name}.values())


async def _get(fs: Any, url: str, conditions: dict[str, str]) -> tuple[Any, bytes]:
    import aiohttp  # Other file systems do without it.

    session, default = await fs.set_session(), aiohttp.client.DEFAULT_TIMEOUT
    headers = dict(fs.kwargs.get("headers") or ()) | {"Cache-Control": "no-cache"} | conditions
    options = fs.kwargs | {"headers": headers, "raise_for_status": False}
    if getattr(session, "timeout", None) is default:
        options.setdefault("timeout", aiohttp.ClientTimeout(connect=PATIENCE, sock_read=PATIENCE))
    async with session.get(fs.encode_url(url), **options) as response:
        if response.status >= 300 and not (conditions and response.status == 304):
            raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
        return response, await response.read()


def _is_digest(tag: str, content: bytes) -> bool:
    """Any other tag may be made of a time and a size, however much it looks like a hash."""
    kinds = ("md5", "sha1", "sha256") if len(tag) >= 22 and not tag.startswith("W/") else ()
    digests = (hashlib.new(kind, content, usedforsecurity=False).digest() for kind in kinds)
    return any(
        digest.hex() in tag.lower() or encode(digest).decode().rstrip("=") in tag
        for digest in digests
        for encode in (b64encode, urlsafe_b64encode)
    )


def _name_in(folders: list[str], base: str, link: str) -> str | None:
    """*folders* has the addresses of one folder, and first the one that its page came from.

    A malformed link raises.
    """
    target = urljoin(urljoin(folders[0], base), link.strip())
    path = urlsplit(target).path
    name = path.rstrip("/").rpartition("/")[2]
    is_inside = _place(target)[:-1] in map(_place, folders) and unquote(name) not in (".", "..")
    return name + "/" * path.endswith("/") if is_inside else None


def _place(url: str) -> tuple[object, ...]:
    """It is equal for all spellings. Behind a proxy, a page may have the wrong scheme."""
    parts = urlsplit(url)
    port = None if parts.port in (80, 443) else parts.port
    return parts.hostname, port, *map(unquote, parts.path.rstrip("/").split("/"))


class _Page(HTMLParser):
    def __init__(self, takes_bare_urls: bool) -> None:
        super().__init__()
        self.links: list[str] = []
        self.base = ""
        self._takes_bare_urls = takes_bare_urls

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.links += [link for name, link in attrs if (tag, name) == ("a", "href") and link]
        if tag == "base" and not self.base:
            self.base = dict(attrs).get("href") or ""

    def handle_data(self, data: str) -> None:
        self.links += re.findall(r"""https?://[^\s"'<>]+""", data) if self._takes_bare_urls else ()
