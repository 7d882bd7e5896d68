"""The float types of a forward pass, where they are not those in which the weights are kept."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from raysim.models.flat import first_trainable


@dataclass(frozen=True)
class Precision:
    autocast: bool = False  # to bfloat16
    has_other_frozen: bool = False  # whether frozen weights have another type than the others

    def run(self, module: nn.Module, forward: Callable[[], Any]) -> Any:
        """What `forward` returns comes back in the type of the weights that train."""
        if not (self.autocast or self.has_other_frozen):
            return forward()
        like = first_trainable(module)
        autocast = torch.autocast(like.device.type, torch.bfloat16, enabled=self.autocast)
        with self._frozen_as(like.dtype, module), autocast:
            output = forward()
        return tree_map_only(
            Tensor, lambda each: each.to(like.dtype) if each.is_floating_point() else each, output
        )

    @contextlib.contextmanager
    def _frozen_as(self, kind: torch.dtype, module: nn.Module) -> Iterator[None]:
        """Autocast takes matrices as they are, and needs only the vectors of norms and biases."""
        others = [
            (layer, name, each)
            for layer in module.modules()
            for name, each in layer.named_parameters(recurse=False)
            if each.is_floating_point()
            and each.dtype != kind
            and not (self.autocast and each.dtype == torch.bfloat16 and each.ndim > 1)
        ]
        cast = {each: each.to(kind) for each in {each for _, _, each in others}}
        try:
            for layer, name, each in others:
                setattr(layer, name, nn.Parameter(cast[each], requires_grad=False))
            yield
        finally:
            for layer, name, each in others:
                setattr(layer, name, each)
