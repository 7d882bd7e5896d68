"""raysim as a user installs it, outside the checkout. It borrows this Python's dependencies."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import raysim
from tests.support import ROOT

pytestmark = pytest.mark.slow


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_bundled_job(tmp_path, origin):
    pip = ["-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        call(sys.executable, *pip, "wheel", *offline, ROOT)
        (source,) = Path().glob("raysim_fl-*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    venv.create("env")
    (packages,) = Path("env/lib").glob("python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "env/bin/python"
    call(python, *pip, "install", "--ignore-installed", *offline, source)

    assert call(python, "-c", "import raysim; print(raysim.__file__)").startswith(str(tmp_path))
    assert "rural" in call("env/bin/raysim", "run", "phones")
    assert raysim.load("runs/phones").status == "finished"
