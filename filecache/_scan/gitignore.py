"""Asking git which paths ``.gitignore`` names."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path


def without_ignored(root: str, paths: list[str], warn: Callable[[str], None]) -> list[str]:
    """*paths* lie under *root*, which was named, and so is read even if it is ignored itself."""
    real = Path(root).resolve()
    above = [real, *real.parents]
    top = next((each for each in above if os.path.lexists(each / ".git")), Path.cwd())
    top = top if top in above else real
    inside = {path: real / os.path.relpath(path, root) for path in paths}
    folders = {*above[: above.index(top) + 1]}
    folders.update(each for path in inside.values() for each in path.parents[: -len(above)])
    if not paths or not any(os.path.isfile(folder / ".gitignore") for folder in folders):
        return paths
    try:
        if top != real and _ignored(top, [real]):
            top = real
        ignored = _ignored(top, list(inside.values()))
    except (OSError, subprocess.CalledProcessError):
        warn(".gitignore is not applied, because git could not be run")
        return paths
    return [path for path in paths if inside[path] not in ignored]


def _ignored(top: Path, paths: list[Path]) -> set[Path]:
    # An empty repository of our own, since the scanned one's settings could make git run a program.
    environment = {name: os.environ[name] for name in os.environ if not name.startswith("GIT_")}
    # Without the leading dot, git would take a name that starts with a colon for an option.
    names = {os.fsencode(f"./{path.relative_to(top).as_posix()}"): path for path in paths}
    with tempfile.TemporaryDirectory() as empty:

        def git(*arguments: str, given: bytes = b"") -> bytes:
            command = ["git", f"--git-dir={empty}", f"--work-tree={top}", *arguments]
            done = subprocess.run(command, input=given, capture_output=True, env=environment)
            if done.returncode != 1:  # That is for "none is ignored".
                done.check_returncode()
            return done.stdout

        git("init", "--template=")
        output = git("-C", str(top), "check-ignore", "-z", "--stdin", given=b"\0".join(names))
    return {names[name] for name in output.split(b"\0") if name}
