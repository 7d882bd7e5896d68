"""What every actor does about its own process."""

import ctypes
import gc
import os
import platform
from importlib import metadata
from typing import Any

import ray

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


def set_up_process(threads: int) -> None:
    """Load torch, keep it to this many threads, and have freed memory kept for the next step.

    By default glibc hands large blocks back to the system, and the page faults of getting them
    again take a third of a small model's round.
    """
    gc.disable()  # It would search the objects that torch makes over and over, and find nothing.
    import torch

    gc.freeze()
    gc.enable()
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, 128 * 2**20)


def location() -> dict[str, Any]:
    """Where this actor runs, for run.json."""
    node = ray.get_runtime_context().get_node_id()
    return {
        "node": node,
        "address": ray.util.get_node_ip_address(),
        "pid": os.getpid(),
        "raysim": metadata.version("raysim-fl"),
    }
