"""How much one run's sampling noise moves a client's share. docs/audit.md gives the method."""

from dataclasses import dataclass

import numpy as np

from raysim.audit.funnel import ratio, scaled
from raysim.audit.verdict.evidence import Evidence
from raysim.audit.verdict.invitations import Invitations
from raysim.util.arrays import Floats, Ints

_STRETCHES = 6  # of a run. Noise that lasts several rounds shows as differences between them.


@dataclass(frozen=True)
class Noise:
    of_yield: float  # the variance of an invitation's yield
    persistence: float  # how many invitations in a row count as one, as their noise is shared
    chance: float  # that an eligible client is invited
    of_selection: float  # the variance of a client's invitations, over their number
    of_gates: float  # the variance of an average client's eligible share of the rounds
    availability: float  # the mean of that share
    invitations: float  # of an average client
    is_certain: bool  # whether nothing was left to chance
    effective: Floats  # [rounds] each one's effective weight

    @staticmethod
    def of(evidence: Evidence, invited: Invitations) -> "Noise":
        clients, rounds = evidence.clients, len(evidence.rounds)
        size, fair = len(clients), clients["fair_share"].to_numpy()
        chance = min(1.0, len(invited.client) / max(1, clients["eligible"].sum()))
        # A weak round takes from all its clients. That is noise only if others were not in it.
        attendance = min(1.0, len(invited.client) / max(1, size * rounds))
        expected = invited.due * (1 + attendance * (invited.usual - 1))
        own = ratio(*(np.bincount(invited.client, each, size) for each in (invited.got, expected)))
        within = invited.got - expected * own[invited.client]
        luck = clients["availability_luck"].to_numpy()
        is_random = evidence.has_random_times or luck.any() or clients["dropout"].any()
        is_fixed = chance == 1 and not (is_random or evidence.rounds["surplus"].any())
        # Where noise is known to play a part, differences between clients may be noise too.
        errors = within if is_fixed else invited.got - expected
        variance = float(errors @ errors / ((invited.due @ invited.due) or 1))
        may_draw = evidence.cutting or evidence.can_single_out or evidence.is_on_wall_clock
        if variance < 1e-20 or (is_fixed and not (may_draw or evidence.has_traces)):
            variance = 0.0
        stretch = invited.number * _STRETCHES // max(1, rounds)
        return Noise(
            of_yield=variance,
            persistence=_persistence(invited, stretch, within, variance),
            chance=chance,
            of_selection=1
            - chance
            + (0 if evidence.selects_uniformly else _runs(invited, stretch)),
            of_gates=float(fair @ luck**2),
            availability=float(fair @ clients["expected_availability"]),
            invitations=len(invited.client) / size,
            is_certain=bool(is_fixed and not variance),
            effective=np.bincount(invited.number, invited.got, rounds)
            * evidence.rounds["effective_weight"].sum(),
        )

    def unevenness(self, measure: str) -> float:
        """How much noisier a measure is for resting on some rounds more than on others."""
        parts = scaled(_in_influence(self.effective) if measure == "influence" else self.effective)
        return max(1.0, float(len(parts) * parts @ parts))


def _persistence(invited: Invitations, stretch: Ints, within: Floats, variance: float) -> float:
    """From how much more a client's yield moves between stretches than single rounds explain."""
    if not variance:
        return 1.0
    cells, cell = np.unique(invited.client * _STRETCHES + stretch, return_inverse=True)
    squares, owner = np.bincount(cell, invited.due**2), cells // _STRETCHES
    explained = variance * squares @ (1 - ratio(squares, np.bincount(owner, squares)[owner]))
    # With few cells that is itself uncertain, so it is taken at the high side.
    seen = (np.bincount(cell, within) ** 2).sum() * (1 + 2 / np.sqrt(len(cells)))
    return 1 + max(0.0, float(seen - explained)) * _STRETCHES / (_STRETCHES - 1) / float(
        variance * squares.sum()
    )


def _runs(invited: Invitations, stretch: Ints) -> float:
    """How much a selector's liking for a client comes and goes, beyond independent draws."""
    if not len(stretch):
        return 0.0
    client = np.unique(invited.client, return_inverse=True)[1]
    counts = np.zeros((client.max() + 1, _STRETCHES))
    np.add.at(counts, (client, stretch), 1)
    shares = counts.sum(axis=0) / len(stretch)
    seen = ((counts - np.outer(counts.sum(axis=1), shares)) ** 2).sum() / len(stretch)
    return max(0.0, float(seen / ((1 - shares @ shares) or 1)) - 1)


def _in_influence(effective: Floats) -> Floats:
    """[rounds] Each round's part in the mean model of the later half. Later rounds overwrite it."""
    remaining = 1 - effective.clip(0, 2)
    parts, reach = np.zeros(len(effective)), 0.0
    for index in reversed(range(len(effective))):
        reach += index >= len(effective) // 2
        parts[index] = effective[index] * reach
        reach *= remaining[index]
    return parts
