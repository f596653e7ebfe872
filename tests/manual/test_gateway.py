"""The gateway example, end to end, with no restart."""

import asyncio
import datetime
import hmac
import os
import re
import shutil

import pytest
from support import ROOT, hidden_edit, loads, python, write

from examples.gateway import access, auth, records, routing, skills
from examples.gateway.app import Gateway
from examples.gateway.home import SAMPLE
from filecache import audit, clear_all, explain, read_text


@pytest.fixture(autouse=True)
def home(clock, tmp_path, monkeypatch, filecache_clear):
    home = shutil.copytree(SAMPLE, tmp_path / "home", copy_function=shutil.copyfile)
    monkeypatch.setenv("GATEWAY_HOME", str(home))
    return home


@pytest.fixture
def edit(home):
    return lambda name, old, new: hidden_edit(
        home / name, (home / name).read_text().replace(old, new)
    )


def test_rotated_key_reaches_a_secondary_profile(edit):
    main, work = Gateway("main"), Gateway("work")
    assert [main.handle("user-1")[1], work.handle("user-1")[1]] == ["sk-own", "sk-old"]
    edit("auth.json", "sk-old", "sk-new")
    edit("profiles/main/.env", "sk-own", "sk-two")
    assert [main.handle("user-1")[1], work.handle("user-1")[1]] == ["sk-two", "sk-new"]


def test_login_status_follows_the_store_and_a_new_env_file(home, edit):
    assert auth.login_status("work", "acme") == "logged in"
    edit("auth.json", "acme", "gone")
    assert auth.login_status("work", "acme") == "logged out"
    write(home / "profiles/work/.env", "\ufeffACME_API_KEY=sk\r\n")
    assert auth.login_status("work", "acme") == "logged in"


def test_revoked_user_is_refused_at_the_next_check(edit):
    gateway = Gateway("work")
    gateway.handle("user-2")
    edit("allowlist.json", "user-2", "user-9")
    with pytest.raises(PermissionError):
        gateway.handle("user-2")
    edit("allowlist.json", "]", ",")
    with pytest.raises(ValueError, match="Expecting"):
        gateway.handle("user-1")


def test_rotated_webhook_secret(edit):
    old, new = (hmac.digest(secret, b"body", "sha256") for secret in (b"secret-1", b"secret-3"))
    assert access.webhook_is_genuine("push", b"body", old)
    edit("webhooks.json", "secret-1", "secret-3")
    assert [access.webhook_is_genuine("push", b"body", s) for s in (old, new)] == [False, True]


def test_port_changes_the_route_and_reconnects_once(edit):
    gateway = Gateway("work")
    assert gateway.handle("user-1")[0] == "http://localhost:3"
    edit("profiles/work/config.yaml", "3", "5")
    assert [gateway.handle("user-1")[0] for _ in range(2)] == ["http://localhost:5"] * 2
    assert gateway.connections == 2


def test_renewed_token(edit):
    assert asyncio.run(auth.oauth_token("work", "calendar")) == "token-1"
    edit("profiles/work/tokens.json", "token-1", "token-2")
    assert asyncio.run(auth.oauth_token("work", "calendar")) == "token-2"


def test_same_size_config_repair(edit):
    gateway = Gateway("work")
    gateway.handle("user-1")
    edit("profiles/work/config.yaml", "3", "[")
    assert gateway.handle("user-1")[0] == "http://localhost:3"
    assert routing.parse_failures() == {"examples.gateway.routing.config": "ParserError"}
    edit("profiles/work/config.yaml", "[", "7")
    assert gateway.handle("user-1")[0] == "http://localhost:7"
    assert routing.parse_failures() == {}


def test_settling_and_touching_reconnect_nothing(clock, home):
    gateway = Gateway("main")
    clock.settle(lambda: gateway.handle("user-1"))
    os.utime(home / "profiles/main/config.yaml")
    clock.settle(lambda: gateway.handle("user-1"))
    assert gateway.connections == 1


def test_comment_rules_are_copies(edit):
    access.comment_rules()["reply_to"].clear()
    assert access.comment_rules() == {"reply_to": ["question", "mention"]}
    edit("comment_rules.yaml", "mention", "reviews")
    assert access.comment_rules() == {"reply_to": ["question", "reviews"]}


