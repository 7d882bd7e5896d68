"""A client's credit: how far a round's update follows its own, under any aggregate.

It is the derivative of the aggregate by that client's update, averaged over the coordinates. With v
a vector of ±1, one backward pass of ⟨aggregate, v⟩, times v, estimates it for all clients at once.
That is exact for a rule that acts by coordinate, and for a weighted sum it is the weight.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raysim.util.arrays import Floats, Ints

# From the uploads in some order, and that order of the cohort's places, to the round's update.
Aggregate = Callable[[Tensor, Ints], Tensor]


def credit_of(
    aggregate: Aggregate, updates: Tensor, made: Tensor, masked: bool, draws: np.random.Generator
) -> Floats | None:
    """[clients] `None` where the derivative says nothing.

    `made` is what the rule made of the [clients, parameters] `updates`. If they are `masked`, a
    client's credit is averaged over the coordinates that it sent.
    """
    signs = updates.new_tensor(draws.choice([-1.0, 1.0], updates.shape[1]))
    # Shuffled, as a tie goes to a place in the cohort, and would always go to the same client.
    for order in (draws.permutation(len(updates)), np.arange(len(updates))):
        if (slopes := _slopes(aggregate, updates, made, signs, order)) is not None:
            break
    else:
        return None
    # A median ignores a client, and is wholly explained by the others. A clip in one dimension
    # seems to ignore it, and then a part of the update is left unexplained.
    explained, scale = (slopes * updates).sum(), float(made.norm() + updates.norm(dim=1).min())
    is_explained = abs(float(explained - made @ signs)) <= 1e-3 * scale
    steepest = slopes.abs().amax(dim=1)
    if not (is_explained or steepest.min() > 1e-6 * steepest.max()):
        return None
    parts = slopes.mul_(signs)
    totals = parts.sum(0)
    noise = 2 * float(totals.std()) / len(totals) ** 0.5 if len(totals) > 1 else 0.0
    if not float(totals.mean()) > noise:
        return None
    if masked:
        sent = updates != 0
        parts = parts * sent * (sent.shape[1] / sent.sum(1, keepdim=True).clamp(min=1))
    credit: Floats = parts.mean(1, dtype=torch.float64).numpy()
    return credit


def _slopes(
    aggregate: Aggregate, updates: Tensor, made: Tensor, signs: Tensor, order: Ints
) -> Tensor | None:
    """[clients, parameters] `None` if there is no derivative, or the order changes the result."""
    leaves = updates.detach().requires_grad_()
    try:
        with torch.enable_grad():
            again = aggregate(leaves[order], order).to(made)
            (slopes,) = torch.autograd.grad(again @ signs, leaves)
    except Exception:  # It left torch, or wrote into what autograd needs. The real call went well.
        return None
    is_same = (again.detach() - made).norm() <= 1e-4 * updates.norm(dim=1).max()
    return slopes if is_same and slopes.isfinite().all() else None
