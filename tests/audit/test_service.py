"""What the audit and the listing tell of a process in service."""

import contextlib
import contextvars
import dataclasses
import json
import logging
import os
import pickle
import textwrap
from pathlib import Path

import pytest
from support import audit_of, hidden_edit, loads, python, site_of, write

from filecache import Glob, Watcher, audit, cached_by_file, explain, list_sites, read_text

pytestmark = pytest.mark.usefixtures("no_old_sites", "clock")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(loader):
    return [(each.code, each.path and Path(each.path).name) for each in audit_of(loader)]


def attempt(loader, *args):
    with contextlib.suppress(Exception):
        loader(*args)


@pytest.mark.parametrize("was_good", [False, True])
def test_failing_lasts_while_the_file_is_broken(was_good):
    @cached_by_file()
    def tenant(name):
        return json.loads(read_text(name))

    write("acme", "[]"), write("other", "{}")
    if was_good:
        tenant("acme")
    hidden_edit("acme", "[[")
    attempt(tenant, "acme")
    for typo in range(100):
        attempt(tenant, str(typo))
    tenant("other")
    assert found(tenant) == [("failing", "acme")]
    hidden_edit("acme", "{}")
    assert found(tenant) == []


@pytest.mark.parametrize(
    "typo", ["acne", pytest.param("ac*", marks=pytest.mark.posix("stars in names")), "s3://acme"]
)
def test_one_mistyped_name_leaves_no_warning(typo):
    load = cached_by_file(lambda name: name)(lambda name: read_text(name))
    write("acme", "")
    attempt(load, typo)
    assert "failing" in dict(found(load))
    load("acme")
    assert (found(load), site_of(load).last_error) == ([], None)


def test_a_hit_ends_the_warning_of_a_mistyped_name():
    write("users", '{"acme": 1}')
    load = cached_by_file()(lambda name: json.loads(read_text("users"))[name])
    load("acme"), attempt(load, "acne"), load("acme")
    assert found(load) == []


def test_a_file_that_lacks_a_key_fails_through_other_loads_and_a_touch():
    write("acme", "{}"), write("other", '{"host": 1}')
    load = cached_by_file()(lambda name: json.loads(read_text(name))["host"])
    attempt(load, "acme"), load("other"), os.utime("acme", (1, 1))
    assert found(load) == [("failing", "acme")]


