"""A module's parameters as one vector, which is how models and updates travel."""

from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from raysim.arrays import Array
from raysim.errors import InputError


def flatten(module: nn.Module) -> Tensor:
    """[parameters] A copy."""
    return torch.cat([parameter.detach().reshape(-1) for parameter in module.parameters()])


def views(flat: Tensor, module: nn.Module) -> dict[str, Tensor]:
    """[..., parameters] cut into the module's parameters, by name. They share its memory."""
    shapes = {name: parameter.shape for name, parameter in module.named_parameters()}
    pieces = flat.split([shape.numel() for shape in shapes.values()], dim=-1)
    return {
        name: piece.view(*flat.shape[:-1], *shape)
        for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
    }


def assign(module: nn.Module, flat: Tensor) -> None:
    module.load_state_dict(views(flat, module))


def as_safetensors(flat: Tensor, module: nn.Module) -> bytes:
    return safetensors.torch.save(
        {name: view.clone() for name, view in views(flat, module).items()}
    )


def read_weights(path: Path, module: nn.Module) -> Array:
    """[parameters] The weights in a safetensors file, which must be exactly the module's."""
    where = f"model.weights: {path}"
    try:
        saved = safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{where} is not a safetensors file: {error}.") from None
    wanted = module.state_dict()
    if saved.keys() != wanted.keys():
        raise InputError(
            f"{where} holds {', '.join(saved) or 'nothing'}; the model has {', '.join(wanted)}."
        )
    for name, tensor in saved.items():
        if tensor.shape != wanted[name].shape:
            raise InputError(
                f"{where} has {name} of shape {list(tensor.shape)}; "
                f"the model's is {list(wanted[name].shape)}."
            )
        if not tensor.isfinite().all():
            raise InputError(f"{where} has values in {name} that are not finite.")
    module.load_state_dict(saved)
    return flatten(module).numpy()
