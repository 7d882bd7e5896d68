"""The built-in models. Each is a plain `nn.Sequential`, or the one weight of a quadratic."""

import itertools
import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from raysim.data.shards import Census
from raysim.draws import Draws
from raysim.job.schema import Job

Layers = dict[str, nn.Module]


class Point(nn.Module):
    """A model that ignores its input and answers `w`. In doubles, so that worked values hold."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(dimensions, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return self.w.expand(len(x), -1)


def build(job: Job, census: Census) -> nn.Module:
    """The job's model, initialised from its seed. Torch's global generator is left as it was."""
    if census.task == "quadratic":
        return Point(census.outputs)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(Draws(job.seed, "model").bits()[0]))
        if job.model.kind == "lenet":
            layers = _lenet(census.shape, census.outputs)
        else:
            layers = _dense(math.prod(census.shape), job.model.hidden or [], census.outputs)
    return nn.Sequential(OrderedDict(layers))


def _dense(inputs: int, hidden: list[int], outputs: int) -> Layers:
    layers: Layers = {"flatten": nn.Flatten()}
    widths = [inputs, *hidden]
    for number, (before, after) in enumerate(itertools.pairwise(widths), 1):
        layers[f"hidden{number}"] = nn.Linear(before, after)
        layers[f"relu{number}"] = nn.ReLU()
    return layers | {"output": nn.Linear(widths[-1], outputs)}


def _lenet(shape: tuple[int, ...], outputs: int) -> Layers:
    channels, height, width = shape
    layers: Layers = {}
    for number, filters in enumerate((6, 16), 1):
        layers[f"conv{number}"] = nn.Conv2d(channels, filters, 5)
        layers[f"conv_relu{number}"] = nn.ReLU()
        layers[f"pool{number}"] = nn.MaxPool2d(2)
        channels, height, width = filters, (height - 4) // 2, (width - 4) // 2
    return layers | _dense(channels * height * width, [120, 84], outputs)
