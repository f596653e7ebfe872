"""Random renames, links and removals on the way to a path: events tell what the disk would."""

import contextlib
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from filecache import Glob, cached_by_file, list_dir, read_text

pytestmark = [pytest.mark.long, pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")]

QUESTIONS = [read_text, read_text, list_dir, lambda path: Glob(path, "**/a").paths()]


def answer(question, path):
    try:
        return question(path)
    except OSError as error:
        return type(error)


def steps(number, held, home):
    def hold(path, _):
        held.callback(os.close, os.open(path, os.O_RDONLY))  # So that its removal makes no event.

    def make_anew(path, other):
        hold(path, other), shutil.rmtree(path), path.mkdir()
        (path / other.name).write_text(f"{number:03}")

    def link_over(path, other):
        path.with_name("link").symlink_to(other)
        path.with_name("link").replace(path)

    return [
        *[lambda path, _: path.write_text(f"{number:03}"), hold, make_anew] * 2,
        *[lambda path, _: path.mkdir(parents=True)] * 3,
        lambda path, _: path.unlink(),
        lambda path, _: shutil.rmtree(path),
        link_over,
        lambda path, _: os.chdir(path if number % 2 else home),
        os.rename,
        os.link,
    ]


@pytest.mark.parametrize("batch", range(4))
def test_no_answer_is_stale(clock, tmp_path, monkeypatch, batch):
    monkeypatch.chdir(tmp_path)
    for seed in range(batch * 60, batch * 60 + 60):
        choose, home = random.Random(seed), tmp_path / str(seed) / "on/the/way"
        (home / "a/a").mkdir(parents=True), (home / "b/a").mkdir(parents=True), os.chdir(home)

        def name(choose=choose):
            return "/".join(choose.choices("ab", k=choose.randint(1, 3)))

        starts, endings = [f"{home}/", f"{home}/", ""], ["", "", "/../a", "/../b"]
        asked = [
            (choose.choice(QUESTIONS), choose.choice(starts) + name() + choose.choice(endings))
            for _ in range(3)
        ]
        load = cached_by_file(kernel_events=True)(answer)
        with contextlib.ExitStack() as held:
            for number in range(60):
                with contextlib.suppress(OSError):
                    choose.choice(steps(number, held, home))(Path(home, name()), Path(home, name()))
                for each in choose.sample(asked, 2):
                    assert load(*each) == answer(*each), (seed, number)
