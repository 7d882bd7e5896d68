"""What makes a private Ray start in a fraction of the usual time.

These rest on how one release of Ray starts its processes, so any other starts in its own way.
tests/cluster/test_forking.py fails on another release, until it has been tried and is named here.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from unittest import mock

import ray
from ray._private import node

TRIED_RELEASE = "2.61"
_IDLE = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
_UNUSED = -1  # as a port
_SETTINGS = {
    # Otherwise ray.init waits for a worker for each CPU, and the idle ones hold memory.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    # The node closes its agents' input as it ends, however it ends.
    "enable_pipe_based_agent_to_parent_health_check": True,
    # Nothing would read these.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
}


def apply_here() -> bool:
    """Only on Linux, as other systems' libraries do not survive a fork."""
    return sys.platform == "linux" and ray.__version__.startswith(f"{TRIED_RELEASE}.")


@contextlib.contextmanager
def shortcuts(launcher: list[str]) -> Iterator[dict[str, object]]:
    """Goes around `ray.init`, and gives options for it. `launcher` is from `fork_server`."""
    start = ray._private.services.start_ray_process

    def start_changed(command: list[str], kind: str, **options: object) -> object:
        return start(_raylet(command, launcher) if kind == "raylet" else command, kind, **options)  # type: ignore[arg-type]

    with (
        # One adds nodes to a cluster, and the other forwards output that raysim does not show.
        mock.patch.object(node.Node, "start_monitor"),
        mock.patch.object(node.Node, "start_log_monitor"),
        mock.patch.object(ray._private.services, "start_ray_process", start_changed),
    ):
        yield {"_system_config": dict(_SETTINGS)}


def _raylet(command: list[str], launcher: list[str]) -> list[str]:
    """The node's command, with forked workers and with no dashboard agent.

    With no dashboard, that agent takes a second to say that it has no ports, and the node waits.
    """
    raylet = ray._raylet
    given = dict(word.split("=", 1) for word in command if "=" in word)
    for port in (
        raylet.METRICS_AGENT_PORT_NAME,
        raylet.METRICS_EXPORT_PORT_NAME,
        raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ):
        raylet.persist_port(given["--session_dir"], given["--node_id"], port, _UNUSED)
    worker = f"{subprocess.list2cmdline(launcher)} {given['--python_worker_command']}"
    changed = {
        "--python_worker_command": worker,
        "--dashboard_agent_command": subprocess.list2cmdline(_IDLE),
    }
    keys = (word.partition("=")[0] for word in command)
    return [
        f"{key}={changed[key]}" if key in changed else word
        for key, word in zip(keys, command, strict=True)
    ]
