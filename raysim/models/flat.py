"""A module's state as two vectors, which is how models and updates travel.

One has the parameters that train, a tied one once. The other has the buffers, in doubles. Frozen
parameters are in neither: they stay as the module was made.
"""

from collections import Counter

import torch
from torch import Tensor, nn

from raysim.util.errors import InputError


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in module.named_parameters() if each.requires_grad}


def averaged(module: nn.Module) -> dict[str, Tensor]:
    """The buffers that are saved with the module. One with infinities is a mask, and fixed."""
    saved = module.state_dict().keys() if any(True for _ in module.buffers()) else ()
    return {
        name: buffer
        for name, buffer in module.named_buffers()
        if name in saved and not buffer.is_complex() and buffer.isfinite().all()
    }


def flatten(module: nn.Module) -> Tensor:
    """[parameters] A copy."""
    return torch.cat([each.detach().reshape(-1) for each in trainable(module).values()])


def flatten_buffers(buffers: dict[str, Tensor]) -> Tensor:
    """[buffers] A copy."""
    pieces = [each.detach().reshape(-1).double() for each in buffers.values()]
    return torch.cat(pieces) if pieces else torch.empty(0, dtype=torch.float64)


class Layout:
    """Where each of a module's tensors lies in the two vectors."""

    def __init__(self, module: nn.Module) -> None:
        self.shapes = {name: each.shape for name, each in trainable(module).items()}
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        self._buffers = {name: (each.shape, each.dtype) for name, each in averaged(module).items()}

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """[..., parameters] cut into the module's parameters, by name. They share its memory."""
        pieces = zip(self.shapes.items(), flat.split_with_sizes(self._sizes, -1), strict=True)
        return {name: piece.view((*flat.shape[:-1], *shape)) for (name, shape), piece in pieces}

    def buffers(self, flat: Tensor) -> dict[str, Tensor]:
        """[buffers] as new tensors of their own types."""
        pieces = flat.split_with_sizes([shape.numel() for shape, _ in self._buffers.values()])
        return {
            name: (piece if kind.is_floating_point else piece.round())
            .to(kind, copy=True)
            .view(shape)
            for (name, (shape, kind)), piece in zip(self._buffers.items(), pieces, strict=True)
        }

    @torch.no_grad()
    def assign(self, module: nn.Module, parameters: Tensor, buffers: Tensor) -> None:
        own = dict(module.named_parameters()) | dict(module.named_buffers())
        for name, values in (self.views(parameters) | self.buffers(buffers)).items():
            own[name].copy_(values)


def shared_parameters(module: nn.Module, own_layers: int | None) -> int:
    """How many come before the last so many layers. A layer is a module with parameters."""
    sizes: Counter[str] = Counter()
    for name, each in trainable(module).items():
        sizes[name.rpartition(".")[0]] += each.numel()
    if (own_layers or 0) >= len(sizes):
        raise InputError(
            f"algorithm.layers: the model has {len(sizes)}, so keeping {own_layers} on the client "
            'leaves nothing to share. Keep fewer, or use a deeper model, such as "mlp".'
        )
    return sum([*sizes.values()][: len(sizes) - (own_layers or 0)])