def test_manifest_is_saved_for_the_next_process(edit):
    expected = {"review": "Review a diff.", "search": "Search the web."}
    assert skills.startup_manifest() == expected
    clear_all()
    assert [skills.startup_manifest(), loads(skills.manifest)] == [expected, 0]
    edit("skills/code/review/SKILL.md", "diff", "plan")
    assert skills.startup_manifest()["review"] == "Review a plan."


def test_consent_is_asked_once_for_each_version_of_a_hook(home, edit):
    answers = [True, False]

    def approved():
        return records.hook_is_approved("start.sh", lambda script: answers.pop(0))

    assert approved()
    edit("hooks/start.sh", "started", "started")
    assert approved()
    edit("hooks/start.sh", "started", "stopped")
    assert not approved()


def test_consent_does_not_carry_over_to_a_changed_copy(home, monkeypatch):
    assert records.hook_is_approved("start.sh", lambda script: True)
    copy = shutil.copytree(home, home.with_name("copy"))
    write(copy / "hooks/start.sh", "echo changed")
    monkeypatch.setenv("GATEWAY_HOME", str(copy))
    assert not records.hook_is_approved("start.sh", lambda script: False)


def test_inventory_and_onboarding(home, edit):
    day = datetime.date(2030, 1, 1)
    assert records.inventory() == ["main", "work"]
    assert records.onboarding_due("work", day) == "2030-01-08"
    assert records.onboarding_due("work", day.replace(day=5)) == "2030-01-08"
    write(home / "profiles/new/config.yaml", "")
    edit("profiles/work/config.yaml", "3", "5")
    assert records.inventory() == ["main", "new", "work"]
    assert records.onboarding_due("work", day.replace(day=5)) == "2030-01-12"


def test_worker_cannot_read_the_real_config():
    gateway = Gateway("work")
    assert gateway.run_job(dict) == {"acme": "http://localhost:3"}
    with pytest.raises(RuntimeError, match=r"config\.yaml"):
        gateway.run_job(lambda routes: read_text(routing.config_path("work")))


def test_passes_the_audit():
    Gateway("work").handle("user-1")
    assert not [f for f in audit() if f.severity == "error" and "gateway." in f.site]
    assert python("-m", "filecache", "audit", "gateway", cwd=ROOT / "examples").returncode == 0


def diagnosis(loader, *args):
    name = f"{loader.__module__}.{loader.__qualname__}"
    return str(explain(loader, *args)), [found.code for found in audit() if found.site == name]


def test_a_broken_config_is_diagnosed_from_the_outer_loader(edit):
    routing.provider_routes("work")
    edit("profiles/work/config.yaml", "3", "[")
    routing.provider_routes("work")
    routing.config.cache_refresh("work")
    routing.provider_routes("work")
    text, _ = diagnosis(routing.provider_routes, "work")
    assert re.search(r"provider_routes: last good since .* \(ParserError\)", text)
    assert re.search(r"config\.yaml +edited since the last good load", text)
    assert "serving-last-good" in diagnosis(routing.config, "work")[1]


def test_a_failing_key_file_is_diagnosed(edit):
    auth.login_status("work", "acme")
    edit("auth.json", "}", ",")
    with pytest.raises(ValueError, match="Expecting"):
        auth.login_status("work", "acme")
    text, codes = diagnosis(auth.login_status, "work", "acme")
    assert "login_status: failing (JSONDecodeError)" in text
    assert re.search(
        r"auth_store +raised JSONDecodeError\n.*auth\.json +edited since the last good load", text
    )
    assert ("failing" in codes, "sk-old" in text) == (True, False)


def test_a_needless_reload_and_a_missing_one_are_diagnosed(clock, home):
    clock.settle(skills.manifest)
    os.utime(home / "skills/search/SKILL.md")
    skills.manifest()
    assert "SKILL.md was touched" in diagnosis(skills.manifest)[0]
    write(home / "skills/new/skill.md", "The name is misspelt.")
    text, _ = diagnosis(skills.manifest)
    assert "manifest: fresh" in text
    assert re.search(r"\*\*.SKILL\.md except \.git +same", text)
