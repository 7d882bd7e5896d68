"""The clients, their segments, their data, and the group among them."""

import math

import numpy as np

from .draft import Dice, Draft

SOURCES = {"quadratic": 0.9, "synthetic": 0.05, "digits": 0.05}


def fleet_size(dice: Dice, source: str) -> int:
    return round(dice.log_uniform(2, 1000 if source == "quadratic" else 30))


def without_group(dice: Dice, clients: int) -> Draft:
    return Draft(dice, _split(dice, clients, _segment_count(dice)), np.zeros(clients, bool))


def with_group(dice: Dice, clients: int, share: float) -> Draft:
    """A fleet in which that share of the clients is whole segments, or is hidden inside one."""
    size, count = min(math.ceil(share * clients), clients - 1), _segment_count(dice)
    if dice.chance(0.6):
        own = max(1, round(count * share))
        parts = [np.ones(each, bool) for each in _split(dice, size, own)]
        others = _split(dice, clients - size, max(1, count - own))
    else:
        host = clients if count == 1 else dice.whole(min(2 * size, clients), clients)
        parts = [dice.generator.permutation(host) < size]
        others = _split(dice, clients - host, count - 1) if host < clients else []
    parts += [np.zeros(each, bool) for each in others]
    parts = [parts[at] for at in dice.generator.permutation(len(parts))]
    return Draft(dice, [len(part) for part in parts], np.concatenate(parts))


def even_out_segments(draft: Draft) -> None:
    """Make all segments the same size, so that a method which reads them sees no difference."""
    size = draft.clients // len(draft.sizes)
    draft.sizes = [size] * len(draft.sizes)
    draft.group = np.zeros(sum(draft.sizes), bool)


def add_data(draft: Draft, source: str) -> None:
    """Give every client equally many rows, all from one distribution."""
    draft.keys["data.source"] = source
    if source != "digits":
        draft.fleet["rows"] = 100
    if source == "synthetic":
        draft.keys |= {"data.partition": "iid", "data.features": 8, "data.classes": 4}


def spread_rows(draft: Draft) -> None:
    """Vary the shards' sizes in a way that has nothing to do with the group."""
    rows = draft.dice.generator.integers(60, 141, draft.clients)
    if draft.clients >= 20 and np.average(draft.group, weights=rows) >= 0.05:
        draft.fleet["rows"] = rows


def _segment_count(dice: Dice) -> int:
    return dice.whole(*dice.weighted({(1, 1): 0.3, (2, 5): 0.45, (6, 40): 0.25}))


def _split(dice: Dice, clients: int, count: int) -> list[int]:
    """The sizes of up to `count` segments, which are unequal."""
    count = min(count, clients)
    chances = dice.generator.dirichlet(np.full(count, 2.0))
    return (1 + dice.generator.multinomial(clients - count, chances)).tolist()
