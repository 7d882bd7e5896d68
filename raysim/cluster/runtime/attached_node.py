"""The helper process that gets this machine into a cluster, for `attached_ray`.

It answers with one line of JSON: a refusal, or the node to connect through. If it had to start that
node, it keeps it until its input closes, which also happens when the caller is killed. It is a
process of its own because Ray's client logs from C++ and cannot be interrupted.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from typing import Any, NoReturn
from unittest import mock

import psutil

from raysim.cluster.runtime.admission import admitted_nodes
from raysim.cluster.runtime.local import bare_agent
from raysim.cluster.runtime.private_names import nodes, parameters, services
from raysim.cluster.runtime.processes import end, with_descendants
from raysim.util.errors import InputError

LABEL = "raysim/guest"


def main(head: str, here: str, scratch: str) -> NoReturn:
    channel = os.dup(1)
    os.dup2(2, 1)  # Ray prints too.
    # A scheduler sends it to every process of a job, and the caller needs the node to save the run.
    signal.signal(signal.SIGTERM, lambda *_: None)

    def answer(**fields: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(channel, json.dumps(fields).encode() + b"\n")

    try:
        ours = [node for node in admitted_nodes(head) if _is_resident(node)]
    except InputError as refusal:
        answer(refusal=str(refusal))
    else:
        if ours:
            node = max(ours, key=lambda node: node.is_head_node)
            answer(address=node.node_manager_address, folder=node.temp_dir)
        else:
            with _empty_node(head, here, scratch):
                answer(address=here, folder=scratch)
                sys.stdin.read()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # A call to a silent head may still be hanging.


def _is_resident(node: Any) -> bool:
    """Whether a node is on this machine for good. Another run's node leaves with that run."""
    if LABEL in node.labels or node.node_id.hex() not in services.find_node_ids():
        return False
    # A container's processes show on its host, which has neither its files nor its address.
    family = socket.AF_INET6 if ":" in node.node_manager_address else socket.AF_INET
    with socket.socket(family) as trial:
        try:
            trial.bind((node.node_manager_address, 0))
        except OSError:
            return False
    return os.name == "nt" or os.access(node.raylet_socket_name, os.W_OK)


@contextlib.contextmanager
def _empty_node(head: str, here: str, scratch: str) -> Iterator[None]:
    """A node with no CPUs and no GPUs: it hosts the driver actor and attracts no client actor."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
    settings = parameters.RayParams(
        gcs_address=head,
        node_ip_address=here,
        num_cpus=0,
        num_gpus=0,
        labels={LABEL: "true"},
        temp_dir=scratch,
        include_log_monitor=False,
    )
    family: set[psutil.Process] = set()
    try:
        # Ray would guess the address from the route to a public name server.
        with bare_agent(), mock.patch.object(services, "get_node_ip_address", return_value=here):
            node = nodes.Node(settings, head=False, shutdown_at_exit=False)
        yield
        family = set(psutil.Process().children(recursive=True))
        node.kill_all_processes(check_alive=False, allow_graceful=True)
    finally:
        end(with_descendants(family | set(psutil.Process().children())))
