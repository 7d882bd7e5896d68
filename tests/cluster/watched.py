"""Run a command in this network namespace and report, as JSON, what it did to the machine.

    python watched.py succeed|interrupt|terminate|hang-up|interrupt-early|lose-actor COMMAND...

The command must write its run to `out`.
"""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil

SIGNALS = {"terminate": signal.SIGTERM, "hang-up": signal.SIGHUP}


def unroutable():
    """How often anything in this namespace has tried an address beyond loopback."""
    names, values = [
        line.split() for line in Path("/proc/net/snmp").read_text().splitlines() if "Ip:" in line
    ]
    return int(values[names.index("OutNoRoutes")])


def others_here():
    """Live processes in this namespace: all of them descend from this one."""
    here, found = Path("/proc/self/ns/net").readlink(), []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if (
                process.pid != os.getpid()
                and Path(f"/proc/{process.pid}/ns/net").readlink() == here
            ):
                found.append(process.name())
    return found


def main(scenario, *command):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in an empty namespace"
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x49))  # ip link set lo up
    for number in (signal.SIGINT, *SIGNALS.values()):
        signal.signal(number, lambda *_: None)  # so that the child inherits no ignored signal
    with Path("output.txt").open("w") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    listening, acted = set(), scenario == "succeed"
    while child.poll() is None:
        time.sleep(0.1)
        listening |= {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN"}
        parts = list(Path("out/rounds.parquet").glob("part-*"))
        is_ready = listening if scenario == "interrupt-early" else parts and has_rows(parts[0])
        if is_ready and not acted:
            acted = True
            if scenario == "lose-actor":
                actors = json.loads(Path("out/run.json").read_text())["actors"]
                os.kill(actors[-1]["pid"], signal.SIGKILL)
            else:
                # To the whole group, as a terminal and `timeout` send them.
                os.killpg(child.pid, SIGNALS.get(scenario, signal.SIGINT))
    report = {"status": child.returncode, "left": others_here(), "listening": sorted(listening)}
    print(json.dumps(report | {"unroutable": unroutable()}))


def has_rows(part):
    from pyarrow.parquet import read_metadata

    return read_metadata(part).num_rows > 0


if __name__ == "__main__":
    main(*sys.argv[1:])
