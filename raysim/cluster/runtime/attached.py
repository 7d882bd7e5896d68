"""A cluster that someone else started: join it for a while, and leave it running."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray

from raysim.cluster.runtime.address import reach
from raysim.cluster.runtime.local import (
    SUBMITTED_JOB,
    connect,
    ray_environment,
)
from raysim.cluster.runtime.private_names import services
from raysim.cluster.runtime.processes import (
    end,
    scratch_folder,
    signals_deferred,
    with_descendants,
)
from raysim.util.errors import InputError, RunError

_LEAVE_SECONDS = 10
# The caller may have found raysim by a path that a new interpreter does not have.
_HELPER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from raysim.cluster.runtime.attached_node import main; main(*sys.argv[2:])"
)


def submitted_address() -> str | None:
    """The cluster's address, if this process is the entrypoint of `ray job submit`."""
    try:
        is_submitted = "job_submission_id" in json.loads(os.environ[SUBMITTED_JOB])["metadata"]
    except (KeyError, TypeError, ValueError):
        return None
    return (os.environ.get("RAY_ADDRESS") or None) if is_submitted else None


def check_out_is_kept(out: Path) -> None:
    """Refuse to write into Ray's copy of a submitted job's working folder."""
    folder = out.resolve()
    if submitted_address() and "runtime_resources" in folder.parts:
        raise InputError(
            f"--out: {folder} is in Ray's copy of the working folder, which Ray deletes some time "
            "after the job. Give an absolute path, such as --out /srv/runs/first, on the node "
            "that runs the job or on a shared disk."
        )


@contextlib.contextmanager
def attached_ray(address: str) -> Iterator[None]:
    """Connect to the cluster whose head is at HOST:PORT, through a node on this machine."""
    head, here = reach(address)
    # A submitted job's files are on its own cluster, and no other could fetch them.
    is_elsewhere = submitted_address() not in (None, address, head)
    with contextlib.ExitStack() as stack:
        stack.enter_context(ray_environment({SUBMITTED_JOB: None} if is_elsewhere else {}))
        node = stack.enter_context(_node_here(head, here))
        with (
            signals_deferred(),
            # Ray would swap 127.0.0.1 for its guess at the LAN address, where no head may be.
            mock.patch.object(services, "resolve_ip_for_localhost", str),
        ):
            stack.callback(_disconnect)
            try:
                connect(head, _node_ip_address=node["address"], _temp_dir=node["folder"])
            except Exception as error:
                raise RunError(f"Could not connect to the cluster at {head}: {error}") from error
        yield


def _disconnect() -> None:
    with signals_deferred():
        ray.shutdown()


@contextlib.contextmanager
def _node_here(head: str, here: str) -> Iterator[dict[str, Any]]:
    """The address and Ray folder of this machine's node, which the helper finds or starts."""
    with contextlib.ExitStack() as stack:
        with signals_deferred():
            scratch = scratch_folder()
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            log = Path(scratch, "helper.log")
            helper = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    _HELPER,
                    Path(__file__).parents[3],
                    head,
                    here,
                    scratch,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(log.open("w")),
                # Apart, the node outlives Ctrl-C at the terminal, so the run can still be saved.
                start_new_session=True,
            )
            stack.enter_context(helper)
            stack.callback(_stop_helper, helper)
        assert helper.stdout
        line = helper.stdout.readline()
        if not line:
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise RunError(f"This machine could not join the cluster at {head}: {last}")
        answer = json.loads(line)
        if "refusal" in answer:
            raise InputError(answer["refusal"])
        yield answer


def _stop_helper(helper: subprocess.Popen[bytes]) -> None:
    """Let the node sign off, so that the cluster does not take it for a crash."""
    with signals_deferred():
        family = with_descendants({psutil.Process(helper.pid)})
        with contextlib.suppress(subprocess.TimeoutExpired):
            helper.communicate(timeout=_LEAVE_SECONDS)
        end(with_descendants(family))
