"""The manual's code runs, and prints what the manual says."""

import gc
import os
import re
import subprocess
import sys
from unittest import mock

import pytest
from support import ROOT, needing_rust, write

import filecache

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def timeless(text):
    return re.sub(r"\d\d:\d\d:\d\d|(?<= in )[\d.]+ ?m?s", "", text)


def check_session(text, folder):
    """Run each command of a console block, and compare what it prints."""
    for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        if sys.platform != "linux" and ("audit" in command or not command.startswith("filecache")):
            pytest.skip("needs a POSIX shell, and Linux's table of mounts")
        command = re.sub(r"\b(?=(?:filecache|pytest) )", "python -m ", command, count=1)
        command = command.replace("python ", f'"{sys.executable}" ')
        options = {"shell": True, "stdout": subprocess.PIPE, "text": True, "timeout": 120}
        shown = subprocess.run(
            command, cwd=folder, env=os.environ | {"COLUMNS": "80"}, **options
        ).stdout
        assert timeless(shown.replace(str(folder), ".").replace(os.sep, "/")) == timeless(output)


IN_EXAMPLES = (
    "README.md",
    "auditing.md",
    "scanning.md",
)  # Their commands are run from that folder.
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
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # Streamlit replaces it.
    namespace = {"__name__": "__main__" if "__main__." in page.read_text("utf-8") else page.stem}
    for number, (language, text) in enumerate(blocks(page)):
        if language == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
            write(tmp_path / named[1], text)
        elif language == "console" and page.name not in IN_EXAMPLES:
            check_session(text, tmp_path)
        elif language == "python":
            script = write(tmp_path / ".blocks" / f"{number}.py", text)  # For inspect.getsource.
            exec(compile(text, script, "exec"), namespace)
        elif language == "text":
            assert timeless(capsys.readouterr().out) == timeless(text)
    assert capsys.readouterr().out == ""
    namespace.clear()
    gc.collect()


@pytest.mark.parametrize("page", [p for p in PAGES if p.name in IN_EXAMPLES], ids=lambda p: p.name)
def test_commands_on_the_examples(page):
    sessions = "".join(text for language, text in blocks(page) if language == "console")
    check_session(sessions, ROOT / "examples")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_public_name_is_in_the_api_page():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in filecache.__all__ if name not in text] == []
