"""BatchNorm on a single value, which has no variance, and which torch refuses."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def allow_lone_values(module: nn.Module) -> None:
    """Call it once the module is in the mode in which it will stay."""
    for layer in module.modules():
        if isinstance(layer, _BatchNorm) and layer.running_mean is None:
            twice = _Twice()
            layer.register_forward_pre_hook(twice.before)
            layer.register_forward_hook(twice.after)
        elif isinstance(layer, _BatchNorm) and layer.training:
            layer.register_forward_pre_hook(_use_running_statistics)


def _is_lone(x: Tensor) -> bool:
    return x.numel() == x.shape[1]


def _use_running_statistics(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    layer.training = not _is_lone(inputs[0])


class _Twice:
    """With no running statistics, the value is its own mean, so the layer gives its bias."""

    def before(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        self._is_doubled = _is_lone(inputs[0])
        return torch.cat([inputs[0], inputs[0]]) * 0 if self._is_doubled else None

    def after(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return output[:1] if self._is_doubled else output
