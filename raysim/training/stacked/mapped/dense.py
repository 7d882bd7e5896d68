"""Linear layers and embeddings, with the clients' axis shown."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from raysim.training.stacked.mapped.axis import Axis


def linear(axis: Axis, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if id(weight) not in axis.products:
        return None
    return through(axis, axis.shown(input), weight, None if bias is None else axis.shown(bias))


def through(axis: Axis, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x and the bias are shown, and the weights are as the module has them."""
    if id(weight) in axis.products:
        return axis.products[id(weight)].of(x, bias)
    weights = weight if axis.is_shared(weight) else axis.shown(weight)
    output = x.reshape(len(x), -1, x.shape[-1]) @ weights.mT
    return (output if bias is None else output + bias[:, None]).view(*x.shape[:-1], -1)


def embedding(
    axis: Axis, input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any
) -> Tensor | None:
    """The clients' tables as one.

    Under vmap's own rule, the padding row would train for all but the first client, and a token
    that is out of range would read another client's table.
    """
    if axis.is_shared(weight) or options.get("max_norm") or options.get("sparse"):
        return None
    tokens, tables = axis.shown(input), axis.shown(weight)
    clients, size = tables.shape[:2]
    firsts = torch.arange(clients, device=tokens.device).view(-1, *[1] * input.ndim) * size
    rows = (tokens + firsts).where((tokens >= 0) & (tokens < size), -1)
    vectors = functional.embedding(rows, tables.flatten(0, 1), **options)
    if padding_idx is None:
        return vectors
    return vectors.where(tokens[..., None] != padding_idx % size, vectors.detach())
