"""A module's whole `state_dict` as safetensors."""

from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from raysim.util.errors import InputError, some_of


def as_safetensors(module: nn.Module) -> bytes:
    """A tied weight is saved under each of its names, so that it loads with `strict=True`."""
    state = {name: each for name, each in module.state_dict().items() if torch.is_tensor(each)}
    return safetensors.torch.save(
        {name: each.clone(memory_format=torch.contiguous_format) for name, each in state.items()}
    )


def read_weights(path: Path, module: nn.Module) -> None:
    """Load a safetensors file, which must hold exactly the module's weights."""
    where = f"model.weights: {path}"
    try:
        saved = safetensors.torch.load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{where} is not a safetensors file: {error}.") from None
    whole = module.state_dict(keep_vars=True)
    wanted = {name: each for name, each in whole.items() if torch.is_tensor(each)}
    # Most writers save a tied weight once, and some leave out BatchNorm's counter.
    by_tensor = {id(wanted[name]): saved[name] for name in saved if name in wanted}
    for name, tensor in wanted.items():
        if name not in saved and (id(tensor) in by_tensor or name.endswith("num_batches_tracked")):
            saved[name] = by_tensor.get(id(tensor), tensor)
    if saved.keys() != wanted.keys():
        extra = [name for name in saved if name not in wanted]
        lacking = [name for name in wanted if name not in saved]
        said = [
            f"{verb} {some_of(names)}"
            for verb, names in (("holds", extra), ("lacks", lacking))
            if names
        ]
        raise InputError(f"{where} {' and '.join(said)}; the model has {some_of([*wanted])}.")
    for name, tensor in saved.items():
        if tensor.shape != wanted[name].shape:
            raise InputError(
                f"{where} has {name} of shape {list(tensor.shape)}; "
                f"the model's is {list(wanted[name].shape)}."
            )
        if not tensor.isfinite().all() and wanted[name].isfinite().all():
            raise InputError(f"{where} has values in {name} that are not finite.")
    module.load_state_dict(whole | saved)
