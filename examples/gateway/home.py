"""Where the files are."""

import os
from pathlib import Path

SAMPLE = Path(__file__).with_name("sample")


def home():
    return Path(os.environ.get("GATEWAY_HOME", SAMPLE))


def profile_file(profile, name):
    return home() / "profiles" / profile / name
