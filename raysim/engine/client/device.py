"""The device that a host computes on: its settings, and the faults that are not a client's."""

import contextlib
import os
import re
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from raysim.engine.client.as_on_cpu import AsOnCpu
from raysim.job.schema.job import Job
from raysim.util.errors import MachineError

# By torch's words, as TorchScript and the CUDA libraries raise a plain RuntimeError.
_FAULTS = {
    r"CUDA (error: )?out of memory|CU[A-Z]+_STATUS_\w*ALLOC\w*_FAILED": (
        "The GPU ran out of memory. Put fewer actors on it with a larger gpus_per_actor, or use a "
        "smaller local.batch_size or model."
    ),
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|\bMemoryError: ": (
        "A client ran out of memory. Use fewer actors, or a smaller local.batch_size or model."
    ),
    r"CUDA error: ": (
        "The GPU failed, and this process can no longer use it. A common cause is a label or a "
        "token that is out of range: with gpus_per_actor = 0 the error names the client and the "
        "line."
    ),
}


def fault_of(error: Exception) -> MachineError | None:
    """The error that ends the run, if the machine was behind this one.

    To record such a client as `failed` would tell the audit that those with more rows drop out.
    """
    for words, meaning in _FAULTS.items():
        for line in f"{type(error).__name__}: {error}".splitlines():
            if re.search(words, line):
                return MachineError(f"{meaning} ({line.strip()})")
    return None


@contextlib.contextmanager
def computing(device: str, job: Job) -> Iterator[None]:
    """Goes around each call on a host, in the thread that makes it."""
    keys = job.model
    has_users_code = keys.is_external or keys.loss or keys.metrics or job.has_users_methods
    try:
        with AsOnCpu() if device == "cuda" and has_users_code else contextlib.nullcontext():
            yield
    except Exception as error:
        if not isinstance(error, MachineError) and (fault := fault_of(error)):
            raise fault from None
        raise


@contextlib.contextmanager
def repeatable(device: str) -> Iterator[None]:
    """On a GPU, the whole process uses deterministic kernels, and torch warns where it has none."""
    with contextlib.ExitStack() as stack:
        if device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            mode = torch.get_deterministic_debug_mode()
            stack.callback(torch.set_deterministic_debug_mode, mode)
            torch.set_deterministic_debug_mode(mode or "warn")
            cudnn = torch.backends.cudnn.flags(True, deterministic=True, allow_tf32=False)
            stack.enter_context(cudnn)
            # Fused attention is deterministic only in the mode in which other kernels raise.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield
