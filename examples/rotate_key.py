"""Rotate a key in place, and see which cache notices."""

import contextlib
import functools
import json
import os
import tempfile
from pathlib import Path

from filecache import cached_by_file, file_signature, list_sites
from filecache.testing import coarse_clock


def save(path, key, port):
    path.write_text(json.dumps({"key": key, "port": port}))


def stat_only(path):
    """The usual hand-written cache."""
    parse = functools.lru_cache(lambda signature: json.loads(path.read_text()))
    return lambda: parse(file_signature(os.stat(path)))


def with_filecache(path):
    @cached_by_file(path, tags=("secret",))
    def load_config():
        """The API key and port."""
        return json.loads(path.read_text())

    return load_config


def rotate_within_one_tick(path):
    """Return two warm caches and what they held, or None if stat saw every rotation."""
    for _ in range(20):
        caches = {"stat-only": stat_only(path), "filecache": with_filecache(path)}
        save(path, "sk-old", 3)
        signature = file_signature(os.stat(path))
        before = {name: cache() for name, cache in caches.items()}
        save(path, "sk-new", 5)
        if file_signature(os.stat(path)) == signature:
            return caches, before
    return None


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        path = Path(folder, "config.json")
        if (rotated := rotate_within_one_tick(path)) is None:
            print("This disk's timestamps are too fine to show the bug: rounding them to 1 s.\n")
            stack.enter_context(coarse_clock())
            rotated = rotate_within_one_tick(path)
        caches, before = rotated

        print("Rewrote config.json in place: sk-old to sk-new, port 3 to 5.")
        for name, cache in caches.items():
            now = cache()
            print(
                f"  {name}  {before[name]} -> {now}  {'STALE' if now == before[name] else 'fresh'}"
            )

        print("\nlist_sites():")
        for site in list_sites():
            print(
                f"  {site.name} ({Path(site.file).name}:{site.line}) {list(site.tags)} {site.doc}"
            )
            for cached in site.paths:
                print(f"    {cached.path}: {cached.state}")
            print(f"    loads: {site.loads}, edits only the digest caught: {site.digest_catches}")


if __name__ == "__main__":
    main()
