"""The rules' changes to the clients' training targets, wherever those are read."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raysim.rules.rule import Rule
from raysim.util.arrays import Ints


@dataclass(frozen=True)
class Relabelling:
    rules: list[Rule]  # those that have the hook
    segment_sizes: dict[str, int]
    outputs: int

    def __call__(self, y: Tensor, clients: Ints) -> Tensor:
        """`clients` says whose each entry of y's first dimension is."""
        names, y = [*self.segment_sizes], y.clone()
        segment = np.cumsum([*self.segment_sizes.values()]).searchsorted(clients, "right")
        for each in np.unique(segment).tolist():
            own = torch.from_numpy(segment == each).to(y.device)
            for rule in self.rules:
                made = rule.relabel(y[own], names[each], self.outputs)
                if not (isinstance(made, Tensor) and made.shape == y[own].shape):
                    raise TypeError(f"{rule}.relabel must return a tensor of y's shape")
                y[own] = made.to(y)
        return y
