"""FedPer (Arivazhagan et al. 2019): the model's last layers stay on each client."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from raysim.job.schema.values import Count
from raysim.models.parameters import Parameters
from raysim.rules.rule import Rule
from raysim.rules.views import Local, Memory, Vectors
from raysim.util.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedPer(Rule):
    """The server's copy of those layers never moves, so a client keeps how far its own have."""

    layers: Count = 1  # A layer is a module that has parameters.

    client_state = ("own layers",)
    writes_into_update = False
    conflicts = dict.fromkeys(
        ("fedprox", "scaffold"),
        "the client's own layers would be pulled by that method's correction too",
    )

    def kept_parameters(self, parameters: Parameters) -> list[str]:
        layer_of = {name: name.rpartition(".")[0] for name in parameters.shapes}
        layers = [*dict.fromkeys(layer_of.values())]
        if self.layers >= len(layers):
            raise InputError(
                f"algorithm.layers: the model has {len(layers)}, so keeping {self.layers} on the "
                'client leaves nothing to share. Keep fewer, or use a deeper model, such as "mlp".'
            )
        return [name for name in layer_of if layer_of[name] in layers[-self.layers :]]

    def initial_model(self, model: Tensor, local: Local) -> Tensor:
        return model + local.state["own layers"]

    def upload(self, update: Tensor, local: Local) -> Tensor:
        kept = local.parameters.kept
        local.state["own layers"][:, kept] = local.model[:, kept] - local.start[kept]
        return update

    def personal_models(self, shared: Tensor, state: Vectors, is_new: Tensor) -> Tensor:
        return shared + state["own layers"]

    def notes(self, memory: Memory, rounds: int) -> list[str]:
        return [
            "Under fedper the shared model keeps its untrained last layers, as a new client would "
            "get it. Go by the personal scores."
        ]
