"""The global generators that users' code draws from: Python's, NumPy's and torch's."""

# ruff: noqa: NPY002
import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raysim.util.arrays import Ints
from raysim.util.draws import Draws


@contextlib.contextmanager
def seeded(seed: int, *keys: int, purpose: str = "model", device: Any = None) -> Iterator[None]:
    """Within it, their draws come from these keys. Afterwards they are as they were."""
    bits, generators = int(Draws(seed, purpose).bits(*keys)[0]), _torchs(device)
    python, numpy, torch = (
        random.getstate(),
        np.random.get_state(),
        [g.get_state() for g in generators],
    )
    random.seed(bits)
    np.random.seed(bits % 2**32)
    for generator in generators:
        generator.manual_seed(bits)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in zip(generators, torch, strict=True):
            generator.set_state(state)


@dataclass(frozen=True)
class ClientDraws:
    """For each client of a stack, torch's generators as `seeded` would set them for it alone."""

    seed: int
    number: int  # of the round
    clients: Ints
    device: Any
    _states: dict[int, list[Any]] = field(default_factory=dict)

    def __getitem__(self, some: slice) -> "ClientDraws":
        return replace(self, clients=self.clients[some])

    def in_turn(self, draw: Callable[[int], object]) -> None:
        """Call `draw` with each client's place, and with the generators where it last left them."""
        generators = _torchs(self.device)
        before = [each.get_state() for each in generators]
        seeds = Draws(self.seed, "model").bits(self.number, self.clients).tolist()
        try:
            for place, client in enumerate(self.clients.tolist()):
                for at, each in enumerate(generators):
                    if client in self._states:
                        each.set_state(self._states[client][at])
                    else:
                        each.manual_seed(seeds[place])
                draw(place)
                self._states[client] = [each.get_state() for each in generators]
        finally:
            for each, state in zip(generators, before, strict=True):
                each.set_state(state)


def next_draws() -> tuple[float, ...]:
    """One from each, which tells whether anything else has drawn since they were seeded."""
    return random.random(), np.random.random(), float(sys.modules["torch"].rand(()))


def generator_states(device: Any) -> list[Any]:
    """They compare equal for as long as nothing draws."""
    _, key, *rest = np.random.get_state()
    torchs = (each.get_state().numpy().tobytes() for each in _torchs(device))
    return [random.getstate(), np.asarray(key).tobytes(), *rest, *torchs]


def _torchs(device: Any) -> list[Any]:
    if (torch := sys.modules.get("torch")) is None:
        return []
    on_gpu = device is not None and device.type == "cuda"
    return [
        torch.default_generator,
        *([torch.cuda.default_generators[device.index or 0]] if on_gpu else []),
    ]
