"""Checked by mypy and pyright, not run. Each ignore marks a call that must be refused."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from pathlib import Path
from typing import assert_type

from filecache import (
    Glob,
    Stamp,
    Watcher,
    cached_by_file,
    depends_on_value,
    list_dir,
    list_sites,
    open_file,
)


@cached_by_file("auth.json", Path("b"), Glob(".", "*"), lambda name: name, tags=("secret",))
def function(name: str, *, strict: bool = False) -> int:
    return 1


@cached_by_file()
async def coroutine(name: str) -> int:
    return 1


class Store:
    @cached_by_file(lambda self: self.path)
    def method(self, name: str) -> int:
        return 1

    @property
    @cached_by_file()
    def attribute(self) -> int:
        return 1

    @cached_by_file()
    @classmethod
    def on_class(cls, name: str) -> int:
        return 1

    @cached_by_file()
    @staticmethod
    def static(name: str) -> int:
        return 1


async def use(store: Store) -> None:
    assert_type(function("a", strict=True), int)
    assert_type(function.__wrapped__("a"), int)
    assert_type(function.cache_info().hits, int)
    assert_type(await coroutine("a"), int)
    assert_type(store.method("a"), int)
    assert_type(store.method.cache_invalidate("a"), bool)
    assert_type(Store.method(store, "a"), int)
    assert_type(store.attribute, int)
    assert_type(Store.on_class("a"), int)
    assert_type(store.on_class("a"), int)
    assert_type(Store.static("a"), int)
    assert_type(store.static("a"), int)
    assert_type(Stamp.take("a").changed(), list[Path])
    assert_type(list_sites()[0].hits, int)
    assert_type(Watcher("a").changed(), list[Path])
    assert_type(open_file("a", newline="").read(), str)
    assert_type(open_file("a", "rb").read(), bytes)
    assert_type(list_dir("a"), list[str])
    assert_type(depends_on_value(function, "a"), int)

    depends_on_value(function, 1)  # type: ignore[arg-type]
    function(1)  # type: ignore[arg-type]
    function.cache_invalidate()  # type: ignore[call-arg]
    store.method(1)  # type: ignore[arg-type]
    Store.on_class(1)  # type: ignore[arg-type]
