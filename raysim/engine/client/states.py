"""What clients remember between rounds. It exists only for those that have trained.

It lies in RAM, against which the job was checked. Only a stack at work has its own on a GPU.
"""

import numpy as np
import torch
from torch import Tensor

from raysim.engine.messages import CHUNK_BYTES, StateChunk
from raysim.rules.views import Vectors
from raysim.training.local import STATELESS, Remembered
from raysim.util.arrays import Array, Ints


class ClientStates:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.kept: dict[int, Tensor] = {}  # [names, parameters] by client
        self._proposed: dict[tuple[int, int], Tensor] = {}  # by round and client

    def copies(self, clients: Ints, like: Tensor) -> Remembered:
        if not self.names:
            return STATELESS
        is_new = like.new_tensor(
            [[each not in self.kept] for each in clients.tolist()], dtype=torch.bool
        )
        zeros = torch.zeros((), dtype=like.dtype).expand(len(self.names), len(like))
        stacked = torch.stack([self.kept.get(client, zeros) for client in clients.tolist()], 1)
        return Remembered(dict(zip(self.names, stacked.to(like.device), strict=True)), is_new)

    def propose(self, number: int, clients: Ints, state: Vectors) -> None:
        vectors = [state[name].cpu() for name in self.names]
        for place, client in enumerate(clients.tolist() if self.names else []):
            self._proposed[number, client] = torch.stack([each[place] for each in vectors])

    def withdraw(self, number: int, client: int) -> dict[int, Array]:
        """Its proposal, if it made one, for the driver to keep and hand back."""
        proposed = self._proposed.pop((number, client), None)
        return {} if proposed is None else {client: proposed.numpy()}

    def commit(self, number: int, accepted: Ints, received: dict[int, Array]) -> None:
        """Keep what the accepted clients proposed in this round, and forget all else."""
        proposed, self._proposed = self._proposed, {}
        for client in accepted.tolist():
            self.kept[client] = proposed[number, client]
        self.receive(accepted, received)

    def receive(self, clients: Ints, received: dict[int, Array]) -> None:
        """These clients replace the vectors at some places of their state."""
        for place, vector in received.items():
            for client in clients.tolist():
                self.kept[client].numpy()[place] = vector

    def chunk(self, first: int, most_bytes: float = CHUNK_BYTES) -> StateChunk | None:
        """The state of the next few clients, from the `first` of those that have any."""
        rest = [*self.kept][first:]
        if not rest:
            return None
        clients = rest[: int(min(len(rest), max(1, most_bytes / self.kept[rest[0]].nbytes)))]
        return np.array(clients), torch.stack([self.kept[each] for each in clients]).numpy()

    def restore(self, clients: Ints, states: Array) -> None:
        for client, state in zip(clients.tolist(), states, strict=True):
            self.kept[client] = torch.tensor(state)
