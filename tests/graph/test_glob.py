import fnmatch
import json
import os
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import setting
from support import hidden_edit, loads, signature, swap_link, write

from filecache import Glob, Stamp, cached_by_file, read_text


def names(root, pattern, **options):
    return [path.relative_to(root).as_posix() for path in Glob(root, pattern, **options).paths()]


def manifest(root, **options):
    skills = Glob(root, "**/*.md", exclude="drafts")

    @cached_by_file(skills, **options)
    def load():
        return {path.relative_to(root).as_posix(): path.read_text() for path in skills.paths()}

    return load


@pytest.mark.parametrize("settled", [False, True])
def test_notices_every_change(clock, tmp_path, settled):
    root = tmp_path / "later"
    load = manifest(root)

    def check(expected):
        assert load() == expected
        if settled:
            clock.settle(load, load)

    check({})
    file = write(root / "a/.b/one.md", "old")
    check({"a/.b/one.md": "old"})
    (write if settled else hidden_edit)(file, "new")
    check({"a/.b/one.md": "new"})
    file.rename(file.with_name("two.md"))
    check({"a/.b/two.md": "new"})
    write(root / "a/.c.md", "dot")
    check({"a/.b/two.md": "new", "a/.c.md": "dot"})
    file.with_name("two.md").unlink()
    check({"a/.c.md": "dot"})


def test_addition_in_the_same_tick_is_seen_much_later(clock, tmp_path):
    write(tmp_path / "a.txt", "x")
    load = manifest(tmp_path)
    load()
    before = signature(tmp_path)
    (tmp_path / "a.txt").rename(tmp_path / "aa.md")
    assert signature(tmp_path) == before
    clock.advance(60)
    assert load() == {"aa.md": "x"}


@pytest.mark.by_stat
def test_settled_hit_stats_each_file_and_folder_once(clock, tmp_path, io_calls):
    for name in ("a/1.md", "a/2.md", "b/3.md", "b/other.txt", "drafts/4.md"):
        write(tmp_path / name, "x")
    load = manifest(tmp_path)
    clock.settle(load)
    io_calls.clear()
    load()
    assert [io_calls, loads(load)] == [{"stat": 6}, 2]
    write(tmp_path / "b/unrelated.txt", "x"), write(tmp_path / "drafts/5.md", "x")
    clock.settle(load)
    io_calls.clear()
    load()
    assert [io_calls, loads(load)] == [{"stat": 6}, 2]


def test_links_whose_targets_change_outside_the_tree(clock, tmp_path):
    root, outside = tmp_path / "root", tmp_path / "outside"
    root.mkdir(), outside.mkdir()
    (root / "folder").symlink_to(outside / "folder")
    (root / "file.md").symlink_to(outside / "file")
    load = manifest(root)
    clock.settle(load)
    write(outside / "file", "1")
    assert load() == {"file.md": "1"}
    clock.settle(load)
    write(outside / "folder/a.md", "2")
    assert load() == {"file.md": "1", "folder/a.md": "2"}
    clock.settle(load)
    swap_link(root / "folder", write(outside / "other/b.md", "3").parent)
    assert load() == {"file.md": "1", "folder/b.md": "3"}


@pytest.mark.parametrize("successor", [None, "folder"])
def test_a_link_whose_outside_target_is_no_longer_a_file(clock, tmp_path, successor):
    root, target = write(tmp_path / "root/a.md", "1").parent, write(tmp_path / "outside", "2")
    (root / "link.md").symlink_to(target)
    load = manifest(root)
    clock.settle(load, load)
    target.unlink()
    if successor:
        target.mkdir()
    assert load() == {"a.md": "1"}


def test_cycles_and_aliases_list_each_file_once_by_its_real_name(tmp_path):
    write(tmp_path / "real/deep/x.md", "")
    (tmp_path / "alias").symlink_to("real/deep")
    (tmp_path / "real/up").symlink_to("..")
    (tmp_path / "self.md").symlink_to("self.md")
    os.mkfifo(tmp_path / "fifo.md")
    assert names(tmp_path, "**/*.md") == ["real/deep/x.md"]
    assert names(tmp_path, "*/x.md") == ["alias/x.md"]


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("tmp", ["a/b.md", "b.md"]),
        ("tmp/", ["a/b.md", "b.md"]),
        ("**/tmp/**", ["a/b.md", "b.md"]),
        ("tmp/*", ["a/b.md", "a/tmp/c.md", "b.md"]),
        (["b.*", "a/tmp"], ["tmp/d.md"]),
        (f"tmp{os.sep}*", ["a/b.md", "a/tmp/c.md", "b.md"]),
        (f"tmp{os.sep}", ["a/b.md", "b.md"]),
    ],
)
def test_exclude(tmp_path, exclude, left):
    for name in ("b.md", "a/b.md", "a/tmp/c.md", "tmp/d.md"):
        write(tmp_path / name, "")
    assert names(tmp_path, "**", exclude=exclude) == left


