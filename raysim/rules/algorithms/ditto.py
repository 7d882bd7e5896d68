"""Methods that keep a model for each client."""

from dataclasses import dataclass

from torch import Tensor

from raysim.rules.rule import Local, Rule, Vectors


class Personal(Rule):
    """The tracer follows the shared model alone, so it has no use for these."""

    def own_models(self, shared: Tensor, state: Vectors, is_new: Tensor) -> Tensor:
        """[clients, parameters] In new memory. A client that never trained has the shared one."""
        raise NotImplementedError


@dataclass(frozen=True)
class Ditto(Personal):
    """v ← v − η (∇Fᵢ(v) + λ (v − x)), beside FedAvg (Li et al. 2021). v starts at the first x."""

    pull: float

    client_state = ("own model",)

    def own_models(self, shared: Tensor, state: Vectors, is_new: Tensor) -> Tensor:
        return shared.where(is_new, state["own model"])

    def upload(self, update: Tensor, local: Local) -> Tensor:
        assert local.train_beside
        models = self.own_models(local.start, local.state, local.is_new)
        local.state["own model"].copy_(local.train_beside(models, self.pull))
        return update


@dataclass(frozen=True)
class FedPer(Personal):
    """All but the first `shared` parameters stay on the client (Arivazhagan et al. 2019).

    The server's copy of them never moves, so a client keeps how far its own are from those.
    """

    shared: int | None

    client_state = ("own layers",)

    def own_models(self, shared: Tensor, state: Vectors, is_new: Tensor) -> Tensor:
        return shared + state["own layers"]

    def begin(self, local: Local) -> None:
        """Before the first step."""
        local.model.add_(local.state["own layers"])

    def end(self, update: Tensor, local: Local) -> None:
        """After the last step, and before any rule sees the update."""
        local.state["own layers"][:, self.shared :] = update[:, self.shared :]
        update[:, self.shared :] = 0

    def combine(self, update: Tensor, sums: Vectors, state: Vectors) -> Tensor:
        update[self.shared :] = 0  # Another rule may have written there, where there is no noise.
        return update
