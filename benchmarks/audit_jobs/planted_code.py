"""A user's rule and a user's selector, which are copied beside the jobs that name them."""

from dataclasses import dataclass

import numpy as np
import torch

import raysim

GROUP: list[int] = []
RATE = 1.0


@dataclass(frozen=True)
class Raises(raysim.Rule):
    """Raise on the group's clients in all but a share `RATE` of their rounds."""

    def upload(self, update: torch.Tensor, local: raysim.Local) -> torch.Tensor:
        for client in np.intersect1d(local.clients, GROUP):
            if np.random.default_rng([local.number, client]).random() >= RATE:
                raise ValueError("This failure was planted.")
        return update


class Shuns(raysim.Selector):
    """Draw the group's clients with the weight `RATE`, and the others with the weight 1."""

    def select(self, choice: raysim.Choice) -> np.ndarray:
        weights = np.where(np.isin(choice.eligible, GROUP), RATE, 1.0)
        return choice.drawn(weights, min(choice.places, len(choice.eligible)))
