"""Run flower_app.py on a real Flower deployment, with a process for each client.

    python flower_run.py message|legacy|grpc FOLDER

`message` and `legacy` are the two APIs on a SuperLink, and `grpc` is `start_server`. The recorder
writes FOLDER/record, and the last model is in FOLDER/model.txt.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECORDER = HERE.parents[2] / "integrations/flower_recorder.py"
HOST, PORT = "127.0.0.1", 9400
ADDRESS = f"{HOST}:{PORT}"
PROJECT = """
[project]
name = "recorded"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "raysim"

[tool.flwr.app.components]
serverapp = "flower_app:{kind}_server"
clientapp = "flower_app:{kind}_client"
"""
CONNECTION = f"""
[superlink]
default = "test"

[superlink.test]
address = "{ADDRESS}"
insecure = true
"""


def wait_until(is_so):
    give_up = time.monotonic() + 200
    while not is_so():
        if time.monotonic() > give_up:
            sys.exit("The run is stuck.")
        time.sleep(0.1)


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex((HOST, PORT)) == 0


def main(kind, folder):
    out = Path(folder).resolve()
    app, home = out / "app", out / "home"
    app.mkdir(parents=True)
    home.mkdir()
    for source in (RECORDER, HERE / "flower_app.py"):
        shutil.copy(source, app)
    (app / "pyproject.toml").write_text(PROJECT.format(kind=kind))
    (home / "config.toml").write_text(CONNECTION)
    os.environ |= {"RUN_FOLDER": str(out), "FLWR_HOME": str(home)}
    started = {}

    def start(name):
        if kind == "grpc":
            line = [sys.executable, app / "flower_app.py", ADDRESS, name]
        elif name == "server":
            line = ["flower-superlink", "--insecure", "--host", HOST, "--port", str(PORT)]
            line.append("--disable-runtime-dependency-installation")
        else:
            line = ["flower-supernode", "--insecure", "--superlink", ADDRESS]
            line += ["--port", str(PORT + len(started)), "--node-config", f'name="{name}"']
        own = {} if name == "server" else {"FLWR_HOME": str(home / name)}
        started[name] = subprocess.Popen(line, env=os.environ | own, start_new_session=True)

    try:
        start("server")
        wait_until(is_listening)
        for name in ("steady", "slow", "failing", "leaving"):
            start(name)
        if kind != "grpc":
            subprocess.run(["flwr", "run", app], check=True)
        wait_until((out / "join").exists)
        start("fifth")
        wait_until((out / "leave").exists)
        started["leaving"].terminate()
        wait_until((out / "model.txt").exists)
    finally:
        for process in started.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
