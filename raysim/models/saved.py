"""A module's weights as safetensors, and a peft adapter as peft saves one."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from raysim.models.frozen import as_arrays, names_of_frozen
from raysim.models.spec import Frozen
from raysim.util.errors import InputError, some_of


def as_safetensors(module: nn.Module, with_frozen: bool = True) -> bytes:
    """A tied weight is saved under each of its names, so that it loads with `strict=True`."""
    left = () if with_frozen else names_of_frozen(module)
    state = module.state_dict().items()
    return packed(
        {name: each for name, each in state if torch.is_tensor(each) and name not in left}
    )


def packed(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: each.clone(memory_format=torch.contiguous_format) for name, each in tensors.items()}
    )


def frozen_in(path: Path, like: Mapping[str, Frozen]) -> dict[str, Frozen] | None:
    """The weights of these names, if the file has them all."""
    if not path.exists():
        return None
    with safe_open(path, "pt") as file:
        if not like.keys() <= set(file.keys()):
            return None
        found = as_arrays({name: file.get_tensor(name).clone() for name in like})
    return {name: replace(each, is_written=like[name].is_written) for name, each in found.items()}


def save_adapter(module: nn.Module, folder: Path) -> None:
    """If it is a `PeftModel`."""
    if not ((peft := sys.modules.get("peft")) and isinstance(module, peft.PeftModel)):
        return
    partial = folder.with_name(f".{folder.name}.partial")
    # Left to itself, peft would ask the hub whether the embeddings were resized.
    module.save_pretrained(str(partial), save_embedding_layers=False)
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)


def read_weights(path: Path, module: nn.Module) -> None:
    """Load a safetensors file, which must hold the module's weights, or all that are not frozen."""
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
    if not (left := names_of_frozen(module)) & saved.keys():
        wanted = {name: each for name, each in wanted.items() if name not in left}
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
