"""The clients' axis, which `torch.vmap` hides from the module.

This is the only file that uses vmap's private functions. If torch changes them, the trial of a
model fails and the model is looped.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from raysim.job.user_code.seeding import ClientDraws
from raysim.models.spec import Mask
from raysim.training.stacked.mapped.products import Products


@dataclass
class Axis:
    """One pass of some clients. A tensor that is *shown* is [clients, ...]."""

    size: int
    own: dict[int, Tensor]  # shown, by the id of the module's parameter or buffer
    products: dict[int, Products]  # likewise, for weights that only linear layers use
    draws: ClientDraws
    masks: Iterator[Mask]  # how the loop lays out each dropout's mask, in the order of the calls
    rows: list[int]  # how many of each client's `width` rows are not padding
    width: int
    level: int = 0  # of the vmap
    _hidden: dict[int, Tensor] = field(default_factory=dict)

    def enter(self) -> None:
        """Call it once inside the vmap."""
        self.level = torch._C._functorch.current_level()

    @property
    def is_innermost(self) -> bool:
        return bool(torch._C._functorch.current_level() == self.level)

    def outside(self) -> contextlib.AbstractContextManager[Any]:
        """Within it, torch works as if there were no vmap."""
        return torch._functorch.pyfunctorch.temporarily_pop_interpreter_stack()

    def is_shared(self, tensor: Tensor) -> bool:
        """Whether all the clients have the same."""
        if id(tensor) in self.own or id(tensor) in self.products:
            return False
        return not torch._C._functorch.is_batchedtensor(tensor)

    def shown(self, tensor: Tensor) -> Tensor:
        """[clients, ...] A view."""
        if id(tensor) in self.own:
            return self.own[id(tensor)]
        self._check_is_formed(tensor)
        whole: Tensor
        whole, at = torch._C._functorch._unwrap_batched(tensor, self.level)
        if at is None:
            return whole.expand(self.size, *whole.shape)
        return whole.movedim(at, 0) if at else whole

    def hidden(self, shown: Any) -> Any:
        """A tensor, or a tuple of them, as the module sees it."""
        if isinstance(shown, tuple):
            return tuple(None if each is None else self.hidden(each) for each in shown)
        return torch._C._functorch._add_batch_dim(shown, 0, self.level)

    def as_clients(self, value: Any) -> Any:
        """An argument, with the clients' parameters and buffers in place of the module's."""
        if type(value) in (list, tuple):
            return type(value)(map(self.as_clients, value))
        if (key := id(value)) not in self.own:
            self._check_is_formed(value)
            return value
        if key not in self._hidden:
            self._hidden[key] = self.hidden(self.own[key])
        return self._hidden[key]

    def _check_is_formed(self, value: Any) -> None:
        if id(value) in self.products:
            raise NotOnlyLinear(self.products[id(value)].name)


class NotOnlyLinear(Exception):
    """These weights were taken to serve linear layers alone, and something else has used them."""
