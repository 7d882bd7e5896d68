"""A segment's availability: each client's share of the time, the daily rhythm, and the spells."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, expit, ndtr, ndtri

from raysim.audit.funnel import ratio
from raysim.logs.deployment import Deployment
from raysim.logs.fitting.job_file import MOST_LISTED, Key, Keys, assumed, one_or_each, rounded
from raysim.logs.fitting.lasting import lasting_rates
from raysim.util.arrays import Array, Floats, Ints

HOURS = np.arange(24)
_DAY, _LONGEST_SPELL = 86400, 12 * 3600
_SPELL_OVER_WORK = 200  # Longer spells would interrupt even less, but leave more to chance.
_STANDARD = ndtri((np.arange(32) + 0.5) / 32)
_SWINGS = np.geomspace(0.05, 12, 40)  # in log-odds
_ALWAYS = 0.98  # of the rounds
_GATE = "gates.online"


@dataclass(frozen=True)
class Presence:
    """How often clients were there: by the online table, or else by their invitations."""

    halves: Floats  # [2, clients] rounds in which each was there, by half of the log
    rounds: Floats  # [2]
    by_hour: Floats  # [24, segments] the share of the segment that was there
    rounds_by_hour: Floats  # [24] all 0 if the log cannot show a daily rhythm
    is_inferred: bool


def presence_of(deployment: Deployment, places: int) -> Presence:
    invitations, eligibility = deployment.invitations, deployment.eligibility
    hours = np.zeros(invitations.rounds, np.int64) if deployment.hours is None else deployment.hours
    has_rhythm = deployment.seconds >= 0.95 * _DAY and len(np.unique(hours)) >= 6
    hours = hours * has_rhythm
    count: Callable[[Array], Floats]
    if eligibility:
        count, by_hour = eligibility.by_client, eligible_by_hour(deployment, hours)
    else:
        multiple = _eligible_per_invited(deployment, places, hours)

        def count(values: Array) -> Floats:
            each = (values * multiple[hours])[invitations.round]
            return np.bincount(invitations.client, each, len(deployment.roster)).astype(float)

        by_hour = (invited_by_hour(deployment, hours) * multiple[:, None]).clip(max=1)
    is_late = np.arange(invitations.rounds) >= invitations.rounds // 2
    halves, rounds = np.array([count(~is_late), count(is_late)]), np.bincount(is_late, minlength=2)
    by_hours = np.bincount(hours, minlength=24).astype(float) * has_rhythm
    if not eligibility and _could_all_be_there(deployment, places, hours):
        halves, by_hour = np.outer(rounds, np.ones(len(deployment.roster))), by_hour * 0 + 1
    return Presence(halves, rounds.astype(float), by_hour, by_hours, not eligibility)


def _could_all_be_there(deployment: Deployment, places: int, hours: Ints) -> bool:
    """Whether the rounds were full, and no client, segment or hour had its turns beyond chance."""
    invitations, sizes = deployment.invitations, np.bincount(deployment.roster.segment)
    if np.mean(invitations.cohorts >= places) <= _ALWAYS:
        return False
    rate, by_client = places / sizes.sum(), np.bincount(invitations.client, minlength=sizes.sum())
    trials = np.outer(np.bincount(hours, minlength=24), sizes)
    turns = np.nan_to_num(invited_by_hour(deployment, hours)) * trials

    def is_luck(turns: Array, trials: Array) -> bool:
        squares = ratio((turns - rate * trials) ** 2, trials * rate * (1 - rate), otherwise=0)
        return bool(chdtrc(np.count_nonzero(trials), squares.sum()) > 0.005)

    return (
        is_luck(turns, trials)
        and is_luck(turns.sum(axis=0), trials.sum(axis=0))
        and is_luck(by_client, np.full(len(by_client), invitations.rounds))
    )


def eligible_by_hour(deployment: Deployment, hours: Ints) -> Floats:
    """[24, segments] NaN for an hour in which no round began."""
    assert deployment.eligibility
    segment, by_client = deployment.roster.segment, deployment.eligibility.by_client
    counts = [np.bincount(segment, by_client(hours == hour)) for hour in HOURS]
    return _of_segments(np.array(counts), segment, hours)


def invited_by_hour(deployment: Deployment, hours: Ints) -> Floats:
    """[24, segments] The share of each that a round invited."""
    invitations, segment = deployment.invitations, deployment.roster.segment
    segments = len(deployment.roster.segment_names)
    cell = (hours * segments).astype(np.int32)[invitations.round]
    cell += segment.astype(np.int32)[invitations.client]
    return _of_segments(np.bincount(cell, minlength=24 * segments).reshape(24, -1), segment, hours)


def _of_segments(counts: Array, segment: Ints, hours: Ints) -> Floats:
    return ratio(
        counts, np.outer(np.bincount(hours, minlength=24), np.bincount(segment)), otherwise=np.nan
    )


def _eligible_per_invited(deployment: Deployment, places: int, hours: Ints) -> Floats:
    """[24] The multiple of the invited at which as many rounds would fall short of their places."""
    invitations = deployment.invitations
    clients, cohorts = len(deployment.roster), invitations.cohorts
    rates = np.bincount(invitations.client, minlength=clients) / invitations.rounds
    some = np.quantile(
        rates, (np.arange(min(clients, 512)) + 0.5) / min(clients, 512), method="inverted_cdf"
    )
    some = some * rates.mean() / (some.mean() or 1)
    means = ratio(np.bincount(hours, cohorts, 24), np.bincount(hours, minlength=24))

    def invited(multiple: Floats) -> Floats:
        chances = (np.outer(multiple * means / cohorts.mean(), some)).clip(max=1)
        mean = clients * chances.mean(axis=1)
        deviation = np.sqrt(clients * (chances * (1 - chances)).mean(axis=1)) + 1e-9
        above = (mean - places) / deviation
        unused = deviation * (above * ndtr(above) + np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi))
        return np.asarray(mean - unused)

    multiple = _solve(
        lambda x: invited(x) - np.minimum(means, 0.998 * places), np.ones(24), np.full(24, 50.0)
    )
    if np.mean(cohorts >= places) > _ALWAYS:  # Then any higher level would fit as well.
        multiple = np.maximum(multiple, 0.8 / (np.quantile(rates, 0.99) or 1))
    return multiple


def availability_of(
    presence: Presence, segment: int, members: Ints, work: float, interrupted: float
) -> Keys:
    """`work` is the mean seconds of an invitation, and `interrupted` the share that were."""
    spell = work / interrupted if interrupted else None
    trials = np.outer(presence.rounds, np.ones(len(members)))
    shares, deviation = lasting_rates(presence.halves[:, members].clip(max=trials), trials)
    if spell:
        shares = shares.clip(max=0.98)  # A gate that is always open interrupts nobody.
    is_listed, mean = len(members) <= MOST_LISTED, float(shares.mean())
    source = "The share of the rounds for which a client was online."
    if presence.is_inferred:
        source = (
            "With no online table, a client is taken to be eligible in proportion to how often it "
            "was invited, at a level that fills as many rounds as the log's."
        )
    spread = 0.0 if is_listed or not deviation else _spread(mean, deviation)
    typical = np.quantile(shares, ndtr(_STANDARD)) if is_listed else _logit_normal(mean, spread)
    rhythm = _rhythm(presence, segment, typical, is_listed)
    if not (rhythm or spell or spread):
        keys = {"availability": Key(one_or_each(shares), source, presence.is_inferred)}
    else:
        value = one_or_each(shares) if is_listed else rounded(mean)
        keys = {f"{_GATE}.share": Key(value, source, presence.is_inferred), **rhythm}
        if spread:
            keys[f"{_GATE}.spread"] = Key(
                rounded(spread, 2), "How much that share differs between the segment's clients."
            )
        keys[f"{_GATE}.spell"] = (
            Key(
                rounded(min(max(spell, 0.01), 30 * _DAY), 3),
                "The seconds of work for each interruption.",
            )
            if spell
            else assumed(
                rounded(np.clip(_SPELL_OVER_WORK * work, 3600, _LONGEST_SPELL), 2),
                "The log shows no work being interrupted, so spells are long.",
            )
        )
        keys[f"{_GATE}.burstiness"] = assumed(0, "The spells are all of about the same length.")
    if not presence.rounds_by_hour.any():
        why = "A daily rhythm needs a log with times from all round the clock."
        keys[f"{_GATE}.peak_hour"] = assumed(None, why)
    return keys


def _rhythm(presence: Presence, segment: int, shares: Floats, is_listed: bool) -> Keys:
    """The daily cosine, in log-odds, under which clients with these shares come nearest the log."""
    is_seen, mean = presence.rounds_by_hour > 0, float(shares.mean())
    if not (is_seen.any() and 1e-4 < mean < 0.995):
        return {}
    seen, weights = presence.by_hour[is_seen, segment], presence.rounds_by_hour[is_seen]
    angles = 2 * np.pi * HOURS[is_seen] / 24
    terms = np.sqrt(weights)[:, None] * np.stack(
        [angles * 0 + 1, np.cos(angles), np.sin(angles)], 1
    )
    (level, across, along), *_ = np.linalg.lstsq(terms, np.sqrt(weights) * seen)
    if np.hypot(across, along) < 0.08 * min(mean, 1 - mean):
        return {}
    peak = np.arctan2(along, across)
    cosine = np.cos(2 * np.pi * HOURS / 24 - peak)
    curves = _over_the_day(shares, _SWINGS, cosine).mean(axis=1)  # [swings, 24]
    scaled = curves[:, is_seen] * level / mean
    best = int(np.argmin((scaled - seen) ** 2 @ weights))
    # A listed gate's peak is that of a client with the mean share.
    top = (
        _over_the_day(np.array([mean]), _SWINGS[[best]], cosine).max()
        if is_listed
        else curves[best].max()
    )
    top = min(float(top), 0.999, 3.9 * mean)
    if top < 1.01 * mean:
        return {}
    return {
        f"{_GATE}.peak_hour": Key(
            round(float(peak * 24 / (2 * np.pi)) % 24, 1) % 24,
            "A daily cosine, fitted to the hours at which the rounds began.",
        ),
        f"{_GATE}.peak_share": Key(rounded(top), ""),
    }


def _over_the_day(shares: Floats, swings: Floats, cosine: Floats) -> Floats:
    """[swings, clients, hours] The chances of being there, whose means are the shares."""
    waves = swings[:, None, None] * cosine
    ends = np.full((len(swings), len(shares)), 40.0)
    levels = _solve(lambda x: expit(x[..., None] + waves).mean(axis=2) - shares, -ends, ends)
    return np.asarray(expit(levels[..., None] + waves))


def _logit_normal(mean: float, spread: float) -> Floats:
    """Typical shares of clients whose log-odds differ by this standard deviation."""
    level = _solve(
        lambda x: expit(x + spread * _STANDARD).mean() - mean, np.array(-60.0), np.array(60.0)
    )
    return np.asarray(expit(level + spread * _STANDARD))


def _spread(mean: float, deviation: float) -> float:
    def excess(spread: Floats) -> Floats:
        return np.asarray(_logit_normal(mean, float(spread)).std() - deviation)

    return float(_solve(excess, np.array(0.0), np.array(9.9)))


def _solve(rising: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """Where each of several rising functions is 0, or else the nearer end."""
    for _ in range(24):
        middle = (low + high) / 2
        is_below = rising(middle) < 0
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return (low + high) / 2
