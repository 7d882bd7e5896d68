"""Starting and ending processes so that none is left behind."""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import psutil

_SOCKET_FOLDER_LIMIT = 20  # Ray's socket paths add 85 bytes to it, and may have 103 to 107.


def with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """The processes and their descendants. Ask before ending any: an orphan cannot be traced."""
    family = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            family.update(process.children(recursive=True))
    return family


def end(processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    for _ in range(100):
        if not any(map(_is_alive, processes)):
            break
        psutil.wait_procs(processes, timeout=0.05)


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def scratch_folder() -> str:
    """A folder for Ray's logs and sockets. It also hides this Ray from other programs."""
    usual = tempfile.gettempdir()
    is_short = len(usual) + len("/rs12345678") <= _SOCKET_FOLDER_LIMIT or os.name == "nt"
    return tempfile.mkdtemp(prefix="rs", dir=usual if is_short else "/tmp")


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block ends, and undo any handler set within it.

    Interrupted halfway through starting or stopping, Ray leaves processes behind.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handlers: dict[int, Any] = {
        number: signal.signal(number, lambda received, _: held.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if held:
            signal.raise_signal(held[0])
