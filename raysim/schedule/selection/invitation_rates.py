"""How often each client has lately been invited, as F3AST's selector and its weights keep it."""

from typing import Any

import numpy as np

from raysim.util.arrays import Floats, Ints

BETA = 0.001


def note_invited(memory: dict[str, Any], number: int, clients: Ints) -> None:
    """r ← (1 − β) r + β for these. The others' rates decay when they are next read."""
    for name in ("gained", "last"):
        had = memory.get(name, np.zeros(0))
        memory[name] = np.pad(had, (0, max(0, clients.max(initial=-1) + 1 - len(had))))
    memory["gained"][clients] = invitation_rates(memory, number, clients, 0.0) + BETA
    memory["last"][clients] = number


def invitation_rates(
    memory: dict[str, Any], number: int, clients: Ints, start: Floats | float
) -> Floats:
    """[clients] After this round, for rates that began at `start`."""
    rates: Floats = np.zeros(len(clients)) + start * (1 - BETA) ** number
    is_known = clients < len(memory.get("last", ()))
    if len(known := clients[is_known]):
        rates[is_known] += memory["gained"][known] * (1 - BETA) ** (number - memory["last"][known])
    return rates.clip(min=1e-300)
