import json
import os
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ODD, ROOT, hidden_edit, python, write

from filecache import Glob, Stamp, frozen

SAVED = (ROOT / "tests/fixtures/stamp-format-1.json").read_text()


def test_only_content_counts(clock, file):
    stamp = Stamp.take(file)
    hidden_edit(file, "new")
    clock.advance(86400)
    assert stamp.changed() == [file]
    write(file.with_name("copy"), "old").replace(file)
    os.utime(file, (0, 0))
    assert stamp.changed() == []
    assert {stamp} == {Stamp.take(file)}


def test_added_removed_and_altered(clock, tmp_path):
    _, altered, removed = (write(tmp_path / f"tree/{name}", "old") for name in "abc")
    stamp = Stamp.take(Glob(tmp_path / "tree", "*"), lambda: tmp_path / "z", altered)
    assert stamp.changed() == []
    hidden_edit(altered, "new"), removed.unlink()
    added = [write(tmp_path / "tree/d", ""), write(tmp_path / "z", "")]
    assert stamp.changed() == [altered, removed, *added]


def test_another_process_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("a", "old"), write("b", "old")
    saved = Stamp.take("a", Glob(".", "b")).to_json()
    write("b", "new")
    script = "import sys, filecache; print(*filecache.Stamp.from_json(sys.argv[1]).changed())"
    assert python("-c", script, saved).stdout == f"{tmp_path / 'b'}\n"


def test_frozen_file_is_judged_by_its_signature(file):
    stamp = Stamp.take(file)
    write(file, "longer")
    with frozen(file):
        assert stamp.changed() == [file]


@pytest.mark.posix("names of any bytes")
@given(name=st.binary(min_size=1, max_size=20).filter(lambda n: not set(n) & set(b"/\0.")))
def test_any_file_name_round_trips(tmp_path_factory, name):
    file = write(tmp_path_factory.mktemp("names") / os.fsdecode(name), "old")
    taken = Stamp.take(file, Glob(file.parent, "*"))
    stamp = Stamp.from_json(taken.to_json().encode("ascii"))
    assert [stamp, stamp.changed()] == [taken, []]
    write(file, "new")
    assert stamp.changed() == [file]


def here(saved_name):
    return saved_name.replace(r"\udce9", ODD)


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_format_1_opens_whole(tmp_path, save):
    text = re.sub(
        r'"/srv/app/(.*?)"', lambda name: json.dumps(str(tmp_path / here(name[1]))), SAVED
    )
    stamp = Stamp.from_json(save(text))
    assert json.loads(stamp.to_json()) == json.loads(text)
    write(tmp_path / "auth.json", "sk-old")
    for name in ("a/SKILL.md", f"caf{ODD}/SKILL.md", "drafts/SKILL.md"):
        write(tmp_path / "skills" / name, "skill")
    assert stamp.changed() == []
    changed = [write(tmp_path / "absent.yaml", ""), write(tmp_path / "auth.json", "sk-new")]
    assert stamp.changed() == changed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        (SAVED[:-9], "not valid JSON"),
        (b"\xff\xff", "not valid JSON"),
        ("[" * 1_000_000, "nested too deeply|not valid JSON"),
        ("[]", "needs a format number"),
        ('{"format": true, "sources": [], "files": {}}', "needs a format number"),
        ('{"format": 2}', "newer format"),
        (SAVED.replace('"digest": "', '"digest": "0'), "valid signature or digest"),
        (SAVED.replace("**/", "../"), "pattern"),
        (SAVED.replace("auth", "\\u0000"), "not a file name"),
    ],
    ids=range(10),
)
def test_damaged_input(text, cause):
    with pytest.raises(ValueError, match=cause):
        Stamp.from_json(text)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@given(data=st.data(), junk=JSON)
def test_any_damage_is_refused_or_gives_a_whole_stamp(data, junk):
    document = holder = json.loads(SAVED)
    while True:
        key = data.draw(
            st.sampled_from(list(holder if type(holder) is dict else range(len(holder))))
        )
        if not (holder[key] and type(holder[key]) in (dict, list) and data.draw(st.booleans())):
            break
        holder = holder[key]
    holder[key] = junk
    try:
        result = Stamp.from_json(json.dumps(document))
    except ValueError as error:
        result = str(error)
    if isinstance(result, Stamp):
        assert Stamp.from_json(result.to_json()) == result
    else:
        assert result.startswith("the stamp is")


def test_pickles_and_shows_no_digest(file):
    stamp = Stamp.take(file)
    assert pickle.loads(pickle.dumps(stamp)) == stamp
    assert repr(stamp) == "<Stamp of 1 file>"


def test_directory_is_refused(tmp_path):
    with pytest.raises(ValueError, match="write Glob"):
        Stamp.take(tmp_path)
