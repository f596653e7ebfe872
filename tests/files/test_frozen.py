import asyncio
import contextvars
import gc
import multiprocessing
import os
import weakref
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import PATIENCE, in_thread, loads, write

from filecache import (
    Glob,
    Stamp,
    cached_by_file,
    depends_on,
    file_cache_version,
    freeze,
    frozen,
    read_text,
)


def digest(path):
    return file_cache_version(path, always_digest=True).digest


def test_any_spelling_is_frozen_and_other_files_are_not(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    os.symlink(file, "soft"), os.link(file, "hard"), os.mkdir("folder")
    other = write("other", "x")
    with frozen("soft"):
        monkeypatch.chdir("folder")
        spellings = [file, os.fsencode(file), "../auth.json", "../soft", "../hard"]
        assert [digest(path) for path in spellings] == [""] * 5
        assert digest(".." / other)
        write("next", "new").replace(file)
        assert digest(file) == ""
    assert digest(file)


def test_nothing_opens_the_file(clock, file, io_calls):
    options = {"always_digest": True, "on_change": print}
    loaders = [
        cached_by_file(file, **options)(lambda: 1),
        cached_by_file(Glob(file.parent, "*"))(lambda: 1),
        cached_by_file()(lambda: depends_on(file)),
    ]
    stamp = Stamp.take(file)
    io_calls.clear()
    with frozen(file):
        clock.settle(*loaders)
        assert stamp.changed() == Stamp.take(file).changed() == []
        with pytest.raises(RuntimeError, match=r"auth\.json.*frozen"):
            read_text(file)
    assert not io_calls["open"]
    assert [loads(load) for load in loaders] == [1, 1, 1]


def test_values_stay_on_their_own_side(clock, file):
    state = ["real"]
    load = cached_by_file(file, follow=False)(lambda: state[0])
    clock.settle(load, load)
    for snapshot in ("first", "second"):
        state[0] = snapshot
        with frozen(file):
            assert load() == snapshot
        assert load() == "real"


def test_entries_go_with_the_block(file):
    load = cached_by_file(file)(lambda: {1})
    with frozen(file):
        value = weakref.ref(load())
    gc.collect()
    assert value() is None


def test_blocks_nest(file):
    other = write(file.with_name("other"), "x")
    with frozen(file):
        with frozen(other):
            assert digest(file) == digest(other) == ""
        assert digest(other)


def test_other_threads_and_tasks_are_not_frozen(file):
    async def worker():
        with frozen(file):
            await asyncio.sleep(0)
            return digest(file)

    async def bystander():
        return digest(file)

    async def main():
        return await asyncio.gather(worker(), bystander())

    assert asyncio.run(main()) == ["", digest(file)]
    with frozen(file):
        assert in_thread(contextvars.Context().run, digest, file).result(PATIENCE)


@cached_by_file(lambda path: path)
def loaded_by(path):
    return os.getpid()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", [pytest.param("fork", marks=pytest.mark.posix("fork")), "spawn"])
def test_freeze_as_a_pool_initializer(clock, file, start):
    clock.settle(lambda: loaded_by(file), lambda: loaded_by(file))
    context = multiprocessing.get_context(start)
    with ProcessPoolExecutor(1, context, initializer=freeze, initargs=(file,)) as pool:
        assert pool.submit(digest, file).result(PATIENCE) == ""
        assert pool.submit(loaded_by, file).result(PATIENCE) != os.getpid()
    assert digest(file)


def test_a_directory_cannot_be_frozen(tmp_path):
    with pytest.raises(ValueError, match="is a directory"):
        freeze(tmp_path)
