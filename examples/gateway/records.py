"""Facts that hold until some files change, kept on disk from one process to the next."""

import datetime
import json
import tempfile
from pathlib import Path

from filecache import Glob, Stamp

from .home import home, profile_file


def remembered(name, sources, compute):
    """Return the saved value while its stamp is unchanged; otherwise compute and save it."""
    path = home() / "state" / f"{name}.json"
    stamp = Stamp.take(*sources)  # First, so that an edit during compute() shows next time.
    try:
        record = json.loads(path.read_text())
        # Not changed(): in a copy of the home folder, that would ask about the original's files.
        if Stamp.from_json(record["stamp"]) == stamp:
            return record["value"]
    except (FileNotFoundError, ValueError, KeyError):
        pass
    value = compute()
    path.parent.mkdir(exist_ok=True)
    # A temporary file is readable by its owner only, as a stamp of a secret must be.
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump({"stamp": stamp.to_json(), "value": value}, file)
    Path(file.name).replace(path)
    return value


def hook_is_approved(hook, ask):
    """Ask for consent once for each version of a shell hook."""
    script = home() / "hooks" / hook
    return remembered(f"consent-{hook}", [script], lambda: ask(script))


def inventory():
    """The profiles that exist."""
    configs = Glob(home() / "profiles", "*/config.yaml")
    return remembered("inventory", [configs], lambda: [p.parent.name for p in configs.paths()])


def onboarding_due(profile, today):
    """A week from when the profile's settings were first seen as they are now."""
    due = (today + datetime.timedelta(days=7)).isoformat()
    return remembered(f"onboarding-{profile}", [profile_file(profile, "config.yaml")], lambda: due)
