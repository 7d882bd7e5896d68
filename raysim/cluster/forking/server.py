"""The process from which workers are forked. It ends when its standard input does.

It imports modules and computes nothing, so it has one thread, no connection to Ray and no GPU
context. That is what makes a fork of it as good as a new process.
"""

import contextlib
import gc
import importlib
import json
import marshal
import os
import resource
import runpy
import select
import signal
import socket
import sys
import threading
from pathlib import Path

# NumPy and Arrow would each start threads as they are imported, which a fork would lack.
_ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}


def main(request: str) -> None:
    gc.disable()  # A search for garbage would write to every page that the workers are to share.
    from raysim.cluster.forking import head

    wanted, channel = json.loads(request), os.dup(1)
    os.dup2(2, 1)  # Ray prints too.
    listener, address = socket.socket(socket.AF_UNIX), f"{wanted['scratch']}/forks"
    listener.bind(address)
    Path(address).chmod(0o600)  # It asks for no token, and Ray opens the folder to every user.
    listener.listen(socket.SOMAXCONN)  # Launchers wait there until the imports are done.
    if os.fork() == 0:
        listener.close()
        head.main(channel, wanted["scratch"], address, wanted["cpus"], wanted["gpus"])
    os.close(channel)
    os.environ.update(_ONE_THREAD)
    for name in wanted["modules"]:
        importlib.import_module(name)
    gc.freeze()
    if launcher := _serve(listener):
        gc.enable()
        _become_worker(launcher)


def _serve(listener: socket.socket) -> socket.socket | None:
    """Returns in each child, with the connection to its launcher."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that none is left as a zombie.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        launcher = listener.accept()[0]
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return launcher
        launcher.close()
    return None


def _become_worker(launcher: socket.socket) -> None:
    streams = socket.recv_fds(launcher, 1, 3)[1]
    with launcher.makefile("rb") as request:
        pid, command, variables = marshal.load(request)
    if not (arguments := plain_worker(command)):
        return
    _take_place_of(pid, variables, streams)
    _reseed()
    launcher.sendall(b"\0")
    threading.Thread(target=_end_with, args=[launcher], daemon=True).start()
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def plain_worker(command: tuple[str, ...]) -> list[str] | None:
    """The worker's script and its arguments, unless it needs an environment of its own."""
    _, setup, script, *options = command
    is_known = (Path(setup).name, Path(script).name) == ("setup_worker.py", "default_worker.py")
    if not is_known or any(each.startswith("--serialized-runtime-env") for each in options):
        return None
    return [script, *(each for each in options if not each.startswith("--language="))]


def _take_place_of(pid: int, variables: dict[bytes, bytes], streams: list[int]) -> None:
    """Take on what the launcher inherited from Ray."""
    os.setpgid(0, 0)  # Ray may end a worker's whole group.
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
    os.chdir(f"/proc/{pid}/cwd")
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.prlimit(pid, resource.RLIMIT_NOFILE))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    # By this Ray has the kernel end a worker, and not Ray itself, when memory runs out.
    with contextlib.suppress(OSError):
        score = Path(f"/proc/{pid}/oom_score_adj").read_text()
        Path("/proc/self/oom_score_adj").write_text(score)


def _reseed() -> None:
    """Forks would all draw the same numbers. Python's own generator sees to that itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _end_with(launcher: socket.socket) -> None:
    with contextlib.suppress(OSError):
        launcher.recv(1)
    os._exit(1)
