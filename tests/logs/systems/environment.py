"""Install another system in a virtual environment of its own, and run it with only loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
# With a process namespace too, so that whatever the system started ends with the script.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# `ip link set lo up`, and then the script. This is the namespace's first process, so it also
# collects the orphans.
INSIDE = """
import fcntl, os, socket, struct, subprocess, sys
assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in an empty namespace"
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))
script = subprocess.Popen([sys.executable, *sys.argv[1:]])
while (ended := os.wait())[0] != script.pid:
    pass
sys.exit(bool(ended[1]))
"""
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def _unshare():
    for command in (UNSHARE, [*UNSHARE, "--map-root-user"]):
        if shutil.which("unshare") and subprocess.run([*command, "true"]).returncode == 0:
            return command
    pytest.skip("network namespaces are not allowed here")


def install(folder, *requirements):
    """Return a function that runs one of the scripts here, which writes to the folder `out`."""
    unshare = _unshare()
    venv.create(folder, symlinks=True)
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, *requirements], check=True)

    def run(script, kind):
        home = Path("home").resolve()
        home.mkdir()
        path = f"{python.parent}{os.pathsep}{os.defpath}"
        # Sockets go in the temporary folder, and a socket's path may have only 107 bytes.
        with Path("output.txt").open("w") as output, tempfile.TemporaryDirectory() as short:
            status = subprocess.run(
                [*unshare, python, "-c", INSIDE, HERE / script, kind, "out"],
                env={"PATH": path, "HOME": home, "TMPDIR": short, "LANG": "C.UTF-8", **QUIET},
                stdout=output,
                stderr=output,
                timeout=400,
            ).returncode
        assert status == 0, Path("output.txt").read_text()[-5000:]
        return Path("out").resolve()

    return run
