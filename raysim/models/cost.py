"""What a model costs a device: bytes to move, and arithmetic to train."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from raysim.fleet.devices import ModelCost
from raysim.job.schema.job import Job
from raysim.models.flat import averaged, first_trainable
from raysim.models.spec import ModelSpec


def cost_of(
    job: Job, module: nn.Module, shape: tuple[int, ...], spec: ModelSpec, shared: int
) -> ModelCost:
    """`shared` is how many of the parameters are sent."""
    first = first_trainable(module)
    flops = spec.flops or flops_of(job, lambda: module.eval()(first.new_zeros(1, *shape)), 1)
    return ModelCost(
        size=shared * first.element_size(),
        buffers=sum(each.nbytes for each in averaged(module).values()),
        flops=3.0 * (flops or 0),  # The backward pass costs twice the forward one.
    )


def flops_of(job: Job, forward: Callable[[], object], rows: int) -> float | None:
    """For one of the rows that `forward` takes, if a segment's speed is given in operations."""
    if not any(segment.flops_per_second for segment in job.segments.values()):
        return None  # The counter takes a second to load.
    from torch.utils.flop_counter import FlopCounterMode

    formulas = {torch.ops.aten._trilinear: _bilinear_flops}
    with _unfused(), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        forward()
    return max(1.0, counter.get_total_flops() / rows)


@contextlib.contextmanager
def _unfused() -> Iterator[None]:
    """Recurrent layers and attention run as plain products. Fused, they would count as free."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            torch.enable_grad(),  # A scripted transformer layer heeds only this.
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
            sdpa_kernel(SDPBackend.MATH),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


def _bilinear_flops(x: torch.Size, weight: torch.Size, *_: object, **__: object) -> int:
    """From the shapes of `nn.Bilinear`'s first input and of its weight."""
    outputs, first, second = weight
    return 2 * x[0] * outputs * (first + 1) * second
