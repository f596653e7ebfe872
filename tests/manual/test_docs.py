"""The manual's code runs, and prints what the manual says."""

import gc
import re
import shlex

import pytest
from support import ROOT, python

import filecache

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "python" in dict(blocks(page))], ids=lambda page: page.name
)
def test_code_prints_the_text_below_it(page, clock, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": page.stem}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "text":
            assert capsys.readouterr().out == text
    assert capsys.readouterr().out == ""
    namespace.clear()
    gc.collect()


def test_listing_in_the_readme_is_real():
    command, _, output = dict(blocks(PAGES[0]))["console"].partition("\n")
    assert python("-m", *shlex.split(command)[1:], cwd=ROOT / "examples").stdout == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_api_page():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in filecache.__all__ if name not in text] == []
