import os

import pytest
from support import hidden_edit, loads, site_of, write

from filecache import cached_by_file, read_text

pytestmark = pytest.mark.usefixtures("no_old_sites")


def number_in(file, **options):
    write(file, "111")

    @cached_by_file(file, **options)
    def load():
        return int(file.read_text())

    assert load() == 111
    return load


@pytest.mark.parametrize("options", [{}, {"keep_last_on": KeyError}, {"on_change": max}])
def test_fails_closed(file, options):
    load = number_in(file, **options)
    hidden_edit(file, "bad")
    for _ in range(2):
        with pytest.raises(ValueError, match="invalid literal"):
            load()
    assert (site_of(load).last_error, site_of(load).serving_last_good) == ("ValueError", False)


@pytest.mark.by_stat
def test_failure_is_recorded_against_the_content(clock, file, caplog):
    load = number_in(file, keep_last_on=(ValueError,))
    hidden_edit(file, "bad")
    assert [load(), load(), load(), loads(load)] == [111, 111, 111, 2]
    clock.settle(load, load)
    assert loads(load) == 3
    os.utime(file)
    assert load() == 111
    assert (site_of(load).last_error, site_of(load).serving_last_good) == ("ValueError", True)
    assert caplog.messages == [
        f"{site_of(load).name} raised ValueError on {str(file)!r}; serving its last good value"
    ]

    hidden_edit(file, "no!")
    assert [load(), len(caplog.messages)] == [111, 2]
    hidden_edit(file, "222")
    assert load() == 222
    assert (site_of(load).last_error, site_of(load).serving_last_good) == (None, False)


def test_last_good_value_is_per_key(file):
    load = cached_by_file(file, keep_last_on=ValueError)(lambda n: n + int(file.read_text()))
    write(file, "100")
    load(1)
    hidden_edit(file, "bad")
    assert load(1) == 101
    with pytest.raises(ValueError, match="invalid literal"):
        load(2)


def test_os_errors_are_retried_and_logged_once(file, caplog):
    load = number_in(file, keep_last_on=OSError)
    file.unlink()
    assert [load(), load(), load(), loads(load), len(caplog.messages)] == [111, 111, 111, 4, 1]
    assert site_of(load).serving_last_good
    write(file, "222")
    assert load() == 222


def test_last_good_value_never_crosses_a_profile_switch(clock, tmp_path):
    paths = [write(tmp_path / "a", "1"), write(tmp_path / "b", "bad")]
    base = write(tmp_path / "base", "10")
    inner = cached_by_file(lambda: paths[0])(lambda: paths[0].read_text())
    outer = cached_by_file(keep_last_on=ValueError)(lambda: int(read_text(base)) + int(inner()))
    assert outer() == 11
    hidden_edit(base, "no")  # Fails before it reaches the inner loader.
    assert outer() == 11
    paths.reverse()
    with pytest.raises(ValueError, match="invalid literal"):
        outer()


def test_last_good_value_never_crosses_a_chdir(clock, tmp_path, monkeypatch):
    load = cached_by_file("n", keep_last_on=ValueError)(lambda: int(read_text("n")))
    monkeypatch.chdir(write(tmp_path / "a/n", "1").parent)
    assert load() == 1
    monkeypatch.chdir(write(tmp_path / "b/n", "bad").parent)
    with pytest.raises(ValueError, match="invalid literal"):
        load()


def test_outer_follows_an_inner_that_serves_its_last_good_value(file):
    inner = number_in(file, keep_last_on=ValueError)
    hidden_edit(file, "bad")
    outer = cached_by_file()(lambda: inner())
    assert [outer(), outer(), loads(outer)] == [111, 111, 1]
    hidden_edit(file, "222")
    assert outer() == 222
