"""How much of a client's update is left once a rule has changed it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raysim.job.schema.method import overrides
from raysim.rules.rule import Rule

if TYPE_CHECKING:
    from torch import Tensor


def is_measured(rule: Rule) -> bool:
    """Whether its `upload` is measured on the clients, as a clip or a mask is.

    A correction that the server undoes, such as MIFA's, loses nothing. The tracer runs those.
    Nor is an attack measured: what counts is how far the server follows what was sent.
    """
    remembers = bool(rule.client_state or rule.server_state) and not is_only_personal(rule)
    is_correction = overrides(rule, "combine") or (remembers and rule.linear)
    return overrides(rule, "upload") and not (is_correction or rule.attacking_segments)


def is_only_personal(rule: Rule) -> bool:
    """Whether its state is for a client's own model, and not for the shared one."""
    steers = overrides(rule, "gradient_shift", "gradient", "loss_term", "combine", "step")
    return overrides(rule, "personal_models") and not steers


def surviving_part(upload: Tensor, update: Tensor) -> Tensor:
    """[clients] ⟨upload, update⟩ / ⟨update, update⟩, or 1 for a zero update."""
    import torch

    whole = torch.linalg.vecdot(update, update)
    part: Tensor = torch.linalg.vecdot(upload.to(update), update) / whole
    return part.nan_to_num(1, 1, 1)
