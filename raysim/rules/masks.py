"""The part of the model that a segment's clients hold, as the server and the clients see it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raysim.job.user_code.seeding import seeded
from raysim.models.parameters import Parameters
from raysim.rules.rule import Rule, having
from raysim.util.errors import RunError

if TYPE_CHECKING:
    from torch import Tensor


def scale_of(rules: list[Rule], segment: str, number: int, parameters: Parameters) -> Tensor:
    """[parameters] The product of the rules' factors."""
    import torch

    product = torch.ones(parameters.size, dtype=torch.float64)
    for rule in having(rules, "parameter_scale"):
        if (scale := rule.parameter_scale(segment, number, parameters)) is not None:
            if not (isinstance(scale, torch.Tensor) and scale.shape == product.shape):
                raise RunError(f"{rule}.parameter_scale must return a tensor of the model's size.")
            product *= scale.cpu()
    return product


def mask_of(
    rules: list[Rule], segment: str, number: int, parameters: Parameters, seed: int
) -> Tensor:
    """[parameters] True where every rule's mask is. A random mask is the same at every call."""
    import torch

    held = torch.ones(parameters.size, dtype=torch.bool)
    for rule in having(rules, "parameter_mask"):
        with seeded(seed, number, purpose=f"mask of {segment}"):
            mask = rule.parameter_mask(segment, number, parameters)
        if mask is not None:
            if not (isinstance(mask, torch.Tensor) and mask.shape == held.shape):
                raise RunError(f"{rule}.parameter_mask must return a tensor of the model's size.")
            held &= mask.cpu() != 0
    return held
