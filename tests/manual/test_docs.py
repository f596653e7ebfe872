"""The manual's code runs, and prints what the manual says."""

import gc
import os
import re
import shlex
import sys
from unittest import mock

import pytest
from support import ROOT, needing_rust, python, write

import filecache

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def timeless(text):
    return re.sub(r"\d\d:\d\d:\d\d|(?<= in )[\d.]+ m?s", "", text)


HEAVY = {"data.md": ["pandas", "streamlit"], "remote.md": ["upath"]}  # In the `proofs` extra.
RUST = {"credentials.md": "cryptography", "settings.md": "pydantic"}


@pytest.mark.filterwarnings("ignore:::(fastapi|starlette|streamlit)")  # Theirs to mend.
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.long] * (page.name in HEAVY))
        for page in PAGES
        if "python" in dict(blocks(page))
    ],
)
@mock.patch.dict(os.environ)
def test_code_prints_the_text_below_it(page, clock, tmp_path, monkeypatch, capsys):
    for name in HEAVY.get(page.name, ()):
        pytest.importorskip(name)
    if page.name in RUST:
        needing_rust(RUST[page.name])
    if page.name == "kernel-events.md" and sys.platform != "linux":
        pytest.skip("needs inotify")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__" if "__main__." in page.read_text("utf-8") else page.stem}
    for number, (language, text) in enumerate(blocks(page)):
        if language == "python":
            script = write(tmp_path / ".blocks" / f"{number}.py", text)  # For inspect.getsource.
            exec(compile(text, script, "exec"), namespace)
        elif language == "text":
            assert timeless(capsys.readouterr().out) == timeless(text)
    assert capsys.readouterr().out == ""
    namespace.clear()
    gc.collect()


@pytest.mark.parametrize("text", [text for kind, text in blocks(PAGES[0]) if kind == "console"])
def test_console_output_in_the_readme_is_real(text):
    command, _, output = text.partition("\n")
    shown = python("-m", *shlex.split(command)[1:], cwd=ROOT / "examples").stdout
    assert shown.replace(os.sep, "/") == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_api_page():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in filecache.__all__ if name not in text] == []
