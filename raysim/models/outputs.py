"""Calling a module, and finding its predictions in what it returns."""

from typing import Any

from torch import Tensor, nn


def forward(module: nn.Module, x: Tensor) -> Any:
    output = module(x)
    # A closing `squeeze()` takes away the rows' axis too, when there is only one.
    is_squeezed = len(x) == 1 and isinstance(output, Tensor) and output.shape[:1] != (1,)
    return output[None] if is_squeezed else output


def main_output(output: Any) -> Tensor:
    """A model's predictions, if it returns more than those."""
    if isinstance(output, dict):
        output = output.get("logits", next(iter(output.values()), None))
    elif isinstance(output, tuple | list) and output:
        output = getattr(output, "logits", output[0])
    if not isinstance(output, Tensor):
        raise TypeError(f"the model must return a tensor, not {type(output).__name__}")
    return output