def test_refuses_past_the_limit_before_reading_any_file(tmp_path, io_calls, monkeypatch):
    monkeypatch.setattr(*setting("MAX_ENTRIES"), 5)
    for number in range(5):
        write(tmp_path / f"{number}.md", "")
    assert len(names(tmp_path, "*")) == 5
    write(tmp_path / "one more", "")
    io_calls.clear()
    with pytest.raises(ValueError, match=r"more than 5 entries.*exclude="):
        manifest(tmp_path)()
    assert not io_calls["open"]


def test_paths_is_a_dependency_and_reads_cost_no_rerun(clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load = cached_by_file()(lambda: [read_text(path) for path in Glob(".", "*.md").paths()])
    assert load() == []
    write("a.md", "x")
    clock.settle(load)
    assert [load(), loads(load)] == [["x"], 2]


def test_is_a_value():
    glob = Glob("skills/", "*.md", exclude="x")
    assert {glob} == {pickle.loads(pickle.dumps(glob)), Glob(Path("skills"), "*.md", exclude=["x"])}
    assert repr(glob) == "Glob('skills', '*.md', exclude=('x',))"


def plainly_matches(parts, segments):
    if not segments or not parts:
        return not segments and not parts
    if segments[0] == "**":
        rest = segments[1:] or ["*"]
        return any(plainly_matches(parts[skip:], rest) for skip in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], segments[0]) and plainly_matches(parts[1:], segments[1:])


FOLDERS = st.lists(st.sampled_from(["a", "b", ".c"]), max_size=3)
FILES = st.tuples(FOLDERS, st.sampled_from(["x.md", ".y.md", "z", "[é] 1.md"]))
SEGMENTS = st.sampled_from(["**", "**", "*", "*", "a", "?", "[ab]", ".*", "*.md"])


@given(
    files=st.lists(FILES, min_size=1, max_size=12),
    segments=st.lists(SEGMENTS, min_size=1, max_size=4),
    exclude=st.lists(st.sampled_from(["b", ".*", "z"]), max_size=1),
)
def test_agrees_with_a_plain_walk(files, segments, exclude):
    with tempfile.TemporaryDirectory() as root:
        for folders, name in files:
            write(Path(root, *folders, name), "")
        expected = [
            path
            for folder, _, found in os.walk(root)
            for path in (Path(folder, name) for name in found)
            if plainly_matches(parts := path.relative_to(root).parts, segments)
            and not any(fnmatch.filter(parts, pattern) for pattern in exclude)
        ]
        assert Glob(root, "/".join(segments), exclude=exclude).paths() == sorted(expected)


@pytest.mark.by_stat
def test_other_files_in_many_settled_folders_cost_one_walk_each(clock, tmp_path, io_calls):
    folders = [write(tmp_path / str(number) / "a.md", "").parent for number in range(40)]
    globs = [Glob(folder, pattern) for folder in folders for pattern in ("*.md", "*.txt")]
    load = cached_by_file(globs)(lambda: sum(len(each.paths()) for each in globs))
    clock.settle(load, load)
    for folder in folders:
        write(folder / "other", "")
    io_calls.clear()
    before = loads(load)
    assert [load(), loads(load), io_calls["scandir"]] == [40, before, 80]
    clock.settle(load, load)
    write(folders[0] / "b.md", "")  # Only the first of the two that share this folder's mark.
    assert load() == 41


@pytest.mark.parametrize(
    ("pattern", "exclude", "found"),
    [
        ("*.{yaml,yml}", (), ["a.yaml", "b.yml"]),
        ("{a,d/*}.y{a,}ml", (), ["a.yaml", "d/c.yml"]),
        ("{d/{c,x},b}.yml", (), ["b.yml", "d/c.yml"]),
        ("**/*.y*", "{d/c,b}.yml", ["a.yaml"]),
        ("{{name}}", (), ["{{name}}"]),
        ("[{]a,b}", (), ["{a,b}"]),
    ],
)
def test_braces_give_alternatives(tmp_path, pattern, exclude, found):
    for name in ("a.yaml", "b.yml", "d/c.yml", "{{name}}", "{a,b}"):
        write(tmp_path / name, "")
    assert names(tmp_path, pattern, exclude=exclude) == found


@pytest.mark.parametrize(
    "pattern", ["{a,b}" * 40, "{" + "a," * 5000 + "}", "**/*/" * 2000 + "x"], ids=len
)
def test_a_pattern_past_the_limit_is_refused(pattern):
    with pytest.raises(ValueError, match="over 1,000 names"):
        Glob(".", pattern)


def test_repeated_stars_in_a_stamp_cost_no_more_than_one(tmp_path):
    file = write(tmp_path / "a/a/x", "")
    source = {"root": str(tmp_path), "pattern": "**/" * 300 + "x", "exclude": []}
    text = json.dumps({"format": 1, "sources": [source], "files": {}})
    tracemalloc.start()
    try:
        assert Stamp.from_json(text).changed() == [file]
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
