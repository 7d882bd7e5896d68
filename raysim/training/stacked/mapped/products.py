"""Weights that only linear layers use. Autograd never holds them, nor their gradient."""

from typing import Any

import torch
from torch import Tensor

from raysim.training.stacked.parameter import Parameter


class Products:
    """Gathers the inputs and descents of every use in one pass, and then takes one step."""

    def __init__(self, name: str, parameter: Parameter, anchor: Tensor) -> None:
        """A gradient must be asked for `anchor`, so that autograd comes by even a first layer."""
        self.name, self.parameter, self._anchor = name, parameter, anchor
        self.uses: list[tuple[Tensor, Tensor]] = []

    def of(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """[clients, ..., outputs] from [clients, ..., inputs] and a [clients, outputs] bias."""
        rows = x if x.ndim == 3 else x.reshape(len(x), -1, x.shape[-1])
        output: Tensor = _Product.apply(rows, bias, self._anchor, self)  # type: ignore[no-untyped-call]
        return output if x.ndim == 3 else output.view(*x.shape[:-1], -1)

    def step(self) -> None:
        parts = zip(*self.uses, strict=True)
        self.parameter.step_from(*(torch.cat(each, 1) if each[1:] else each[0] for each in parts))
        self.uses = []


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, _: Tensor, products: Products) -> Tensor:
        ctx.save_for_backward(x)
        ctx.products, output = products, products.parameter.forward(x)
        return output if bias is None else output.add_(bias[:, None])

    @staticmethod
    def backward(ctx: Any, *descents: Tensor) -> tuple[Tensor | None, ...]:
        descent, (of_x, of_bias, *_) = descents[0].contiguous(), ctx.needs_input_grad
        ctx.products.uses.append((descent, *ctx.saved_tensors))
        earlier = ctx.products.parameter.backward(descent) if of_x else None
        return earlier, descent.sum(1) if of_bias else None, None, None
