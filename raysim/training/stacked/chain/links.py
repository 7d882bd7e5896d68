"""A module read as a chain of layers that have a stacked form, or the reason why it is not one."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.modules.lazy import LazyModuleMixin

from raysim.models.builtin import Point
from raysim.training.stacked.parameter import Parameter
from raysim.training.trainer import Unstackable

POINTWISE = (nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d)


class Reshape(nn.Module):
    """Stands for any call that only gives each row another shape."""


_AS_MODULES: dict[Any, Callable[..., nn.Module]] = {
    **dict.fromkeys(("relu", torch.relu, functional.relu), nn.ReLU),
    **dict.fromkeys(("tanh", torch.tanh), nn.Tanh),
    **dict.fromkeys(("sigmoid", torch.sigmoid), nn.Sigmoid),
    functional.leaky_relu: nn.LeakyReLU,
    functional.gelu: nn.GELU,
    functional.silu: nn.SiLU,
    functional.max_pool2d: nn.MaxPool2d,
    **dict.fromkeys(
        ("log_softmax", torch.log_softmax, functional.log_softmax),
        lambda dim, **_: nn.LogSoftmax(dim),
    ),
    **dict.fromkeys(
        ("view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "float"),
        lambda *_, **__: Reshape(),
    ),
    **dict.fromkeys((torch.flatten, torch.reshape, torch.squeeze), lambda *_, **__: Reshape()),
}


@dataclass(frozen=True)
class Link:
    prefix: str  # of its parameters' names
    module: nn.Module
    before: tuple[int, ...]  # the shape of a row that goes in
    after: tuple[int, ...]

    @property
    def learns(self) -> bool:
        return isinstance(self.module, nn.Linear | nn.Conv2d | Point)

    def own(self, named: Mapping[str, Parameter]) -> dict[str, Parameter]:
        return {
            name: named[self.prefix + name]
            for name in self.module._parameters
            if self.prefix + name in named
        }


def chain_of(module: nn.Module, shape: tuple[int, ...]) -> list[Link]:
    if isinstance(module, Point):
        return [Link("", module, shape, shape)]
    x = next(module.parameters()).new_zeros(3, *shape)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        if any(isinstance(layer, LazyModuleMixin) for layer in module.modules()):
            module.eval()(x)  # They become ordinary layers at their first call.
        _check_plain(module)
        links = [link for link in _links(module, x) if not _does_nothing(link)]
    for link in links:
        _check_link(link)
    learning = [link.prefix for link in links if link.learns]
    owners = {name.rpartition(".")[0] for name, _ in module.named_parameters()}
    if sorted(prefix.removesuffix(".") for prefix in learning) != sorted(owners):
        raise Unstackable("some of its weights are tied, used twice or not used")
    for at in range(len(links) - 1):
        # The two commute, and after pooling there are fewer values to rectify.
        first, second = links[at : at + 2]
        if isinstance(first.module, nn.ReLU) and isinstance(second.module, nn.MaxPool2d):
            links[at : at + 2] = second, Link("", first.module, second.after, second.after)
    return links


def _check_plain(module: nn.Module) -> None:
    if any(not each.requires_grad for each in module.parameters()):
        raise Unstackable("some of its weights are frozen")
    if any(True for _ in module.buffers()):
        raise Unstackable("it keeps buffers")


def _links(module: nn.Module, x: Tensor) -> Iterator[Link]:
    if all(type(layer).__module__.startswith("torch.nn.") for layer in module.modules()):
        for prefix, layer in _leaves(module, ""):
            _check_known(layer)
            before, x = x, layer(x)
            yield _link(prefix, layer, before, x)
        return
    try:
        graph = fx.Tracer().trace(module.train())
    except Exception:
        raise Unstackable("its forward depends on the values or shapes that it is given") from None
    running = fx.Interpreter(module, garbage_collect_values=False, graph=graph)
    running.run(x)
    values, last = running.env, None
    for node in graph.nodes:
        inputs = [each for each in node.all_input_nodes if isinstance(values[each], Tensor)]
        if node.op == "placeholder" or not isinstance(values[node], Tensor):
            if node.op == "output" or (inputs and not _reads_shape(node)):
                raise Unstackable(f"{_name(module, node)} has no stacked form")
            last = last or node
        elif inputs != [last] or node.args[:1] != (last,):
            raise Unstackable("its forward is not one chain of layers")
        elif node.op != "output":
            prefix = f"{node.target}." if node.op == "call_module" else ""
            yield _link(prefix, _as_module(module, node), values[inputs[0]], values[node])
            last = node


def _leaves(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    if type(module) is not nn.Sequential:
        yield prefix, module
        return
    for name, child in module._modules.items():
        assert child is not None
        yield from _leaves(child, f"{prefix}{name}.")


def _reads_shape(node: fx.Node) -> bool:
    return node.target in ("size", "dim") or (node.target is getattr and node.args[1] == "shape")


def _name(module: nn.Module, node: fx.Node) -> str:
    if node.op == "call_module":
        return type(module.get_submodule(str(node.target))).__name__
    if node.op == "output":
        return "returning several values"
    return (
        "indexing"
        if node.target is operator.getitem
        else getattr(node.target, "__name__", str(node.target))
    )


def _as_module(module: nn.Module, node: fx.Node) -> nn.Module:
    if node.op == "call_module":
        layer = module.get_submodule(str(node.target))
    elif node.target in _AS_MODULES:
        layer = _AS_MODULES[node.target](*node.args[1:], **node.kwargs)
    else:
        raise Unstackable(f"{_name(module, node)} has no stacked form")
    _check_known(layer)
    return layer


def _check_known(layer: nn.Module) -> None:
    known = (nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.LogSoftmax, nn.Flatten, nn.Unflatten, Reshape)
    is_idle = type(layer) is nn.Identity or (isinstance(layer, _DROPOUTS) and not layer.p)
    if type(layer) not in (*known, *POINTWISE) and not is_idle:
        raise Unstackable(f"{type(layer).__name__} has no stacked form")


def _link(prefix: str, layer: nn.Module, before: Tensor, after: Tensor) -> Link:
    if after.shape[:1] != before.shape[:1]:
        raise Unstackable("it mixes the rows of a batch")
    is_reshape = isinstance(layer, (nn.Flatten, nn.Unflatten, nn.Identity, *_DROPOUTS))
    shapes = tuple(before.shape[1:]), tuple(after.shape[1:])
    return Link(prefix, Reshape() if is_reshape else layer, *shapes)


def _does_nothing(link: Link) -> bool:
    return isinstance(link.module, Reshape) and link.before == link.after


def _check_link(link: Link) -> None:
    match layer := link.module:
        case nn.Linear():
            is_usual = len(link.before) == 1
        case nn.LogSoftmax():
            is_usual = len(link.before) == 1 and layer.dim in (1, -1)
        case nn.Conv2d():
            is_usual = layer.groups == 1 and layer.padding_mode == "zeros"
            is_usual &= len(link.before) == 3 and not isinstance(layer.padding, str)
        case nn.MaxPool2d():
            is_usual = len(link.before) == 3 and not layer.ceil_mode
        case nn.LeakyReLU():
            is_usual = layer.negative_slope >= 0
        case _:
            is_usual = True
    if not is_usual:
        raise Unstackable(f"its {type(layer).__name__} is used in a way that has no stacked form")
