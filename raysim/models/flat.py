"""A module's state as two vectors, which is how models and updates travel.

One has the parameters that train, a tied one once. The other has the buffers, in doubles. Frozen
parameters are in neither: they stay as the module was made.
"""

import warnings

import torch
from torch import Tensor, nn

from raysim.models.parameters import Parameters
from raysim.util.arrays import Array


def trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in module.named_parameters() if each.requires_grad}


def first_trainable(module: nn.Module) -> nn.Parameter:
    """It has the type and the device of them all."""
    return next(each for each in module.parameters() if each.requires_grad)


def read_only(array: Array, device: torch.device | str = "cpu") -> Tensor:
    """A tensor that may share memory with Ray's object store, so it must never be written."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device)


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


def flatten_buffers(buffers: dict[str, Tensor], *leading: int) -> Tensor:
    """[*leading, buffers] A copy."""
    pieces = [each.detach().reshape(*leading, -1).double() for each in buffers.values()]
    return torch.cat(pieces, -1) if pieces else torch.empty(*leading, 0, dtype=torch.float64)


class Layout(Parameters):
    """Where each of a module's tensors lies in the two vectors."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__({name: each.shape for name, each in trainable(module).items()})
        self._buffers = {name: (each.shape, each.dtype) for name, each in averaged(module).items()}

    def buffers(self, flat: Tensor) -> dict[str, Tensor]:
        """[..., buffers] as new tensors of their own types."""
        pieces = flat.split_with_sizes([shape.numel() for shape, _ in self._buffers.values()], -1)
        return {
            name: (piece if kind.is_floating_point else piece.round())
            .to(kind, copy=True, memory_format=torch.contiguous_format)
            .view((*flat.shape[:-1], *shape))
            for (name, (shape, kind)), piece in zip(self._buffers.items(), pieces, strict=True)
        }

    @torch.no_grad()
    def assign(self, module: nn.Module, parameters: Tensor, buffers: Tensor) -> None:
        own = dict(module.named_parameters()) | dict(module.named_buffers())
        for name, values in (self.views(parameters) | self.buffers(buffers)).items():
            own[name].copy_(values)
