"""A URL as text is never fetched."""

import contextlib
import os
from pathlib import Path

import pytest
from support import audit_of, loads, site_of

from filecache import Glob, Stamp, Watcher, cached_by_file, depends_on, list_dir, read_text

URL = "s3://user:hunter2@bucket/rows.csv?signature=hunter3"


def swallow(function):
    with contextlib.suppress(OSError):
        function(URL)


@pytest.mark.parametrize(
    ("sources", "body"),
    [
        ([URL], int),
        ([Path(URL)], int),
        ([lambda: URL], int),
        ([Glob(URL, "*")], int),
        ([], lambda: Glob(URL, "*").paths()),
        ([], lambda: depends_on(URL)),
        ([], lambda: swallow(read_text)),
        ([], lambda: swallow(list_dir)),
    ],
)
def test_it_is_not_cached_and_one_warning_says_why(sources, body, caplog, no_old_sites):
    load = cached_by_file(*sources)(lambda: body())
    for _ in range(20):
        load()
    (warning,) = caplog.messages
    assert (loads(load), "pass a upath.UPath" in warning) == (20, True)
    assert "hunter" not in f"{warning} {site_of(load)} {audit_of(load)} {Glob(URL, '*')}"


def test_as_a_store_it_makes_no_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    load = cached_by_file("absent", store="s3://bucket/cache")(lambda: 1)
    assert [load(), load(), loads(load), os.listdir()] == [1, 1, 1, []]
    assert ["pass a upath.UPath" in message for message in caplog.messages] == [True]


def test_a_watcher_warns_and_a_stamp_still_takes_it_for_a_missing_file(caplog):
    assert [Watcher(URL).changed(), Stamp.take(URL).changed()] == [[], []]
    assert len(caplog.messages) == 1
