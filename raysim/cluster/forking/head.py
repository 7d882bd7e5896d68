"""The process that starts a private Ray and keeps it until its input closes.

It answers with one line of JSON: Ray's address, or what went wrong. The caller meanwhile reads its
data, which hides the second for which a new node sleeps.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from raysim.cluster.runtime.private_names import core, nodes, parameters, services

_PYTHON = [sys.executable, "-I", "-S"]
_HERE = Path(__file__).parent
_NO_PORT = -1
_NODE_SECONDS = 5
_SETTINGS = {
    # Otherwise the caller waits for a worker for each CPU, and the idle ones hold memory.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    # Nothing would read these.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "event_stats": False,
}
# Settings that Python code reads too. The node's processes inherit them.
_VARIABLES = {
    # So the node closes its agents' input as it ends, however it ends.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    # On one machine, a model of this size is sooner copied into a call than put in the store.
    "RAY_max_direct_call_object_size": str(2**20),
}


def main(channel: int, scratch: str, forks: str, cpus: int, gpus: int | None) -> NoReturn:
    """`forks` is the fork server's socket. Linux ends Ray's processes when this one ends."""
    try:
        try:
            node = _started(scratch, forks, cpus, gpus)
            answer = {"address": node.gcs_address}
        except Exception as error:
            answer = {"error": str(error)}
        os.write(channel, json.dumps(answer).encode() + b"\n")
        sys.stdin.read()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def _started(scratch: str, forks: str, cpus: int, gpus: int | None) -> Any:
    os.environ.update(_VARIABLES)
    start = services.start_ray_process
    get_node: Callable[[str, str], Any] = services.get_node

    def start_changed(command: list[str], kind: str, **options: Any) -> Any:
        return start(_raylet(command, forks) if kind == "raylet" else command, kind, **options)

    def get_node_soon(address: str, node_id: str) -> Any:
        _await_node(address)
        return get_node(address, node_id)

    settings: dict[str, Any] = {
        "no_monitor": True,  # which adds nodes to a cluster
        "include_log_monitor": False,  # which forwards output that raysim does not show
        "include_dashboard": False,
        "_system_config": _SETTINGS,
    }
    with (
        # Even with no dashboard, this server asks cloud metadata addresses where it is running.
        mock.patch.object(nodes.Node, "start_api_server"),
        mock.patch.object(services, "start_ray_process", start_changed),
        mock.patch.object(services, "get_node", get_node_soon),
    ):
        wanted = parameters.RayParams(num_cpus=cpus, num_gpus=gpus, temp_dir=scratch, **settings)
        return nodes.Node(wanted, head=True, shutdown_at_exit=False, ray_init_cluster=True)


def _raylet(command: list[str], forks: str) -> list[str]:
    """The node's command, with forked workers and with agents for which it need not wait.

    With no dashboard, the dashboard's agent would take a second to say that it has no ports.
    """
    given = dict(word.split("=", 1) for word in command if "=" in word)
    folder, node_id = given["--session_dir"], given["--node_id"]
    for port in (
        core.METRICS_AGENT_PORT_NAME,
        core.METRICS_EXPORT_PORT_NAME,
        core.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ):
        core.persist_port(folder, node_id, port, _NO_PORT)
    port_file = Path(folder, core.get_port_filename(node_id, core.RUNTIME_ENV_AGENT_PORT_NAME))
    changed = {"--dashboard_agent_command": _python("-c", "import sys; sys.stdin.read()")}
    for key, first in (
        ("--python_worker_command", _python(_HERE / "launcher.py", forks)),
        ("--runtime_env_agent_command", _python(_HERE / "lazy_agent.py", port_file)),
    ):
        changed[key] = f"{first} {given[key]}"
    keys = (word.partition("=")[0] for word in command)
    return [
        f"{key}={changed[key]}" if key in changed else word
        for key, word in zip(keys, command, strict=True)
    ]


def _python(*words: str | Path) -> str:
    return subprocess.list2cmdline([*_PYTHON, *words])


def _await_node(address: str) -> None:
    """Ray looks for its new node only once a second. It still reports one that never comes."""
    client, until = core.GcsClient(address=address), time.monotonic() + _NODE_SECONDS
    while not client.get_all_node_info() and time.monotonic() < until:
        time.sleep(0.02)
