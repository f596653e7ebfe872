"""Builds the optional accelerator. If that fails, the package is pure Python.

``FILECACHE_NO_SPEEDUPS=1`` skips the build, and ``FILECACHE_REQUIRE_SPEEDUPS=1`` makes a failure an
error. ``CC`` and ``CFLAGS`` are heeded.
"""

import os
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
        if os.environ.get("FILECACHE_NO_SPEEDUPS", "0") not in ("", "0"):
            return
        name = f"filecache/_speedups{sysconfig.get_config_var('EXT_SUFFIX')}"
        try:
            built = self._compile(Path(self.root, "filecache/_speedups.c"))
        except (OSError, subprocess.CalledProcessError) as error:
            if os.environ.get("FILECACHE_REQUIRE_SPEEDUPS"):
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
        link = "-bundle -undefined dynamic_lookup" if sys.platform == "darwin" else "-shared"
        command = shlex.split(f"{compiler} -O2 -fPIC {link} {os.environ.get('CFLAGS', '')}")
        headers = (f"-I{sysconfig.get_path(name)}" for name in ("include", "platinclude"))
        subprocess.run([*command, *headers, source, "-o", self._scratch / "built"], check=True)
        return self._scratch / "built"
