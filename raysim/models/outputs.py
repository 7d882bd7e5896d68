"""Finding a model's predictions, and its own loss, in what it returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from raysim.models.spec import OutputKey


def named_outputs(output: Any) -> dict[OutputKey, Any]:
    """Its parts, by name where they have names and else by place. A lone tensor has none."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    fields = dataclasses.fields(output) if dataclasses.is_dataclass(output) else ()
    return {field.name: getattr(output, field.name) for field in fields}


def usual_key(parts: Mapping[OutputKey, Any]) -> OutputKey | None:
    return "logits" if "logits" in parts else next(iter(parts), None)


def main_output(output: Any, key: OutputKey | None = None) -> Tensor:
    """A model's predictions, if it returns more than those."""
    # Some models return several outputs only while they train, or only while they do not.
    if not isinstance(output, Tensor) and (parts := named_outputs(output)):
        output = parts[key if key in parts else usual_key(parts)]  # type: ignore[index]
    if not isinstance(output, Tensor):
        raise TypeError(f"the model must return a tensor, not {type(output).__name__}")
    return output


def own_loss(output: Any) -> Tensor | None:
    """What it calls `loss`, or a single number that comes first."""
    parts = named_outputs(output)
    loss = parts.get("loss", parts.get(0))
    return loss if isinstance(loss, Tensor) and ("loss" in parts or not loss.ndim) else None
