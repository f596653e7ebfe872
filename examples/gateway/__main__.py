"""Edit a running gateway's files, on a clock too coarse for stat to notice."""

import os
import shutil
import tempfile

from filecache.testing import coarse_clock

from .app import Gateway
from .home import SAMPLE, home
from .routing import parse_failures

EDITS = [
    ("rotate the shared key", "auth.json", "sk-old", "sk-new"),
    ("move the provider", "profiles/work/config.yaml", "port: 3", "port: 5"),
    ("break the config", "profiles/work/config.yaml", "port: 5", "port: ["),
    ("mend it", "profiles/work/config.yaml", "port: [", "port: 7"),
    ("revoke the user", "allowlist.json", "user-2", "user-9"),
]

with tempfile.TemporaryDirectory() as folder, coarse_clock():
    os.environ["GATEWAY_HOME"] = shutil.copytree(SAMPLE, f"{folder}/home")
    gateway = Gateway("work")
    print(f"{'start':22}", *gateway.handle("user-2"))
    for step, name, old, new in EDITS:
        (home() / name).write_text((home() / name).read_text().replace(old, new))
        try:
            print(f"{step:22}", *gateway.handle("user-2"), *parse_failures().values())
        except PermissionError as refusal:
            print(f"{step:22}", refusal)
