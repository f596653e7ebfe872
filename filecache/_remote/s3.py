"""S3, on the client of s3fs. Its ETags change whenever the content does, so they are trusted."""

import time
from collections.abc import Iterator
from typing import Any

from fsspec.asyn import sync

from .._base.interrupts import raise_if_interruption

_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # How their names end, and their access points'.


def patience(fs: Any, upload_size: int = 0) -> float:
    """Seconds for a request and all its retries, or 0 for no limit.

    botocore and s3fs would each try five times, and so wait 25 times for a hung server.
    """
    fs.connect()  # Finding credentials may be slow, and is no fault of this server's.
    seconds = fs.config_kwargs.get("read_timeout", fs.read_timeout) or 0
    return seconds * (1 + upload_size // 2**18)  # An upload shows no progress.


def ask(fs: Any, method: str, path: str) -> Any:
    bucket, key, version = fs.split_path(path)
    return _call(fs, method, Bucket=bucket, Key=key, **{"VersionId": version} if version else {})


def download(fs: Any, path: str, attempt: int = 1) -> tuple[bytes, str]:
    """Return the content and its ETag. A cut body is fetched anew, as it may have changed."""
    answer = ask(fs, "get_object", path)
    try:
        return sync(fs.loop, answer["Body"].read), answer["ETag"]
    except Exception as error:
        raise_if_interruption(error)
        if isinstance(error, TimeoutError) or attempt >= fs.retries:
            raise
    finally:
        fs.loop.call_soon_threadsafe(answer["Body"].close)
    time.sleep(0.1 * attempt)
    return download(fs, path, attempt + 1)


def entries(fs: Any, folder: str, start: str, is_deep: bool) -> Iterator[tuple[str, str | None]]:
    """Yield the name and ETag of at least those that begin with *start*."""
    bucket, key, _ = fs.split_path(folder.rstrip("/"))  # An access point has a slash in its name.
    if bucket.endswith(_DIRECTORY_BUCKETS):  # They refuse a prefix that does not end in a slash.
        start = start[: start.rfind("/") + 1]
    prefix = key and f"{key}/"
    query = {"Bucket": bucket, "Prefix": prefix + start} | ({} if is_deep else {"Delimiter": "/"})
    while True:
        page = _call(fs, "list_objects_v2", **query)
        files, folders = page.get("Contents", []), page.get("CommonPrefixes", [])
        yield from ((each["Key"].removeprefix(prefix), each["ETag"]) for each in files)
        yield from ((each["Prefix"].removeprefix(prefix), None) for each in folders)
        if not page.get("IsTruncated"):
            break
        query["ContinuationToken"] = page["NextContinuationToken"]
    if key and not (files or folders or "ContinuationToken" in query):  # No folder is empty.
        raise FileNotFoundError


def _call(fs: Any, method: str, **query: object) -> Any:
    return fs.call_s3(method, timeout=patience(fs), **query, **fs.req_kw)