def test_keys_that_repeated_before_a_clear_are_no_finding(file):
    load = cached_by_file(file, maxsize=None)(lambda key: None)
    for number in range(1200):
        load(number // 2)
    load.cache_clear()
    assert found(load) == []


def test_a_missing_file_that_the_loader_handles_is_no_finding():
    load = cached_by_file("extra")(lambda: os.path.exists("extra"))
    assert found(load) == [("missing-file", "extra")]
    load()
    assert found(load) == []


@pytest.mark.parametrize("new_key", [lambda n: lambda: n, lambda n: object(), str])
def test_a_key_that_never_comes_twice(file, new_key):
    load = cached_by_file(file, follow=False)(lambda key: None)
    for number in range(1000):
        load(new_key(number))
    assert found(load) == [("never-repeats", None)]


def test_keys_that_come_back_are_thrashing(file):
    load = cached_by_file(file, follow=False)(lambda key: None)
    for number in range(2000):
        load(number % 700)
    assert found(load) == [("thrashing", None)]


@pytest.mark.parametrize("tag", ["secrets", "Secret", "allow_list", "allowlists", "secert"])
def test_a_near_miss_of_a_tag(file, tag):
    assert found(cached_by_file(file, tags=[tag, "search", "config"])(lambda: 1)) == [
        ("unknown-tag", None)
    ]


@pytest.mark.parametrize("token", ["sk-Live-0123456789", "zq9", 987654321])
def test_a_secret_sites_arguments_are_masked_everywhere(token, caplog):
    @cached_by_file()
    def parsed(path):
        return json.loads(read_text(path))

    @cached_by_file(lambda token: f"{token}.json", tags="secret", keep_last_on=ValueError)
    def session(token):
        return parsed(f"keys/x{token}x".lower()), read_text(f"{token}.json")

    outer = cached_by_file()(lambda: session(token))
    write(f"{token}.json", "1"), write(key := f"keys/x{token}x".lower(), "1")
    caplog.set_level(logging.DEBUG, "filecache")
    shown = []
    for text in "2{":
        outer()
        hidden_edit(key, text)
        shown += [explain(outer), explain(session, token), explain(site_of(session).name)]
        outer()
        shown += [*list_sites(), *audit()]
    text = f"{[each.to_json() for each in shown]} {list_sites()} {caplog.text}".lower()
    assert "x***x was edited" in text
    assert str(token).lower() not in text


@dataclasses.dataclass(frozen=True)
class Login:
    token: str


@pytest.mark.parametrize(
    ("given", "name_in"),
    [
        (Login("hunter22"), lambda login: login.token),
        ("Bearer hunter22", lambda header: header.split()[1]),
        ("./keys//hunter22", lambda path: str(Path(path))),
        ("abhunter22", lambda token: f"{token[:2]}/{token[2:]}"),
        ("hunter", lambda token: f"{token}/x{token}x"),
        pytest.param("a'\"hunter", str, marks=pytest.mark.posix("quotes in names")),
    ],
)
@pytest.mark.parametrize("is_default", [False, True])
def test_a_secret_is_masked_however_it_gets_into_the_path(given, name_in, is_default, caplog):
    @cached_by_file(tags="secret", keep_last_on=ValueError)
    def session(token=given):
        return json.loads(read_text(name_in(token)))

    for text in ("1", "{{"):
        write(name_in(given), text)
        session() if is_default else session(given)
    text = f"{[each.to_json() for each in (*list_sites(), *audit())]} {caplog.text}"
    assert ("***" in text, "hunter" in text) == (True, False)


def test_a_secret_in_a_context_variable_is_masked():
    token = contextvars.ContextVar("token")
    load = cached_by_file(tags="secret")(lambda: read_text(f"{token.get()}.key"))
    token.set("hunter22")
    attempt(load)
    assert found(load) == [("failing", "***.key")]


def test_the_listing_by_tag_and_as_a_table(file, clock):
    load = cached_by_file(file, tags="billing")(lambda: 1)
    load(), load()
    (site,) = sites = list_sites(tag="billing")
    assert (site.pid, site.loaded_at) == (os.getpid(), clock.now / 1e9)
    header, row = repr(sites).splitlines()
    assert header.split() == ["SITE", "STATE", "LOADED", "HITS", "LOADS", "CAUSE"]
    assert row.split()[:2] + row.split()[-4:] == [site.name, "ok", "1", "1", "first", "load"]


def test_explain_takes_a_sites_name():
    @cached_by_file()
    def tenant_by_name(name):
        return json.loads(read_text(name))

    write("acme", "{"), write("other", "{}")
    attempt(tenant_by_name, "acme"), tenant_by_name("other")
    told = explain("tenant_by_name")
    assert (told.site, told.state) == (site_of(tenant_by_name).name, "failing")
    assert [part.name for part in told.parts] == ["entry 1", "acme", "entry 2", "other"]
    with pytest.raises(ValueError, match="must name one site"):
        explain("no_such_site")


@pytest.mark.parametrize("options", [{}, {"recheck_after": 60}, {"kernel_events": True}])
def test_ttl(file, clock, options):
    answers, changes = iter("aab"), []

    @cached_by_file(ttl=15, on_change=lambda *both: changes.append(both), **options)
    def inner():
        return read_text(file) and next(answers)

    outer = cached_by_file()(lambda: inner())
    seen = []
    for seconds in (0, 14, 2, 14, 2):
        clock.advance(seconds)
        seen += inner(), outer()
    assert ("".join(seen), loads(inner), changes) == ("aaaaaaaabb", 3, [("a", "b")])
    assert (site_of(inner).last_cause, site_of(inner).policy.ttl) == ("expired", 15)


def test_ttl_holds_in_the_store(program, clock):
    source = (
        "load = cached_by_file(store=STORE, ttl=15)(lambda: runs.append(1) or read_text('data'))"
    )
    runs = [(clock.advance(seconds), program.call(source)[1])[1] for seconds in (0, 10, 10)]
    assert runs == [1, 0, 1]


def test_a_watcher_shows_its_tags_and_activity(file):
    watcher = Watcher(file, tags="rules")
    watcher.changed(), hidden_edit(file, "new"), watcher.changed(), watcher.changed()
    (site,) = list_sites(tag="rules")
    assert (site.hits, site.loads, site.last_cause) == (2, 1, f"{str(file)!r} changed")


def test_a_pickled_watcher_tells_what_the_original_had_yet_to():
    for name in "abc":
        write(f"d/{name}", "old")
    watcher = Watcher(Glob("d", "*"), "absent", tags="x")
    assert pickle.loads(pickle.dumps(watcher)).changed() == []
    hidden_edit("d/a", "new")
    assert not watcher.is_current()
    pickled = pickle.dumps(watcher)
    hidden_edit("d/b", "new"), os.remove("d/c"), write("absent", "")
    twin = pickle.loads(pickled)
    assert twin.changed() == watcher.changed() == [*map(Path, ("absent", "d/a", "d/b", "d/c"))]
    assert (twin.changed(), b"filecache._" in pickled) == ([], False)


def test_a_pickled_watcher_tells_of_a_file_that_became_a_folder():
    saved = pickle.dumps(Watcher(file := write("rules", "")))
    os.unlink(file), os.mkdir(file)
    assert pickle.loads(saved).changed() == [Path("rules")]


def _assign(self, path=None):
    self.names = read_text(path or self.path).split()


def _refill(self, path=None):
    self.names.clear()
    self.names.extend(read_text(path or self.path).split())


@pytest.mark.parametrize("function", [_assign, _refill])
@pytest.mark.parametrize("is_an_argument", [False, True])
def test_a_reload_runs_again_once_what_it_set_is_gone(function, is_an_argument):
    class Admins:
        reload = cached_by_file()(function)

    write("a", "ann"), write("b", "bob")
    admins, seen = Admins(), []
    admins.names = []
    for admins.path in "ababaa":
        admins.reload(admins.path if is_an_argument else None)
        seen += admins.names
    assert (seen, loads(Admins.reload)) == (["ann", "bob", "ann", "bob", "ann", "ann"], 5)
    admins.names.append("eve")
    admins.reload(admins.path if is_an_argument else None)
    assert admins.names == ["ann"]


def test_a_decorated_reload_runs_at_first_and_after_a_change_until_it_works(file):
    applied, is_down = [], [False]

    def apply(text):
        if is_down.pop():
            raise ConnectionError
        applied.append(text)

    reload = cached_by_file(file, follow=False)(lambda: apply(file.read_text()))
    reload(), reload()
    hidden_edit(file, "new")
    is_down += [False, True]
    attempt(reload), reload(), reload()
    assert applied == ["old", "new"]


def test_audit_loads_before_a_deploy(tmp_path):
    app = """
        import json, os
        from filecache import cached_by_file

        @cached_by_file()
        def config():
            with open("base.json") as base, open("app.json") as app:
                return json.load(base) | json.load(app)

        @cached_by_file("local.json")
        async def overrides():
            return os.path.exists("local.json")

        @cached_by_file()
        def tenant(name):
            raise AssertionError
    """
    write("app.py", textwrap.dedent(app)), write("base.json", "{}"), write("app.json", "hunter2")

    def run(*flags):
        done = python("-m", "filecache", "audit", "app", "--json", *flags, cwd=tmp_path)
        assert "hunter2" not in done.stdout + done.stderr
        risks = (each for each in json.loads(done.stdout or "[]") if each["severity"] != "note")
        return done.returncode, [(each["code"], Path(each["path"]).name) for each in risks]

    assert run() == (0, [("missing-file", "local.json")])
    assert run("--load") == (1, [("failing", "app.json")])
    assert run("--load", "--ignore", "failing") == (0, [])
    assert run("--ignore", "typo") == (2, [])
    write("pyproject.toml", '[tool.filecache.audit]\nignore = ["missing-file"]')
    assert run() == (0, [])
