"""What a model costs a device: bytes to move, and arithmetic to train."""

from collections.abc import Callable

import torch
from torch import nn

from raysim.fleet.devices import ModelCost
from raysim.job.schema.job import Job
from raysim.models.flat import averaged, trainable
from raysim.models.spec import ModelSpec


def cost_of(
    job: Job, module: nn.Module, shape: tuple[int, ...], spec: ModelSpec, shared: int
) -> ModelCost:
    """`shared` is how many of the parameters are sent."""
    first = next(iter(trainable(module).values()))
    flops = spec.flops or flops_of(job, lambda: module.eval()(first.new_zeros(1, *shape)), 1)
    return ModelCost(
        size=shared * first.element_size(),
        buffers=sum(each.nbytes for each in averaged(module).values()),
        flops=3.0 * (flops or 0),  # The backward pass costs twice the forward one.
    )


def flops_of(job: Job, forward: Callable[[], object], rows: int) -> float | None:
    """For one of the rows that `forward` takes through the model, if a segment's speed is given in them."""
    if not any(segment.flops_per_second for segment in job.segments.values()):
        return None  # The counter takes a second to load.
    from torch.utils.flop_counter import FlopCounterMode

    # The counter does not know the fused recurrent layers, so they run as plain products.
    unfused = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)
    with torch.no_grad(), unfused, FlopCounterMode(display=False) as counter:
        forward()
    return max(1.0, counter.get_total_flops() / rows)
