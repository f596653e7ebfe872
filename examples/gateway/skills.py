"""Skills: one SKILL.md in each folder, at any depth."""

from filecache import Glob, cached_by_file, read_text

from .home import home
from .records import remembered


def skill_files():
    return Glob(home() / "skills", "**/SKILL.md", exclude=".git")


@cached_by_file(skill_files)
def manifest():
    """Each skill's name and summary."""
    return {path.parent.name: read_text(path).partition("\n")[0] for path in skill_files().paths()}


def startup_manifest():
    """The manifest that the last process saved, unless a skill has changed since."""
    return remembered("skills", [skill_files()], manifest)
