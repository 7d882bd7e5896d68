"""From a job to its module, and the simplest built-in ones."""

import itertools
import math
from collections import OrderedDict

import safetensors.torch
import torch
from torch import Tensor, nn

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import seeded
from raysim.models.architectures.recurrent import Recurrent
from raysim.models.architectures.resnet import ResNet18
from raysim.models.copying import copied
from raysim.models.frozen import attach, names_of_frozen
from raysim.models.own import for_training, make_module
from raysim.models.pretrained import load_pretrained
from raysim.models.spec import ModelSpec

Layers = dict[str, nn.Module]


class Point(nn.Module):
    """A model that ignores its input and answers `w`. In doubles, so that worked values hold."""

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(dimensions, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return self.w.expand(len(x), -1)


def build(job: Job, data_summary: DataSummary, spec: ModelSpec | None = None) -> nn.Module:
    """The job's model, initialised from its seed or else with the weights of `spec`."""
    spec = spec or ModelSpec()
    with seeded(job.seed):
        module = copied(spec.module) if spec.module is not None else _module(job, data_summary)
    if spec.weights:
        saved, left = safetensors.torch.load(spec.weights), names_of_frozen(module)
        module.load_state_dict({n: saved[n] for n in saved if n not in left}, strict=False)
    attach(module, spec.frozen)
    return module


def _module(job: Job, data_summary: DataSummary) -> nn.Module:
    keys = job.model
    if data_summary.task == "quadratic":
        return Point(data_summary.outputs)
    if keys.is_users:
        return for_training(make_module(job))
    if keys.pretrained:
        return for_training(load_pretrained(keys, data_summary))
    if keys.kind == "resnet18":
        return ResNet18(data_summary.shape, data_summary.outputs, keys.norm == "group")
    if keys.kind == "lstm":
        return Recurrent(data_summary, keys.embedding or 0, keys.hidden or [])
    if keys.kind == "lenet":
        return nn.Sequential(OrderedDict(_lenet(data_summary.shape, data_summary.outputs)))
    layers = _dense(math.prod(data_summary.shape), keys.hidden or [], data_summary.outputs)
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
