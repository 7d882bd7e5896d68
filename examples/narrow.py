"""One segment trains only the first units of each hidden layer of a multilayer perceptron."""

import math
from dataclasses import dataclass

import torch

import raysim


@dataclass(frozen=True)
class Narrow(raysim.Rule):
    segment: str = "rural"
    width: float = 0.5

    def parameter_mask(self, segment, number, parameters):
        if segment != self.segment:
            return None
        mask = torch.ones(parameters.size, dtype=torch.bool)
        views = parameters.views(mask)
        layers = [name.removesuffix("weight") for name in views if name.endswith("weight")]
        for layer, following in zip(layers, layers[1:], strict=False):
            units = math.ceil(self.width * parameters.shapes[layer + "weight"][0])
            views[layer + "weight"][units:] = False
            views[layer + "bias"][units:] = False
            views[following + "weight"][:, units:] = False
        return mask
