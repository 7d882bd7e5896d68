"""HeteroFL (Diao et al. 2021): a segment with `width` trains a narrower copy of the model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from raysim.job.schema.registry import BORROWED
from raysim.models.parameters import Parameters
from raysim.rules.rule import Rule
from raysim.rules.views import Cohort, Memory
from raysim.util.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class HeteroFL(Rule):
    """It holds ⌈rC⌉ of each hidden layer's C units, whose outputs are scaled by 1 / r.

    Each parameter is averaged over the clients that hold it.
    """

    widths: dict[str, float] = field(default_factory=dict, metadata=BORROWED)  # by segment

    conflicts = {
        "privacy": "one client can be all of a parameter's average",
        **dict.fromkeys(("fedbuff", "fedasync"), "it is defined for whole rounds"),
        **dict.fromkeys(
            ("population", "fedau", "segments", "inverse", "fednova", "afl"),
            "its average needs weights that sum to 1",
        ),
        **dict.fromkeys(
            ("fedvarp", "scaffold", "feddyn", "ditto", "fedper"),
            "their state is of the whole model",
        ),
    }

    def first_unit(self, number: int) -> int:
        return 0

    def kept_parameters(self, parameters: Parameters) -> Iterable[str]:
        _layers(parameters)  # So that a model which it cannot narrow is refused before the run.
        return ()

    def parameter_mask(self, segment: str, number: int, parameters: Parameters) -> Tensor:
        import torch

        mask, layers = torch.ones(parameters.size, dtype=torch.bool), _layers(parameters)
        views = parameters.views(mask)
        for layer, following in itertools.pairwise(layers):
            units = parameters.shapes[layer[0]][0]
            held = math.ceil(round(self.widths.get(segment, 1) * units, 9))
            is_out = (torch.arange(units) - self.first_unit(number)) % units >= max(1, held)
            for name in layer:
                views[name][is_out] = False
            inputs = views[following[0]]  # After a convolution, each unit is a block of them.
            inputs[:, is_out.repeat_interleave(inputs.shape[1] // units)] = False
        return mask

    def parameter_scale(self, segment: str, number: int, parameters: Parameters) -> Tensor | None:
        import torch

        scale = torch.ones(parameters.size, dtype=torch.float64)
        for layer in _layers(parameters)[:-1]:
            for name in layer:
                parameters.views(scale)[name].fill_(1 / self.widths.get(segment, 1))
        return scale

    def aggregate(
        self, updates: Tensor, weights: Tensor, cohort: Cohort, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        import torch

        segments, place = torch.from_numpy(cohort.segment).unique(return_inverse=True)
        masks = (
            self.parameter_mask(cohort.segment_names[at], cohort.number, cohort.parameters)
            for at in segments
        )
        held = torch.stack([*masks]).to(updates)
        totals = weights.new_zeros(len(held)).index_add(0, place, weights) @ held
        inverse = torch.where(totals != 0, 1 / totals, 0)
        # A client's credit is its mean part of the parameters that it holds.
        return weights @ updates * inverse, weights * (held @ inverse / held.sum(1))[place]


def _layers(parameters: Parameters) -> list[list[str]]:
    """Each linear or convolutional layer's names: its weight, and its bias if it has one."""
    layers, shapes = list[list[str]](), parameters.shapes
    for name, shape in shapes.items():
        before = layers[-1][0] if layers else None
        if before and name == f"{before.removesuffix('weight')}bias":
            layers[-1].append(name)
        elif (
            name.endswith("weight")
            and len(shape) > 1
            and (before is None or _follows(shape, shapes[before]))
        ):
            layers.append([name])
        else:
            raise InputError(
                f"algorithm.name: only a chain of linear and convolutional layers can be made "
                f"narrower, and the model's {name} is not part of one."
            )
    if len(layers) < 2:
        raise InputError("algorithm.name: the model has no hidden layer to make narrower.")
    return layers


def _follows(shape: tuple[int, ...], before: tuple[int, ...]) -> bool:
    is_flattened = len(shape) == 2 < len(before)
    return shape[1] % before[0] == 0 if is_flattened else shape[1] == before[0]
