"""What happens to each torch function that the module calls in a stack.

Most are handed to vmap, with the clients' parameters in place of the module's. Those in `_OWN` are
the few that vmap cannot map, maps slowly, or would draw for without regard to the client. Each gets
the function's arguments and returns [clients, ...] tensors, or `None` to leave it to vmap.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from raysim.training.stacked.mapped import attention, channels, dense, draws, recurrent
from raysim.training.stacked.mapped.axis import Axis

_OWN: dict[Any, Callable[..., Any]] = {
    functional.linear: dense.linear,
    functional.embedding: dense.embedding,
    functional.scaled_dot_product_attention: attention.dot_product,
    functional.multi_head_attention_forward: attention.self_attention,
    functional.conv2d: channels.conv2d,
    functional.group_norm: channels.group_norm,
    functional.batch_norm: channels.batch_norm,
    **{each: partial(channels.pool, each) for each in channels.POOLS},
    **{each: partial(recurrent.layers, cell) for each, cell in recurrent.LAYERS.items()},
    **{each: partial(recurrent.one_step, cell) for each, cell in recurrent.CELLS.items()},
    **{each: partial(draws.dropout, each) for each in draws.DROPOUTS},
    **{each: partial(draws.sample, each) for each in (*draws.SAMPLERS, *draws.FILLERS)},
}
# These give the same for the module's parameter as for a client's.
_DESCRIBING = {
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__),
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
}


class AsClients(TorchFunctionMode):
    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self._axis = axis

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        axis, kwargs = self._axis, kwargs or {}
        if func in _DESCRIBING:
            return func(*args, **kwargs)
        if func in _OWN and axis.is_innermost:
            with axis.outside():
                made = _OWN[func](axis, *args, **kwargs)
            if made is not None:
                return axis.hidden(made)
        if func is functional.multi_head_attention_forward:  # The calls within it come here too.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        args, kwargs = axis.as_clients(args), {k: axis.as_clients(v) for k, v in kwargs.items()}
        if func is Tensor.view and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape  # What is one block for a lone client may not be in a stack.
        return func(*args, **kwargs)
