"""Whether a group's shortfall is lasting or one run's luck. docs/audit.md gives the method."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysim.audit.evidence import Evidence
from raysim.audit.noise import Invitations, Noise, ratio
from raysim.util.arrays import Bools, Floats

# A verdict of no gap rules out that a group with this share of the rows gets under half its due.
WATCHED = 0.05
_DOUBT = 0.02  # the chance, for such a group, of looking as well served as it does
_DRAWS = 2000
# The columns of `Judge.sums` that go with the square of a client's part in a group.
SQUARED = ["fair²", "gates²", "due²", "got²", "got × due", "luck²"]


@dataclass(frozen=True)
class Judged:
    """Arrays are [groups]."""

    fair: Floats
    part: Floats  # of its due that it got in this run
    lasting: Floats  # the same, with the luck of the gates and of uniform selection taken out
    p_value: Floats  # the chance that luck alone leaves a group so short
    p_of_share: Floats  # the same for its share as it stands, against all the luck that there is
    may_be_halved: Bools

    @property
    def loss(self) -> Floats:
        """The Poisson deviance of its shortfall. Of nested groups, the true one has the most."""
        part = np.maximum(self.part, self.lasting).clip(1e-9, 1)
        rest = ratio(1 - self.fair * part, 1 - self.fair).clip(min=1e-9)
        loss: Floats = self.fair * part * np.log(part) + (1 - self.fair) * rest * np.log(rest)
        return loss


class Judge:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.invited = evidence, Invitations.of(evidence)
        self.noise = Noise.of(evidence, self.invited)
        self.is_uniform = evidence.selects_uniformly or self.noise.chance == 1
        clients, invited = evidence.clients, self.invited
        self.measure = evidence.measure_of(clients)

        def total(values: Floats) -> Floats:
            return np.bincount(invited.client, values, len(clients)).astype(float)

        #: A row for each client. A group's rows add up to all that is needed to judge it.
        self.sums = pd.DataFrame(
            {
                "fair": clients["fair_share"],
                "expected": clients["expected_after_gates"],
                "gates": clients["after_gates"],
                "due": clients["after_selection"],
                "got": clients["after_upload"],
                "share": clients[self.measure],
                "fair²": clients["fair_share"] ** 2,
                "gates²": ratio(clients["after_gates"] ** 2, clients["eligible"], otherwise=0),
                "due²": total(invited.due**2),
                "got²": total(invited.got**2),
                "got × due": total(invited.got * invited.due),
                "luck²": (clients["fair_share"] * clients["availability_luck"]) ** 2,
            }
        )

    def of(self, sums: pd.DataFrame, measure: str | None = None) -> Judged:
        """`sums` has a row for each group, whose `share` is by this measure."""
        fair, part = sums["fair"].to_numpy(), ratio(sums["share"], sums["fair"])
        gates = ratio(sums["expected"], sums["fair"])
        later, trials, chance = self._after_gates(sums, gates)
        lasting, remembers = gates * later, self.evidence.remembers
        # A rule may make up for gates, and then what is taken out as luck is already gone.
        p_value = at_most(np.maximum(part, lasting), trials, chance)
        p_value[(gates < 0.5) & (part < 0.5) & (later < 1.25)] = 0  # Gates are known exactly.
        p_value[remembers & (part >= 0.5)] = 1  # Its weights say little, unless it is shut out.

        chance_if_halved = ratio(chance / 2, gates).clip(max=1)
        hits = (later * trials * chance).clip(0, trials)
        is_doubtful = _binomial_tail(trials - hits, trials, 1 - chance_if_halved) > _DOUBT
        is_doubtful = (lasting < 0.5) if self.noise.is_certain else is_doubtful
        is_doubtful &= (part < 0.7) | (not remembers)
        p_of_share = self._against_all_luck(sums, part, measure or self.measure)
        if self.measure == "influence":  # The rules can take a share that the weights gave.
            lasting = np.where(p_of_share < p_value, np.minimum(lasting, part), lasting)
            p_value = np.minimum(p_value, p_of_share)
        return Judged(
            fair, part, lasting, p_value, p_of_share, is_doubtful & (fair >= WATCHED - 1e-9)
        )

    def chance_distance(self, sums: pd.DataFrame, measure: str) -> float:
        """The distance from fair that luck alone stays under in 99 runs of 100."""
        fair = sums["fair"].to_numpy()
        if len(fair) == 1:
            return 0.0
        deviation = fair * np.sqrt(np.add(*self._variances(sums, measure)))
        gains = np.random.default_rng(0).standard_normal((_DRAWS, len(fair))) * deviation
        gaps = gains - fair * gains.sum(axis=1, keepdims=True)
        return min(1.0, float(np.quantile(np.abs(gaps).sum(axis=1) / 2, 0.99)))

    def _after_gates(self, sums: pd.DataFrame, gates: Floats) -> tuple[Floats, Floats, Floats]:
        """What the later stages made of a group's share; and the trials and chance of a count
        that is as noisy, for a group that gets its due.
        """
        noise, yields = self.noise, ratio(sums["got"], sums["due"])
        spread = sums["got²"] - 2 * yields * sums["got × due"] + yields**2 * sums["due²"]
        own = ratio(spread, sums["due²"], otherwise=0) * gates**2 * (not noise.is_certain)
        variance = np.maximum(noise.of_yield, own).clip(min=1e-12)
        # Shares total 1, so the share of a group that is most of the fleet can hardly move.
        others = ratio(1 - sums["fair"], 1 - ratio(sums["fair²"], sums["fair"])).clip(0.1, 1)
        if self.is_uniform:
            trials = ratio(sums["due"] ** 2, sums["due²"], otherwise=0) / noise.persistence
            trials *= 1e6 if noise.is_certain else 1
            return yields, trials / others, 1 / (1 + variance)
        chance = noise.chance / (1 + variance)
        each = (noise.of_selection + variance * noise.persistence) / noise.chance
        trials = (
            ratio(sums["gates"] ** 2, sums["gates²"], otherwise=0) * (1 - chance) / (chance * each)
        )
        return ratio(sums["got"], sums["gates"]), trials / others, chance

    def _variances(self, sums: pd.DataFrame, measure: str) -> tuple[Floats, Floats]:
        """Of the part of its due that an ordinary group of that size gets: by gates, and later."""
        noise = self.noise
        scale = noise.unevenness(measure) * ratio(sums["fair²"], sums["fair"] ** 2)
        luck = np.maximum(noise.of_gates, ratio(sums["luck²"], sums["fair²"], otherwise=0))
        later = noise.of_selection + noise.of_yield * noise.persistence
        return scale * luck / (noise.availability**2 or 1), scale * later / (noise.invitations or 1)

    def _against_all_luck(self, sums: pd.DataFrame, part: Floats, measure: str) -> Floats:
        noise, (of_gates, later) = self.noise, self._variances(sums, measure)

        def tail(variance: Floats, chance: float) -> Floats:
            chance = min(max(chance, 1e-9), 1 - 1e-9)
            trials = (1 - chance) / (chance * variance.clip(min=1e-18))
            return at_most(part, trials, np.full(len(part), chance))

        heard = noise.availability * noise.chance / (1 + noise.of_yield)
        # A gate that is seldom closed, but then for long, can shut a group out all by itself.
        return np.maximum(tail(of_gates + later, heard), tail(of_gates, noise.availability))


def at_most(part: Floats, trials: Floats, chance: Floats) -> Floats:
    """The chance that a binomial count comes to this part of its mean, or less.

    Of all the trials with that mean and variance that are never negative, those that give all or
    nothing are the likeliest to fall far short. So this errs toward luck.
    """
    return np.where(part < 1, _binomial_tail(part.clip(min=0) * trials * chance, trials, chance), 1)


def _binomial_tail(count: Floats, trials: Floats, chance: Floats) -> Floats:
    """P(X ≤ count), for numbers that need not be whole."""
    from scipy.special import betainc

    misses = trials - count
    tail = betainc(np.where(misses > 0, misses, 1), count + 1, 1 - chance)
    return np.where(misses > 0, tail, 1.0)
