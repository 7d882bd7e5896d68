"""Whether a group's shortfall is lasting or sampling noise. docs/audit.md gives the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from raysim.audit.funnel import ratio, scaled
from raysim.audit.verdict import invitations
from raysim.audit.verdict.evidence import Evidence
from raysim.audit.verdict.invitations import Invitations
from raysim.audit.verdict.noise import Noise
from raysim.util.arrays import Bools, Floats

# A verdict of no gap rules out that a group with this share of the rows gets under half of it.
WATCHED = 0.05
_DOUBT = 0.02  # the chance, for such a group, of looking as well served as it does
_DRAWS = 2000
Sums = Mapping[str, Floats]  # [groups] for each column of `Judge.sums`
_NARROW = 0.8  # A narrower reading of the yields shows a gap only below this part of the due.


@dataclass(frozen=True)
class Judged:
    """Arrays are [groups]."""

    fair: Floats
    part: Floats  # of its fair share that it got in this run
    lasting: Floats  # the same, with the noise of the gates and of uniform selection taken out
    at_most: Floats  # the part that `p_value` is for: no less than either, unless uploads say so
    p_value: Floats  # the chance that sampling noise alone leaves a group so short
    p_of_share: Floats  # the same for its share as it stands, against all the noise that there is
    may_be_halved: Bools
    uploads_may_be_halved: Bools

    @property
    def loss(self) -> Floats:
        return deviance(self.fair, self.at_most)


@dataclass(frozen=True)
class Reading:
    name: str
    invited: Invitations
    noise: Noise

    def sums(self, clients: int) -> dict[str, Floats]:
        due, got = self.invited.due, self.invited.got
        terms = {"due": due, "got": got, "due²": due**2, "got²": got**2, "both²": got * due}
        return {
            f"{self.name} {term}": np.bincount(self.invited.client, values, clients).astype(float)
            for term, values in terms.items()
        }


@dataclass(frozen=True)
class _Count:
    """What the stages after the gates made of each group's share, as a binomial count."""

    part: Floats
    trials: Floats
    chance: Floats  # of each trial, for a group that gets its fair share
    is_certain: bool

    def p_value(self, part: Floats) -> Floats:
        return at_most(part, self.trials, self.chance)

    def may_halve(self, before: Floats) -> Bools:
        """Whether it could lastingly leave a group with this part at half its fair share."""
        part = ratio(0.5, before, otherwise=np.inf)
        hits = (self.part * self.trials * self.chance).clip(0, self.trials)
        tail = _binomial_tail(self.trials - hits, self.trials, 1 - (self.chance * part).clip(max=1))
        return self.part < part if self.is_certain else tail > _DOUBT


