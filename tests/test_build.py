"""The wheel has the accelerator only if that was built for the platform in its tag."""

import sys
import sysconfig
import zipfile

import pytest
from support import python, write

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        sys.platform != "linux" or bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        reason="needs the accelerator, and GNU's linker",
    ),
]
MACOS = """
import sys, sysconfig, hatchling.builders.wheel
sysconfig.get_config_vars()
sys.platform = "darwin"
"""


@pytest.fixture
def build(tmp_path):
    pytest.importorskip("hatchling")

    def build(prelude="", **env):
        """Return the accelerator's bytes, None for a pure wheel, or the errors."""
        code = f"{prelude}\nimport hatchling.build; hatchling.build.build_wheel({str(tmp_path)!r})"
        flags = {"FILECACHE_REQUIRE_SPEEDUPS": "0", "FILECACHE_NO_SPEEDUPS": "0"}
        if (done := python("-c", code, **flags | env)).returncode:
            return done.stderr
        (wheel,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(wheel) as files:
            built = [files.read(name) for name in files.namelist() if name.endswith(".so")]
        assert wheel.name.endswith("none-any.whl") == (not built)
        return built[0] if built else None

    return build


def test_zero_does_not_require_it_and_one_does(build):
    assert build(CC="false") is None
    assert "non-zero exit status" in build(CC="false", FILECACHE_REQUIRE_SPEEDUPS="1")


def test_the_linkers_flags_are_heeded(build):
    assert b"/a/runtime/path" in build(LDFLAGS="-Wl,-rpath,/a/runtime/path")


def test_archflags_reach_the_compiler_on_macos(build, tmp_path):
    compiler = write(tmp_path / "cc", f'echo "$@" > {tmp_path}/arguments; false')
    build(MACOS, CC=f"sh {compiler}", ARCHFLAGS="-arch arm64")
    assert "-arch arm64" in (tmp_path / "arguments").read_text()


def test_what_a_cross_compiler_made_is_left_out(build, tmp_path):
    compiler = write(tmp_path / "cc", 'for last; do :; done; echo foreign > "$last"')
    assert build(CC=f"sh {compiler}") is None


def test_a_wheel_for_another_platform_is_pure(build):
    assert build(_PYTHON_HOST_PLATFORM="linux-mips") is None
