"""The caller's side: it starts the fork server, which starts Ray, and at last ends them all."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil
import ray

from raysim.cluster.runtime.private_names import TESTED_RELEASE
from raysim.cluster.runtime.processes import end, signals_deferred, with_descendants
from raysim.util.errors import RunError

# What a private Ray's workers import beforehand, if they are to train.
FOR_TRAINING = (
    "raysim.engine.simulation",
    "raysim.cluster.actors.client",
    "raysim.cluster.actors.driver",
)
# The caller may have found raysim by a path that a new interpreter does not have.
_SERVER = (
    "import sys; sys.path.insert(0, sys.argv[1]); import raysim; del sys.path[0]; "
    "from raysim.cluster.forking.server import main; main(sys.argv[2])"
)


def can_fork() -> bool:
    """Only on Linux, as other systems' libraries do not survive a fork."""
    return sys.platform == "linux" and ray.__version__.startswith(f"{TESTED_RELEASE}.")


@contextlib.contextmanager
def forking_ray(
    cpus: int, gpus: int | None, modules: Sequence[str], scratch: str, variables: Mapping[str, str]
) -> Iterator[Callable[[], str]]:
    """Ray starts while the caller goes on. What this gives waits for it, and returns its address.

    `scratch` is a new folder for its files. `variables` is Ray's whole environment.
    """
    request = json.dumps({"scratch": scratch, "cpus": cpus, "gpus": gpus, "modules": modules})
    with contextlib.ExitStack() as stack:
        with signals_deferred():
            server = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVER, Path(__file__).parents[3], request],
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(Path(scratch, "server.log").open("w")),
                # Apart, Ray outlives a signal to our process group, so the run can still be saved.
                start_new_session=True,
            )
            stack.enter_context(server)
            stack.callback(_stop, psutil.Process(server.pid))

        @functools.cache  # There is only one, and each run of a sweep asks again after an error.
        def line() -> bytes:
            assert server.stdout
            return server.stdout.readline()

        def address() -> str:
            answer = json.loads(line() or "{}")
            if "address" not in answer:
                log = Path(scratch, "server.log").read_text(errors="replace")
                reason = answer.get("error") or log.strip().rpartition("\n")[2]
                raise RunError(f"Ray did not start: {reason}")
            return str(answer["address"])

        yield address


def _stop(server: psutil.Process) -> None:
    """Ray's own processes are in the server's group, even if that has died. Workers are not."""
    with signals_deferred():
        group = set()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) == server.pid:
                    group.add(process)
        family = with_descendants(group)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # also any that has only just started
        end(family)
