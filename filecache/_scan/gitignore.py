"""Asking git which paths it ignores."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

# The scanned repository's settings must not make git run a program.
_GIT = ("git", "-c", "core.fsmonitor=false")
_LIST = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def ignored_in(root: str, warn: Callable[[str], None]) -> set[str]:
    """Return the absolute paths of those below *root*. It was named, so it is not one itself."""
    real = Path(root).resolve()
    top = repository_of(real) or (Path.cwd() if real.is_relative_to(Path.cwd()) else real)
    if not ((top / ".git").exists() or (top / ".gitignore").exists()):
        return set()
    try:
        with tempfile.TemporaryDirectory() as empty:
            # Outside a repository, or in one that git refuses, an empty one stands in.
            if (done := _git(top, *_LIST)).returncode:
                _git(top, f"--git-dir={empty}", "init", "--template=")
                done = _git(top, f"--git-dir={empty}", f"--work-tree={top}", *_LIST)
        done.check_returncode()
    except (OSError, subprocess.CalledProcessError):
        warn(".gitignore is not applied, because git could not be run")
        return set()
    found = (top / os.fsdecode(name) for name in done.stdout.split(b"\0") if name)
    inside = (path.relative_to(real) for path in found if path.is_relative_to(real))
    return {os.path.abspath(root / path) for path in inside}


def _git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    environment = {name: os.environ[name] for name in os.environ if not name.startswith("GIT_")}
    return subprocess.run([*_GIT, *arguments], cwd=folder, capture_output=True, env=environment)
