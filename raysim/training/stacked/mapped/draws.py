"""Random numbers in a stack. Each client draws just what it would have drawn in the loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from raysim.models.spec import Mask
from raysim.training.stacked.mapped.axis import Axis

DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)
SAMPLERS = (
    *(torch.rand, torch.randn, torch.randint, torch.randperm, torch.bernoulli, Tensor.bernoulli),
    *(torch.rand_like, torch.randn_like, torch.randint_like, torch.normal),
)
_PLAIN = torch.contiguous_format
FILLERS = (Tensor.bernoulli_, Tensor.normal_, Tensor.uniform_, Tensor.exponential_)


def dropout(
    drop: Callable[..., Tensor],
    axis: Axis,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Tensor | None:
    if not (training and p):
        return None
    x = axis.shown(input)
    noise = noise_for(axis, x, p, next(axis.masks), drop)
    return x.mul_(noise) if inplace else x * noise


def noise_for(
    axis: Axis,
    x: Tensor,
    p: float,
    mask: Mask | None = None,
    drop: Callable[..., Tensor] = functional.dropout,
) -> Tensor:
    """What `drop` would multiply each client's part of x by. By default, rows come first."""
    order, along = mask or Mask(tuple(range(x.ndim - 1)), 0)
    layout = [0, *(at + 1 for at in order)]
    noise = torch.empty_permuted(x.shape, layout, dtype=x.dtype, device=x.device)
    # On a CPU this is all that dropout does, and the draws can go straight to their place.
    is_plain = x.is_cpu and drop is functional.dropout and p < 1
    parts = noise.unbind()

    def draw(place: int) -> None:
        own, rows = parts[place], axis.rows[place]
        if rows < axis.width and along is not None:
            own = own.zero_().narrow(along, 0, own.shape[along] * rows // axis.width)
        if is_plain:
            own.bernoulli_(1 - p)
        else:
            own.copy_(drop(torch.ones_like(own), p))

    axis.draws.in_turn(draw)
    return noise.div_(1 - p) if is_plain else noise


def sample(sampler: Callable[..., Tensor], axis: Axis, *args: Any, **kwargs: Any) -> Tensor:
    """Any other function that draws, called for one client after another."""
    if min(axis.rows) < axis.width or kwargs.get("generator"):
        raise NotImplementedError("Its draws would not be those of the loop.")
    if sampler in FILLERS and axis.is_shared(args[0]):
        raise NotImplementedError("The clients would fill the same tensor.")
    shown = [axis.shown(each).unbind() if isinstance(each, Tensor) else None for each in args]
    drawn: list[Tensor] = []

    def draw(place: int) -> None:
        pairs = zip(shown, args, strict=True)  # What is drawn depends on how the memory lies.
        own = (each[place].clone(memory_format=_PLAIN) if each else given for each, given in pairs)
        drawn.append(sampler(*own, **kwargs))

    axis.draws.in_turn(draw)
    made = torch.stack(drawn)
    return axis.shown(args[0]).copy_(made) if sampler in FILLERS else made


class DropoutInputs(TorchFunctionMode):
    """Notes each dropout's input in the loop, as its mask is drawn in the order of its memory."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[torch.Size, tuple[int, ...]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward:
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if func in DROPOUTS and kwargs["training"] and kwargs["p"]:
            self._seen.append((args[0].shape, args[0].stride()))
        return func(*args, **kwargs)

    def masks(self, on_fewer_rows: "DropoutInputs") -> tuple[Mask, ...]:
        masks = []
        for (shape, strides), (fewer, _) in zip(self._seen, on_fewer_rows._seen, strict=True):
            order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
            rows = (at for at, size in enumerate(shape) if size != fewer[at])
            masks.append(Mask(tuple(order), next(rows, None)))
        return tuple(masks)