class Judge:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, clients = evidence, evidence.clients
        ways = {"funnel": invitations.as_in_the_funnel, "levelled": invitations.levelled}
        ways |= {"arrivals": invitations.of_arrivals, "accepted": invitations.of_accepted}
        has_failures = (evidence.updates["outcome"] == "failed").any()
        ways |= {"failures": invitations.of_failures} if has_failures else {}
        ways |= {"uploads": invitations.of_uploads} if evidence.cutting else {}
        self.readings = {
            name: Reading(name, invited := way(evidence), Noise.of(evidence, invited))
            for name, way in ways.items()
        }
        self.noise, self.measure = self.readings["funnel"].noise, evidence.measure_of(clients)
        self.is_uniform = evidence.selects_uniformly or self.noise.chance == 1
        columns = {
            "fair": clients["fair_share"],
            "expected": clients["expected_after_gates"],
            "reporting": scaled(
                (clients["expected_after_gates"] * (1 - clients["dropout"])).to_numpy()
            ),
            "gates": clients["after_gates"],
            "share": clients[self.measure],
            "fair²": clients["fair_share"] ** 2,
            "gates²": ratio(clients["after_gates"] ** 2, clients["eligible"], otherwise=0),
            "luck²": (clients["fair_share"] * clients["availability_luck"]) ** 2,
        }
        for reading in self.readings.values():
            columns |= reading.sums(len(clients))
        #: A row for each client. A group's rows add up to all that is needed to judge it.
        self.sums = pd.DataFrame(columns)

    def of(self, table: pd.DataFrame, measure: str | None = None) -> Judged:
        """`table` has the sums of each group, whose `share` is by this measure."""
        sums = _arrays(table)
        fair, remembers = sums["fair"], self.evidence.remembers
        part, gates = ratio(sums["share"], fair), ratio(sums["expected"], fair)
        reporting = ratio(sums["reporting"], fair)
        whole, level = self._count(sums, "funnel", gates), self._count(sums, "levelled", reporting)
        lasting = gates * whole.part
        # A rule may make up for gates, and then what is taken out as noise is already gone.
        most = np.maximum(part, lasting)
        p_value = whole.p_value(most)
        stages = [name for name in ("arrivals", "failures", "accepted") if name in self.readings]
        for count in (level, *(self._count(sums, name, reporting) for name in stages)):
            narrow = np.maximum(most, reporting * count.part)
            p_value = np.minimum(p_value, np.where(narrow < _NARROW, count.p_value(narrow), 1))
        p_value[(gates < 0.5) & (part < 0.5) & (whole.part < 1.25)] = 0  # Gates are known exactly.
        p_value[remembers & (part >= 0.5)] = 1  # Its weights say little, unless it is shut out.

        def better(p_other: Floats, other: Floats) -> tuple[Floats, Floats]:
            return np.minimum(p_value, p_other), np.where(p_other < p_value, other, most)

        is_watched = fair >= WATCHED - 1e-9
        is_doubtful = whole.may_halve(gates) & (level.may_halve(reporting) | (lasting < 0.6))
        is_doubtful &= is_watched & ((part < 0.7) | (not remembers))
        of_uploads = np.zeros(len(fair), bool)
        if "uploads" in self.readings:
            uploads = self._count(sums, "uploads", np.ones(len(fair)))
            cut = np.maximum(uploads.part, np.minimum(part, lasting))
            p_value, most = better(np.where(cut < _NARROW, uploads.p_value(cut), 1), cut)
            # Where no update at all was cut deeply, any one that was seen speaks for its client.
            is_open = self._has_deep_cuts | (uploads.trials == 0)
            of_uploads = is_watched & is_open & uploads.may_halve(np.ones(len(fair)))
        p_of_share = self._against_all_luck(sums, part, measure or self.measure)
        if self.measure == "influence":  # The rules can take a share that the weights gave.
            p_value, most = better(p_of_share, part)
        return Judged(fair, part, lasting, most, p_value, p_of_share, is_doubtful, of_uploads)

    @cached_property
    def _has_deep_cuts(self) -> bool:
        invited = self.readings["uploads"].invited
        return bool((invited.got < 0.6 * invited.due).any())

    def chance_distance(self, table: pd.DataFrame, measure: str) -> float:
        """The distance from fair that chance alone stays under in 99 runs of 100."""
        sums = _arrays(table)
        fair = sums["fair"]
        if len(fair) == 1:
            return 0.0
        deviation = fair * np.sqrt(np.add(*self._variances(sums, measure)))
        gains = np.random.default_rng(0).standard_normal((_DRAWS, len(fair))) * deviation
        gaps = gains - fair * gains.sum(axis=1, keepdims=True)
        return min(1.0, float(np.quantile(np.abs(gaps).sum(axis=1) / 2, 0.99)))

    def _count(self, sums: Sums, reading: str, gates: Floats) -> _Count:
        noise = self.readings[reading].noise
        due, got, due2, got2, both = (
            sums[f"{reading} {term}"] for term in ("due", "got", "due²", "got²", "both²")
        )
        yields = ratio(got, due)
        own = ratio(got2 - 2 * yields * both + yields**2 * due2, due2, otherwise=0) * gates**2
        variance = np.maximum(noise.of_yield, own * (not noise.is_certain)).clip(min=1e-12)
        # Shares total 1, so the share of a group that is most of the fleet can hardly move.
        others = ratio(1 - sums["fair"], 1 - ratio(sums["fair²"], sums["fair"])).clip(0.1, 1)
        if self.is_uniform or reading == "uploads":
            trials = ratio(due**2, due2, otherwise=0) / noise.persistence / others
            trials *= 1e6 if noise.is_certain else 1
            return _Count(yields, trials, 1 / (1 + variance), noise.is_certain)
        chance, turns = noise.chance / (1 + variance), ratio(sums["funnel due"], sums["gates"])
        each = (noise.of_selection + variance * noise.persistence) / noise.chance
        rounds = ratio(sums["gates"] ** 2, sums["gates²"], otherwise=0) / others
        return _Count(turns * yields, rounds * (1 - chance) / (chance * each), chance, False)

    def _variances(self, sums: Sums, measure: str) -> tuple[Floats, Floats]:
        """Of a typical such group's share over its fair share: from gates, and later stages."""
        noise = self.noise
        scale = noise.unevenness(measure) * ratio(sums["fair²"], sums["fair"] ** 2)
        luck = np.maximum(noise.of_gates, ratio(sums["luck²"], sums["fair²"], otherwise=0))
        later = noise.of_selection + noise.of_yield * noise.persistence
        return scale * luck / (noise.availability**2 or 1), scale * later / (noise.invitations or 1)

    def _against_all_luck(self, sums: Sums, part: Floats, measure: str) -> Floats:
        noise, (of_gates, later) = self.noise, self._variances(sums, measure)

        def tail(variance: Floats, chance: float) -> Floats:
            chance = min(max(chance, 1e-9), 1 - 1e-9)
            trials = (1 - chance) / (chance * variance.clip(min=1e-18))
            return at_most(part, trials, np.full(len(part), chance))

        heard = noise.availability * noise.chance / (1 + noise.of_yield)
        # A gate that is seldom closed, but then for long, can shut a group out all by itself.
        return np.maximum(tail(of_gates + later, heard), tail(of_gates, noise.availability))


def _arrays(table: pd.DataFrame) -> Sums:
    return dict(zip(table.columns, table.to_numpy(float).T, strict=True))


def deviance(fair: Floats, part: Floats) -> Floats:
    """The Poisson deviance of a shortfall. Of nested groups, the true one has the most."""
    part = part.clip(1e-9, 1)
    rest = ratio(1 - fair * part, 1 - fair).clip(min=1e-9)
    loss: Floats = fair * part * np.log(part) + (1 - fair) * rest * np.log(rest)
    return loss


def at_most(part: Floats, trials: Floats, chance: Floats) -> Floats:
    """The chance that a binomial count comes to this part of its mean, or less.

    Of all the trials with that mean and variance that are never negative, those that give all or
    nothing are the likeliest to fall far short. So this errs toward chance.
    """
    return np.where(part < 1, _binomial_tail(part.clip(min=0) * trials * chance, trials, chance), 1)


def _binomial_tail(count: Floats, trials: Floats, chance: Floats) -> Floats:
    """P(X ≤ count), for numbers that need not be whole."""
    from scipy.special import betainc

    misses = trials - count
    tail = betainc(np.where(misses > 0, misses, 1), count + 1, 1 - chance)
    return np.where(misses > 0, tail, 1.0)
