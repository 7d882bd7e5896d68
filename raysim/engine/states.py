"""What clients remember between rounds. It exists only for those that have trained."""

import torch
from torch import Tensor

from raysim.arrays import Ints
from raysim.rules.rule import Vectors


class ClientStates:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.kept: dict[int, Tensor] = {}  # [names, parameters] by client
        self._proposed: dict[tuple[int, int], Tensor] = {}  # by round and client

    def copies(self, clients: Ints, like: Tensor) -> Vectors:
        """[clients, parameters] for each name."""
        stacked = like.new_zeros(len(self.names), len(clients), len(like))
        for place, client in enumerate(clients.tolist() if self.names else []):
            if client in self.kept:
                stacked[:, place] = self.kept[client]
        return dict(zip(self.names, stacked, strict=True))

    def propose(self, number: int, clients: Ints, state: Vectors) -> None:
        for place, client in enumerate(clients.tolist() if self.names else []):
            self._proposed[number, client] = torch.stack(
                [state[name][place] for name in self.names]
            )

    def commit(self, number: int, accepted: Ints) -> None:
        """Keep what the accepted clients proposed in this round, and forget all else."""
        proposed, self._proposed = self._proposed, {}
        for client in accepted.tolist():
            self.kept[client] = proposed[number, client]
