"""Programs written against a release keep working. Add to this file; never change what is here."""

import inspect
import json
import os
import pickle
import shutil
from hashlib import blake2b
from pathlib import Path

import pytest
from support import ROOT, hidden_edit, python, site_of, write

import filecache
from filecache import FileVersion, Glob, Signature, Stamp, audit, cached_by_file, testing

SIGNATURES = {
    filecache.cached_by_file: lambda *sources, always_digest=False, key=None, maxsize=128, copy=False, keep_last_on=(), on_change=None, tags=(): 0,  # noqa: E501
    filecache.file_cache_version: lambda path, st=None, *, always_digest=False: 0,
    filecache.file_signature: lambda st: 0,
    filecache.read_bytes: lambda path: 0,
    filecache.read_text: lambda path, encoding="utf-8-sig": 0,
    filecache.depends_on: lambda *sources: 0,
    filecache.frozen: lambda *paths: 0,
    filecache.freeze: lambda *paths: 0,
    filecache.audit: lambda: 0,
    filecache.list_sites: lambda: 0,
    filecache.clear_all: lambda: 0,
    filecache.Finding: lambda severity, code, site, path, cause, remedy: 0,
    filecache.SiteInfo: lambda name, file, line, doc, tags, sources, policy, paths, hits, loads, digest_catches, last_error, serving_last_good: 0,  # noqa: E501
    FileVersion: lambda signature, digest: 0,
    Signature: lambda mtime_ns, size, ino, ctime_ns: 0,
    Glob: lambda root, pattern, *, exclude=(): 0,
    Glob.paths: lambda self: 0,
    Stamp.take: lambda *sources: 0,
    Stamp.from_json: lambda text: 0,
    Stamp.to_json: lambda self: 0,
    Stamp.changed: lambda self: 0,
    testing.coarse_clock: lambda tick=1.0, *, offset=0.0: 0,
}  # fmt: skip
SIGNATURES_OF_0_2 = {
    filecache.cached_by_file: lambda *sources, always_digest=False, key=None, maxsize=128, copy=False, keep_last_on=(), on_change=None, tags=(), kernel_events=False, store=None: 0,  # noqa: E501
    filecache.open_file: lambda path, mode="r", *, encoding="utf-8-sig", errors=None, newline=None: 0,  # noqa: E501
    filecache.list_dir: lambda path: 0,
    filecache.depends_on_value: lambda function, /, *args: 0,
    filecache.Watcher: lambda *sources, always_digest=False, kernel_events=False: 0,
    filecache.Watcher.changed: lambda self: 0,
    filecache.SiteInfo: lambda name, file, line, doc, tags, sources, policy, paths, hits, loads, digest_catches, last_error, serving_last_good, value_functions=(): 0,  # noqa: E501
}  # fmt: skip
SIGNATURES_OF_0_3 = {
    filecache.explain: lambda loader, /, *args, **kwargs: 0,
    filecache.Explanation: lambda site, state, cause=None, next_cause=None, loaded_at=None, load_seconds=None, error=None, last_good_since=None, parts=(): 0,  # noqa: E501
    filecache.Watcher.is_current: lambda self: 0,
    filecache.SiteInfo: lambda name, file, line, doc, tags, sources, policy, paths, hits, loads, digest_catches, last_error, serving_last_good, value_functions=(), entries=0, errors=0, load_seconds=0.0, last_cause=None, last_good_since=None, calls=(): 0,  # noqa: E501
}  # fmt: skip
SITE_FIELDS = set(inspect.signature(SIGNATURES[filecache.SiteInfo]).parameters)
FINDING_FIELDS = set(inspect.signature(SIGNATURES[filecache.Finding]).parameters)
POLICY_FIELDS = {"always_digest", "maxsize", "key", "copy", "keep_last_on", "on_change"}
PROBE_FIELDS = {"directory", "resolution_ns", "clock_offset_ns", "rewrites"} | {
    "missed_by_stat",
    "missed_by_decorator",
}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize(
    ("function", "signature"),
    [*SIGNATURES.items(), *SIGNATURES_OF_0_2.items(), *SIGNATURES_OF_0_3.items()],
    ids=lambda function: function.__name__,
)
def test_arguments_are_kept_and_new_ones_are_optional(function, signature, pytestconfig):
    released, now = parameters(signature), parameters(function)
    if pytestconfig.option.kernel_events:  # That run changes the default.
        now = [(name, kind, False if name == "kernel_events" else d) for name, kind, d in now]
    assert now[: len(released)] == released
    assert inspect.Parameter.empty not in [default for *_, default in now[len(released) :]]


def test_star_import():
    names = {function.__qualname__.partition(".")[0] for function in SIGNATURES} - {"coarse_clock"}
    assert names | {"RACY_MTIME_WINDOW_NS"} <= set(filecache.__all__)
    assert {"open_file", "list_dir", "depends_on_value", "Watcher"} <= set(filecache.__all__)
    assert {"explain", "Explanation"} <= set(filecache.__all__)
    assert callable(filecache.load_ipython_extension)
    assert filecache.RACY_MTIME_WINDOW_NS == 2_000_000_000


def test_methods_of_a_loader(file):
    load = cached_by_file(file)(plain := lambda name: name)
    load("a"), load("a")
    assert load.cache_info() == (1, 1, 128, 1)
    assert load.cache_info()._fields == ("hits", "misses", "maxsize", "currsize")
    assert load.cache_invalidate("a") is True
    assert load.cache_refresh("a") == "a"
    assert load.cache_clear() is None
    assert load.__wrapped__ is plain


