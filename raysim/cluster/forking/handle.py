"""Start the fork server, and have a Ray that is starting use it."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from raysim.cluster.runtime import shortcuts
from raysim.cluster.runtime.processes import (
    PRIVATE_RAY,
    end,
    scratch_folder,
    signals_deferred,
    with_descendants,
)

# What the workers need, by the kind of actor.
FOR_ANY = ("ray",)
FOR_TRAINING = (
    *FOR_ANY,
    "raysim.engine.simulation",
    "raysim.cluster.actors.client",
    "raysim.cluster.actors.driver",
)
# NumPy and Arrow would each start threads as they are imported, which a fork would lack.
_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
# The caller may have found raysim by a path that a new interpreter does not have.
_SERVER = (
    "import sys; sys.path.insert(0, sys.argv[1]); import raysim; del sys.path[0]; "
    "from raysim.cluster.forking.server import main; main(*sys.argv[2:])"
)


@contextlib.contextmanager
def fork_server(modules: Sequence[str]) -> Iterator[list[str]]:
    """The words to put before a worker's command. The server imports while the caller goes on.

    There are none where Ray must start its workers in its own way.
    """
    if not shortcuts.apply_here():
        yield []
        return
    with contextlib.ExitStack() as stack:
        with signals_deferred(), socket.socket(socket.AF_UNIX) as listener:
            folder = scratch_folder()  # which only this user can enter
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            listener.bind(address := f"{folder}/forks")
            listener.listen(socket.SOMAXCONN)
            words = [str(Path(__file__).parents[3]), str(listener.fileno()), *modules]
            server = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVER, *words],
                env=os.environ | PRIVATE_RAY | _ONE_THREAD,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # So Ctrl-C at the terminal does not reach it.
            )
            stack.enter_context(server)
            stack.callback(_stop, psutil.Process(server.pid))
        yield [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")), address]


def _stop(server: psutil.Process) -> None:
    with signals_deferred():
        end(with_descendants({server}))
