"""Same-size edits by real writers: ``python rewrites.py DIR [TICK]``.

Prints, for each writer, how many reads were stale through filecache and through stat alone.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from filecache import cached_by_file, file_signature
from filecache.testing import coarse_clock

cached_by_file = functools.partial(cached_by_file, kernel_events="KERNEL_EVENTS" in os.environ)

GIT = "git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false"
SET_UP = f"""
    for v in old new; do
        mkdir ..$v; printf $v > ..$v/key; touch -d 2020-01-01 ..$v/key; tar cf $v.tar -C ..$v key
    done
    git init -q
    for v in old new; do printf $v > key; git add key; {GIT} commit -qm $v; git tag $v; done
    ln -s ..new ..data; ln -s ..data/key mounted
"""
WRITERS = {
    "sed -i": "sed -i s/.../{}/ key",
    "cp -p": "cp -p ..{}/key key",
    "mv": "cp -p ..{}/key next && mv next key",
    "tar x": "tar xf {}.tar",
    "git checkout": "git checkout -qf {}",
    "..data swap": "ln -s ..{} ..tmp && mv -T ..tmp ..data",
}


def shell(command):
    subprocess.run(command, shell=True, check=True)


def count_stale(path, write, times):
    ours = cached_by_file(path)(path.read_text)
    by_signature = functools.lru_cache(1)(lambda signature: path.read_text())
    stale = {"filecache": 0, "stat": 0}
    for content in ["old", "new"] * (times // 2):
        write(content)
        assert path.read_text() == content
        stale["filecache"] += ours() != content
        stale["stat"] += by_signature(file_signature(os.stat(path))) != content
    return stale


os.chdir(sys.argv[1])
shell(SET_UP)
with coarse_clock(float(sys.argv[2])) if sys.argv[2:] else contextlib.nullcontext():
    results = {"in place": count_stale(Path("plain"), Path("plain").write_text, 10_000)}
    for name, command in WRITERS.items():
        path = Path("mounted" if "swap" in name else "key")
        results[name] = count_stale(path, lambda text, c=command: shell(c.format(text)), 20)
print(json.dumps(results))
