import dataclasses
import functools
import gc
import inspect
import json
import logging
import os

import pytest
from support import hidden_edit, loads, python, reader, site_of, write

import filecache
from filecache import Glob, audit, cached_by_file, clear_all, list_sites

pytestmark = pytest.mark.usefixtures("no_old_sites")


@pytest.mark.by_stat
def test_describes_a_site_without_running_it(file, io_calls):
    line = inspect.currentframe().f_lineno + 2

    @cached_by_file(
        file, Glob("skills", "*.md"), lambda name: 1 / 0, keep_last_on=KeyError, tags="secret"
    )
    def load(name):
        """First line.

        More.
        """

    io_calls.clear()
    site = site_of(load)
    assert not io_calls
    assert json.loads(site.to_json()) == {
        "name": f"{__name__}.{load.__qualname__}",
        "file": __file__,
        "line": line,
        "doc": "First line.",
        "tags": ["secret"],
        "sources": [str(file), f"skills{os.sep}*.md", "lambda(name)"],
        "policy": {
            "always_digest": False,
            "maxsize": 128,
            "key": False,
            "copy": False,
            "keep_last_on": ["KeyError"],
            "on_change": False,
            "kernel_events": False,
            "store": False,
            "follow": True,
            "recheck_after": 0,
            "ttl": None,
        },
        "paths": [],
        "hits": 0,
        "loads": 0,
        "digest_catches": 0,
        "last_error": None,
        "serving_last_good": False,
        "value_functions": [],
        "entries": 0,
        "errors": 0,
        "load_seconds": 0,
        "last_cause": None,
        "last_good_since": None,
        "calls": [],
        "loaded_at": None,
        "pid": os.getpid(),
    }
    assert site in {site_of(load)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        site.hits = 1


@pytest.mark.by_stat
def test_states_of_a_path(clock, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    load = cached_by_file(file.name)(lambda: None)

    def state():
        load()
        (cached,) = site_of(load).paths
        assert cached.path == str(file)
        return cached.state

    assert state() == "racy"
    clock.settle(load)
    assert state() == "settled"
    file.unlink()
    assert state() == "missing"
    file.symlink_to(file)
    assert state() == "unreadable"


def test_counts_the_edits_that_only_the_digest_caught(file):
    load = reader(file)
    load()
    hidden_edit(file, "new")
    load(), load()
    write(file, "longer")
    load()
    site = site_of(load)
    assert (site.hits, site.loads, site.digest_catches) == (1, 3, 1)


def test_order_is_by_name_and_discarded_sites_go():
    @cached_by_file()
    def b(): ...

    @cached_by_file()
    def a(): ...

    def mine():
        return [site.name[-1] for site in list_sites() if "order_is_by_name" in site.name]

    assert mine() == ["a", "b"]
    del a
    gc.collect()
    assert mine() == ["b"]


def test_clear_all(file):
    first, second = reader(file), reader(file)
    first(), second()
    clear_all()
    assert first.cache_info().currsize == second.cache_info().currsize == 0


@pytest.mark.by_stat
def test_log_gives_the_cause_of_each_load(clock, file, caplog):
    caplog.set_level(logging.DEBUG, "filecache")
    load = reader(file)
    load()
    hidden_edit(file, "new")
    clock.settle(load)
    os.utime(file)
    load(), load()
    assert [message.removeprefix(f"{site_of(load).name}: ") for message in caplog.messages] == [
        "first load; returned",
        f"{file} was edited, which only its content showed; returned",
        "a file that the loader opens itself has settled; returned",
        f"{file} was touched; returned",
    ]


def test_nothing_secret_is_logged_or_listed(file, caplog):
    caplog.set_level(logging.DEBUG, "filecache")
    parse = functools.partial(lambda salt, password: int(file.read_text()), "hunter1")
    load = cached_by_file(file, keep_last_on=ValueError, tags="secret")(parse)
    secrets = ["hunter", "9876501234"]
    for content in ("9876501234", "hunter3"):
        write(file, content)
        secrets.append(filecache.file_cache_version(file).digest[:12])
        load("hunter2")
    shown = f"{caplog.text} {list_sites()} {audit()} {load!r}"
    assert loads(load) == 2
    assert "ValueError" in shown
    assert [secret for secret in secrets if secret in shown] == []


def test_public_surface():
    public = {name for name in dir(filecache) if name[0].isalpha()} - {"testing"}
    assert public == set(filecache.__all__)
    assert all(getattr(filecache, name) for name in public)


def test_import_loads_neither_pytest_nor_the_command_line():
    modules = python("-c", "import sys, filecache; print(*sys.modules)").stdout.split()
    assert "filecache" in modules
    assert not {"pytest", "argparse", "filecache._cli", "filecache.testing"} & set(modules)


def test_last_error_stays_until_its_own_key_loads(file):
    @cached_by_file(lambda path: path)
    def load(path):
        return int(file.read_text()) if path == file else None

    with pytest.raises(ValueError, match="invalid literal"):
        load(file)
    load(None), load(os.devnull)
    assert site_of(load).last_error == "ValueError"
    hidden_edit(file, "123")
    load(file)
    assert site_of(load).last_error is None
