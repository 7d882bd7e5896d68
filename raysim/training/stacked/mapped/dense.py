"""Linear layers, with the clients' axis shown."""

from torch import Tensor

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
