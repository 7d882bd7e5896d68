"""A user's module, loss and metrics."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from raysim.job.schema.job import Job
from raysim.job.user_code.plugins import find
from raysim.job.user_code.tracebacks import described
from raysim.models.spec import TargetFormat
from raysim.util.errors import InputError


def make_module(job: Job) -> nn.Module:
    assert job.model.kind
    maker = find(job, "model.kind", job.model.kind)
    is_made = isinstance(maker, nn.Module)
    if is_made and any(each._backward_hooks for each in maker.parameters()):
        raise InputError(
            "model: torch cannot send the hooks on its weights to an actor. "
            "Pass a function that makes the model and registers them."
        )
    try:
        module = copied(maker) if is_made else maker(**job.model.args or {})
    except Exception as error:
        raise InputError(f"model.kind: the model cannot be made: {described(error)}") from None
    if not isinstance(module, nn.Module):
        raise InputError(f"model.kind: must return a torch.nn.Module, not {type(module).__name__}.")
    kinds = {each.dtype for each in module.parameters() if each.requires_grad}
    if not kinds or any(kind.is_complex for kind in kinds):
        raise InputError("model.kind: the model needs real parameters that are not all frozen.")
    # Updates are small differences, which half precision would round away.
    return module.cpu().double() if torch.float64 in kinds else module.cpu().float()


def copied(module: nn.Module, shared: Iterable[Tensor] = ()) -> nn.Module:
    """`deepcopy`, which refuses tensors that a forward pass left, and drops weights' hooks."""
    memo: dict[int, Any] = {id(each): each for each in shared}
    for layer in module.modules():
        for value in (*vars(layer).values(), *layer.buffers(recurse=False)):
            if isinstance(value, nn.UninitializedBuffer):
                memo[id(value)] = nn.UninitializedBuffer()
            elif isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    twin = copy.deepcopy(module, memo)
    for original, parameter in zip(module.parameters(), twin.parameters(), strict=True):
        for hook in (original._backward_hooks or {}).values() if parameter.requires_grad else ():
            parameter.register_hook(hook)
    return twin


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


@dataclass(frozen=True)
class Function:
    """A user's loss or metric: from a client's outputs and targets to one value, or one a row."""

    call: Callable[[Any, Tensor], Any]
    form: TargetFormat

    @staticmethod
    def of(
        job: Job, key: str, reference: str, form: TargetFormat, device: torch.device
    ) -> "Function":
        call = find(job, key, reference)
        call = call() if isinstance(call, type) else call
        return Function(
            copy.deepcopy(call).to(device) if isinstance(call, nn.Module) else call, form
        )

    def __call__(self, output: Any, y: Tensor) -> Tensor:
        """[] or [rows]"""
        main = main_output(output)
        if self.form == "like the output":
            y = y.to(main.dtype).reshape(main.shape)
        elif self.form != "stored":
            y = y.reshape(len(y)).to(main.dtype if self.form == "flat floats" else y.dtype)
        value = torch.as_tensor(self.call(output, y), device=main.device).to(main.dtype)
        if value.numel() == 1:
            return value.reshape(())
        if len(value) != len(y):
            raise ValueError(f"it must return one value, or one a row, not {list(value.shape)}")
        return value.reshape(len(y), -1).mean(1)