def test_json_of_the_live_process(file, no_old_sites):
    load = cached_by_file(file, tags="secret", keep_last_on=KeyError)(lambda: 1)
    load()
    site = json.loads(site_of(load).to_json())
    assert site.keys() >= SITE_FIELDS
    assert site["policy"].keys() >= POLICY_FIELDS
    assert site["paths"][0].items() >= {"path": str(file), "state": "racy"}.items()
    assert site["policy"].keys() >= {"kernel_events", "store"}
    assert "value_functions" in site
    assert "checked_by" in site["paths"][0]
    assert json.loads(audit()[0].to_json()).keys() >= FINDING_FIELDS


@pytest.fixture
def command(tmp_path):
    site = "import filecache\nload = filecache.cached_by_file({})(lambda: 1)\n".format
    write(tmp_path / "sound.py", site("__file__, tags='a'"))
    write(tmp_path / "warned.py", site("'*.absent'"))
    write(tmp_path / "unsound.py", site("__file__, tags='allowlist', keep_last_on=KeyError"))
    write(tmp_path / "broken.py", "1 / 0")
    write(tmp_path / "memo.py", "from functools import cache\n@cache\ndef f(p): open(p).read()")
    return lambda line: python("-m", "filecache", *line.split(), cwd=tmp_path)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("list sound unsound --tag a --tag b", 0),
        ("list broken", 1),
        ("list absent", 2),
        ("audit sound warned", 0),
        ("audit unsound", 1),
        ("audit broken", 1),
        ("audit absent", 2),
        ("probe absent", 2),
        ("list broken --exclude broken", 0),
        ("audit unsound --exclude unsound", 0),
        ("scan sound.py", 0),
        ("scan .", 0),
        ("scan . --select never-invalidated --exclude memo.py", 0),
        ("scan absent", 2),
        ("scan . --select never-invalidated --output-format sarif", 1),
        ("scan . --ignore never-invalidated --strict --output-format github", 0),
        ("store list .", 0),
        ("store list absent", 2),
        ("store prune . --max-size 2.5G --older-than 30d", 0),
        ("--version", 0),
        ("", 2),
    ],
)
def test_exit_status(command, line, status):
    assert command(line).returncode == status


def test_json_of_the_command(command):
    assert json.loads(command("list sound --json").stdout)[0].keys() >= SITE_FIELDS
    finding = json.loads(command("audit unsound --json").stdout)[0]
    assert finding.keys() >= FINDING_FIELDS
    assert (finding["severity"], finding["code"]) == ("error", "fails-open")
    assert json.loads(command("probe . --json").stdout).keys() >= PROBE_FIELDS
    found = json.loads(command("scan . --select never-invalidated --json").stdout)[0]
    assert found.keys() >= {"file", "line", "column", "function", "code", "message"}
    assert found["code"] == "never-invalidated"


def test_json_of_an_explanation(file):
    load = cached_by_file(file)(lambda: 1)
    load()
    found = json.loads(filecache.explain(load).to_json())
    assert found.keys() >= set(
        inspect.signature(SIGNATURES_OF_0_3[filecache.Explanation]).parameters
    )
    part = {"depth": 0, "kind": "file", "name": str(file), "status": "same", "changed": False}
    assert found["parts"][0].items() >= part.items()


@pytest.mark.parametrize("number", [1, 2])
def test_stored_entries_are_listed(command, tmp_path, number):
    shutil.copytree(ROOT / f"tests/fixtures/store-format-{number}", tmp_path / "store")
    (found,) = json.loads(command("store list store --json").stdout)
    assert found.keys() >= {"loader", "entries", "bytes", "last_used"}
    assert (found["loader"], found["entries"]) == ("program.load", 1)


@pytest.fixture
def stored():
    return pickle.loads((ROOT / "tests/fixtures/0.1.0.pickle").read_bytes())


def test_pickled_version(stored):
    assert type(stored["version"]) is FileVersion
    assert type(stored["version"].signature) is Signature
    assert stored["version"] == stored["version_as_tuple"]


def test_pickled_glob(stored):
    root = "/srv/filecache-fixture/skills"
    assert repr(stored["glob"]) == f"Glob({root!r}, '**/*.md', exclude=('.git',))"
    if os.sep == "/":  # As where it was pickled.
        assert {stored["glob"]} == {Glob(root, "**/*.md", exclude=".git")}
    assert stored["glob"].paths() == []


def test_pickled_and_saved_stamp(stored):
    stamp, root = stored["stamp"], Path("/srv/filecache-fixture")
    assert stamp == Stamp.from_json(stored["stamp_json"])
    assert json.loads(stamp.to_json()) == json.loads(stored["stamp_json"])
    assert stamp.changed() == [root / "auth.json", root / "skills/a.md"]


def test_stored_objects_can_be_stored_again(stored):
    assert pickle.loads(pickle.dumps(stored)) == stored


def test_new_pickles_name_only_the_package(stored):
    assert b"filecache._" not in pickle.dumps(stored)


def test_stored_digests_still_describe_their_files(file):
    files = {str(file): {"signature": [0, 3, 0, 0], "digest": blake2b(b"old").hexdigest()}}
    saved = json.dumps({"format": 1, "sources": [{"path": str(file)}], "files": files})
    assert Stamp.from_json(saved).changed() == []
    hidden_edit(file, "new")
    assert Stamp.from_json(saved).changed() == [file]
