"""Builds the optional accelerator. If that fails, the package is pure Python.

``FILECACHE_NO_SPEEDUPS=1`` skips the build, and ``FILECACHE_REQUIRE_SPEEDUPS=1`` makes a failure an
error. ``CC``, ``CPPFLAGS``, ``CFLAGS`` and ``LDFLAGS`` are heeded, and ``ARCHFLAGS`` on macOS.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildSpeedups(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = Path(tempfile.mkdtemp())
        is_suitable = os.name == "posix" and sys.implementation.name == "cpython"
        if not is_suitable or sysconfig.get_config_var("Py_GIL_DISABLED"):
            return
        if _is_set("FILECACHE_NO_SPEEDUPS"):
            return
        name = f"filecache/_speedups{sysconfig.get_config_var('EXT_SUFFIX')}"
        try:
            built = self._compile(Path(self.root, "filecache/_speedups.c"))
            _check_platform(built)
        except (OSError, subprocess.CalledProcessError) as error:
            if _is_set("FILECACHE_REQUIRE_SPEEDUPS"):
                raise
            self.app.display_warning(f"filecache is built without its accelerator: {error}")
            return
        if version == "editable":
            target = Path(self.root, name)
            target.unlink(missing_ok=True)  # A running process keeps the old one.
            shutil.copy(built, target)
        else:
            build_data["force_include"][str(built)] = name
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)

    def _compile(self, source: Path) -> Path:
        compiler = os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc"
        link, names = "-shared", ["CPPFLAGS", "CFLAGS", "LDFLAGS"]
        if sys.platform == "darwin":
            link, names = "-bundle -undefined dynamic_lookup", [*names, "ARCHFLAGS"]
        flags = " ".join(os.environ.get(name, "") for name in names)
        headers = (f"-I{sysconfig.get_path(name)}" for name in ("include", "platinclude"))
        command = [*shlex.split(f"{compiler} -O2 -fPIC {link}"), *headers, source]
        built = self._scratch / "_speedups.so"
        subprocess.run([*command, *shlex.split(flags), "-o", built], check=True)
        return built


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def _check_platform(built: Path) -> None:
    """The wheel is tagged for this Python, so what a cross-compiler made must not go into it."""
    claimed, machine = os.environ.get("_PYTHON_HOST_PLATFORM", ""), platform.machine()
    if claimed and not claimed.endswith((machine, "universal2")):
        raise OSError(f"the wheel is to be for {claimed}, and this machine is {machine}")
    load = "import sys; sys.path.insert(0, sys.argv[1]); import _speedups"
    subprocess.run([sys.executable, "-c", load, built.parent], check=True)
