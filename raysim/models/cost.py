"""What a model costs a device: bytes to move, and arithmetic to train."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from raysim.fleet.devices import ModelCost
from raysim.job.schema import Job


def cost_of(job: Job, module: nn.Module, shape: tuple[int, ...]) -> ModelCost:
    size = sum(parameter.nbytes for parameter in module.parameters())
    if not any(segment.flops_per_second for segment in job.segments.values()):
        return ModelCost(size)  # The counter takes a second to load.
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(next(module.parameters()).new_zeros(1, *shape))
    # The backward pass costs twice the forward one.
    return ModelCost(size, 3.0 * max(1, counter.get_total_flops()))
