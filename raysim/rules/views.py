"""What a rule's hooks are shown. docs/own-rules.md defines every name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raysim.models.parameters import Parameters
from raysim.util.arrays import Floats, Ints
from raysim.util.errors import RunError

if TYPE_CHECKING:
    from torch import Tensor

Vectors = dict[str, "Tensor"]
Memory = dict[str, Any]


@dataclass(frozen=True)
class Cohort:
    """The accepted clients of a round, as the server knows them. Arrays are [clients]."""

    number: int  # of the round
    lr: float  # the job's rate for the clients in this round
    momentum: float  # of the clients' optimiser
    clients: Ints
    segment: Ints
    fair_share: Floats
    steps: Ints
    rates: Floats  # that each trained at
    progress: Floats
    staleness: Ints  # server steps since each got its model; 0 in synchronous rounds
    fleet_size: int
    segment_names: list[str]
    segment_shares: Floats  # [segments]
    parameters: Parameters
    fleet_shares: Floats = field(default_factory=lambda: np.empty(0))  # [fleet] all fair shares
    chances: Floats | None = None  # [fleet] of being accepted in a round, where the job gives them
    _start_loss: Floats | None = None
    _train_loss: Floats | None = None

    @property
    def start_loss(self) -> Floats:
        """Each client's mean loss on its training rows, at the model that it received."""
        if self._start_loss is None:
            raise RunError("A rule reads cohort.start_loss. Set reads_losses = True in its class.")
        return self._start_loss

    @property
    def train_loss(self) -> Floats:
        """Each client's mean loss over its steps."""
        if self._train_loss is None:
            raise RunError(
                "cohort.train_loss is known only in aggregate and record, to a rule that sets "
                "reads_losses = True. Weights come before training: use cohort.start_loss."
            )
        return self._train_loss


@dataclass(frozen=True)
class Local:
    """A stack of clients that train together. A lone client is a stack of one."""

    number: int  # of the round
    lr: float
    momentum: float
    start: Tensor  # [parameters]: the global model; do not write to it
    parameters: Parameters
    clients: Ints
    segment: Ints
    segment_names: list[str]
    steps: Tensor  # [clients, 1]: that each does in this round
    fair_share: Tensor  # [clients, 1]
    fleet_size: int
    broadcast: Vectors  # [parameters] each
    state: Vectors  # [clients, parameters] each; changes are kept if the update is accepted
    is_new: Tensor  # [clients, 1]: whether a client's state is still the zeros that it began with
    shard_gradient: Callable[[], Tensor]  # [clients, parameters]: over all rows, at `start`
    # Takes other [clients, parameters] models through the same steps, pulled so hard to `start`.
    train_beside: Callable[[Tensor, float], Tensor]
    mask: Tensor | None = None  # [clients, parameters]: 1 where a client holds the parameter
    scale: Tensor | None = None  # [clients, parameters]: factors on them in a forward pass
    step: int = 0  # from 1
    unreached: Tensor | None = None  # [parameters]: true where this step's loss gave no gradient
    train_loss: Tensor | None = None  # [clients], once the steps are done
    sums: Vectors = field(default_factory=dict)
    measured: Vectors = field(default_factory=dict)  # [clients] each, for the updates table
    _scratch: Vectors = field(default_factory=dict)
    # The fastest trainer forms only the updates, and the models are made from them on request.
    _model: Tensor | None = None
    _moved: Tensor | None = None

    @property
    def model(self) -> Tensor:
        """[clients, parameters] y, each client's model as it is now."""
        if self._model is not None:
            return self._model
        if self._moved is not None:
            return self.start + self._moved
        return self.start.expand(len(self.clients), -1)

    @property
    def moved(self) -> Tensor:
        """[clients, parameters] y − x; do not write to it."""
        return self.model - self.start if self._moved is None else self._moved

    def scratch(self, name: str) -> Tensor:
        """[clients, parameters] Zeros at the round's first step, and then kept until its last."""
        if name not in self._scratch:
            self._scratch[name] = self.start.new_zeros(len(self.clients), len(self.start))
        return self._scratch[name][: len(self.clients)]

    def send(self, name: str, values: Tensor) -> None:
        """Add [clients, ...] values to a sum over the accepted clients, for `combine`."""
        self.sums[name] = values.sum(0) + self.sums.get(name, 0)

    def at_step(self, step: int, clients: int) -> Local:
        """The first `clients` clients, who are those still at work."""
        return replace(
            self,
            step=step,
            _model=self.model[:clients],
            clients=self.clients[:clients],
            segment=self.segment[:clients],
            is_new=self.is_new[:clients],
            steps=self.steps[:clients],
            fair_share=self.fair_share[:clients],
            mask=None if self.mask is None else self.mask[:clients],
            state={name: values[:clients] for name, values in self.state.items()},
        )


@dataclass(frozen=True)
class Forward:
    """One client's forward pass on one batch, for a term in its loss."""

    x: Any  # [rows, ...], or a dictionary of such tensors
    y: Tensor
    output: Any  # what the model returned; gradients flow back through it
    parameters: Vectors  # the client's own, by name; gradients flow to them
    # What a [parameters] model returns for the same rows, in evaluation mode and with no gradient.
    output_at: Callable[[Tensor], Any]
