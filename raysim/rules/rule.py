"""The hooks of the shared round, in the order in which they run, and what they are shown."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from raysim.util.arrays import Floats, Ints

Vectors = dict[str, Tensor]
Memory = dict[str, Any]


@dataclass(frozen=True)
class Cohort:
    """The accepted clients of a round, as the server knows them. Arrays are [clients]."""

    number: int  # of the round
    lr: float  # the clients' rate in this round
    clients: Ints
    segment: Ints
    fair_share: Floats
    steps: Ints
    progress: Floats
    staleness: Ints  # server steps since each got its model; 0 except under FedBuff
    fleet_size: int
    segment_shares: Floats  # [segments]


@dataclass(frozen=True)
class Local:
    """A stack of clients at work. A lone client is a stack of one."""

    number: int  # of the round
    lr: float
    start: Tensor  # [parameters]: the global model; do not write to it
    model: Tensor  # [clients, parameters]
    steps: Tensor  # [clients, 1]: that each does in this round
    fair_share: Tensor  # [clients, 1]
    fleet_size: int
    broadcast: Vectors  # [parameters] each
    state: Vectors  # [clients, parameters] each; changes are kept if the update is accepted
    shard_gradient: Callable[[], Tensor]  # [clients, parameters]: over all rows, at `start`
    step: int = 0  # from 1
    sums: Vectors = field(default_factory=dict)
    _scratch: Vectors = field(default_factory=dict)
    _moved: Tensor | None = None
    # The rest is for the built-in rules.
    clients: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    # [clients, 1] Whether a client's state is still the zeros that it began with.
    is_new: Tensor = field(default_factory=lambda: torch.empty(0, 1, dtype=torch.bool))
    # Takes other [clients, parameters] models through the same steps, pulled so hard to `start`.
    train_beside: Callable[[Tensor, float], Tensor] | None = None
    measured: Vectors = field(default_factory=dict)  # [clients] each, for the updates table

    @property
    def moved(self) -> Tensor:
        """[clients, parameters] y − x; do not write to it."""
        return self.model - self.start if self._moved is None else self._moved

    def scratch(self, name: str) -> Tensor:
        """[clients, parameters] Zeros at the round's first step, and then kept until its last."""
        if name not in self._scratch:
            self._scratch[name] = torch.zeros_like(self.model)
        return self._scratch[name][: len(self.model)]

    def send(self, name: str, values: Tensor) -> None:
        """Add [clients, ...] values to a sum over the accepted clients, for `combine`."""
        self.sums[name] = values.sum(0) + self.sums.get(name, 0)

    def at_step(self, step: int, clients: int) -> "Local":
        """The first so many clients, who are those still at work."""
        return replace(
            self,
            step=step,
            model=self.model[:clients],
            clients=self.clients[:clients],
            is_new=self.is_new[:clients],
            steps=self.steps[:clients],
            fair_share=self.fair_share[:clients],
            state={name: values[:clients] for name, values in self.state.items()},
        )


@dataclass(frozen=True)
class Rule:
    """A method. Each hook is handed what the rules before it made, and by default passes it on.

    A client repeats y ← y − lr × gradient(g), and sends upload(y − x). The server then moves by
    step(combine(Σ weight × upload)). A round with no accepted update runs no hook on the server,
    unless it is private: that one steps on its noise.
    """

    #: Whether it is linear in the updates. The tracer leaves out the rules that are not.
    linear: ClassVar[bool] = True
    #: Whether the timeline depends on real losses, so that it cannot be planned.
    reads_losses: ClassVar[bool] = False
    #: Names of model-sized vectors, zero at first: on the server, and on each client that trains.
    server_state: ClassVar[tuple[str, ...]] = ()
    client_state: ClassVar[tuple[str, ...]] = ()
    #: The server's vectors that go down with the model, and how many more come up with an update.
    broadcast: ClassVar[tuple[str, ...]] = ()
    extra_uploads: ClassVar[int] = 0

    def chooses_rows(self, number: int) -> bool:
        """Whether `rows` is to be asked in this round."""
        return False

    def rows(self, chosen: Tensor, outputs: Tensor, losses: Tensor, along: float) -> Tensor:
        """[rows] Which of one client's rows an epoch trains on.

        `outputs` and `losses` are the global model's. `along` is e / E, for epoch e from 1 to E.
        """
        return chosen

    def gradient(self, gradient: Tensor, local: Local) -> Tensor:
        """[clients, parameters] The direction of one step. It may be changed in place."""
        return gradient

    def upload(self, update: Tensor, local: Local) -> Tensor:
        """[clients, parameters] What the clients send, once their steps are done."""
        return update

    def weigh(self, weights: Floats, cohort: Cohort, memory: Memory) -> Floats:
        """[clients] The factors on the uploads, from ones. It must not change `memory`.

        It is asked again, without them, if clients fail.
        """
        return weights

    def record(self, weights: Floats, cohort: Cohort, memory: Memory) -> None:
        """Remember the round's final weights, in this rule's own `memory`."""

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        """[parameters] The round's update, from Σ weight × upload and what the clients sent."""
        return update

    def step(self, update: Tensor, state: Vectors) -> Tensor:
        """[parameters] The server's move."""
        return update

    def notes(self, memory: Memory, rounds: int) -> list[str]:
        """Warnings for the end of the run."""
        return []


def overrides(rule: Rule, *hooks: str) -> bool:
    return any(getattr(type(rule), hook) is not getattr(Rule, hook) for hook in hooks)


def is_built_in(rule: Rule) -> bool:
    return type(rule).__module__.startswith("raysim.rules.")
