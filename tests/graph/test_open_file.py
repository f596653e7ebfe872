import configparser
import csv
import gzip
import io
import pickle
import tomllib
import zipfile

import pytest
import yaml
from support import READING_A_FOLDER, hidden_edit, loads

from filecache import cached_by_file, frozen, open_file


@pytest.mark.parametrize(("mode", "convert"), [("r", str), ("rb", str.encode)])
def test_the_entry_is_tied_to_the_bytes(clock, file, mode, convert):
    @cached_by_file()
    def load():
        with open_file(file, mode) as opened:
            return opened.read()

    assert load() == convert("old")
    hidden_edit(file, "new")
    clock.settle(load)
    assert [load(), loads(load)] == [convert("new"), 2]


@pytest.mark.parametrize("mode", ["r", "rt", "rb"])
def test_is_like_an_open_file(file, mode):
    with open_file(file, mode) as ours, open(file, mode) as real:
        for ask in ("readable", "writable", "seekable", "read", "tell"):
            assert getattr(ours, ask)() == getattr(real, ask)()
        assert (type(ours), ours.name, ours.mode) == (type(real), real.name, real.mode)
        with pytest.raises(io.UnsupportedOperation):
            ours.write(real.read())
    assert ours.closed


@pytest.mark.parametrize("mode", ["w", "wb", "a", "x", "r+", "rb+", "w+", "", "rr", None])
def test_a_mode_that_writes_is_refused(file, mode):
    for path in (file, absent := file.with_name("absent")):
        with pytest.raises(ValueError, match="only reads"):
            open_file(path, mode)
    assert (file.read_text(), absent.exists()) == ("old", False)


@pytest.mark.parametrize("options", [{"encoding": "ascii"}, {"errors": "ignore"}, {"newline": ""}])
def test_bytes_take_no_text_options(file, options):
    with pytest.raises(ValueError, match="gives bytes"):
        open_file(file, "rb", **options)


def test_text_options(file):
    file.write_bytes(b'\xef\xbb\xbfname,note\r\n\xc3\xa9,"a\r\nb"\r\n')
    assert open_file(file).readline() == "name,note\n"
    assert list(csv.DictReader(open_file(file, newline=""))) == [{"name": "é", "note": "a\r\nb"}]
    assert open_file(file, encoding="ascii", errors="ignore").read(4) == "name"


def test_real_parsers(file):
    file.write_text("[server]\nport = 3\n")
    assert tomllib.load(open_file(file, "rb")) == {"server": {"port": 3}}
    (ini := configparser.ConfigParser()).read_file(open_file(file))
    assert ini["server"]["port"] == "3"
    with pytest.raises(yaml.YAMLError, match=r"auth\.json"):
        yaml.safe_load(open_file(file))
    file.write_bytes(gzip.compress(pickle.dumps([1])))
    with gzip.open(open_file(file, "rb")) as unzipped:
        assert pickle.load(unzipped) == [1]
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", "b")
    assert zipfile.ZipFile(open_file(file, "rb")).read("a") == b"b"


def test_errors_are_those_of_read_bytes(file):
    with pytest.raises(FileNotFoundError, match="absent"):
        open_file(file.with_name("absent"))
    with pytest.raises(READING_A_FOLDER, match=file.parent.name):
        open_file(file.parent)
    with frozen(file), pytest.raises(RuntimeError, match="frozen"):
        open_file(file)
