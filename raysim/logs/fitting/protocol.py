"""The fitted job's rounds: their cohort, over-selection, deadline and pace."""

from dataclasses import dataclass

import numpy as np

from raysim.job.schema.values import MAX_SECONDS
from raysim.logs.deployment import Deployment
from raysim.logs.fitting.job_file import Key, Keys, assumed, rounded
from raysim.logs.reading.invitations import Invitations, by_round
from raysim.schedule.log import Outcome
from raysim.util.arrays import Floats, Ints


@dataclass(frozen=True)
class Protocol:
    places: int  # clients that a round invites, if so many are eligible
    deadline: float | None
    closes: Floats | None  # [rounds] seconds until its last update arrived, if the log has times
    keys: Keys


def protocol_of(deployment: Deployment) -> Protocol:
    invitations, totals = deployment.invitations, deployment.invitations.counts.sum(axis=0)
    arrivals = [Outcome.COMPLETE, Outcome.PARTIAL, Outcome.FAILED, Outcome.ABANDONED]
    arrived = invitations.counts[:, arrivals].sum(axis=1)
    places = min(
        len(deployment.roster), int(np.quantile(invitations.cohorts, 0.995, method="higher"))
    )
    closes = deadline = None
    if deployment.has("selected_at", "ended_at") and invitations.accepted.any():
        closes = _seconds_by_round(invitations, np.fmax, Outcome.COMPLETE, Outcome.PARTIAL)
        closes = None if np.isnan(closes).all() else closes

    keys = _cohort(deployment, places, arrived, closes is not None)
    if totals[Outcome.ABANDONED]:
        least = int(invitations.counts[:, Outcome.ABANDONED].max()) + 1
        least = min(least, keys["round.clients"].value or places)
        keys["round.min_clients"] = Key(least, "One more than any abandoned round had.")
    if closes is None:
        keys["round.deadline"] = assumed(None, "The log does not say how long its updates took.")
    else:
        keys["round.deadline"] = _deadline(invitations, closes)
        deadline = keys["round.deadline"].value
        if totals[Outcome.PARTIAL] and deadline:
            keys["round.stragglers"] = Key("partial", "The log has partial updates.")
    keys |= _interval(invitations, closes, deadline)
    why = "The server picks among the eligible clients at random."
    if invitations.is_asynchronous:
        why += " The log's work overlaps its rounds, and this job holds them one after another."
    keys["round.selection"] = assumed("uniform", why)
    return Protocol(places, deadline, closes, keys)


def _cohort(deployment: Deployment, places: int, arrived: Ints, has_times: bool) -> Keys:
    invitations, eligibility = deployment.invitations, deployment.eligibility
    is_filled = invitations.counts[:, Outcome.SURPLUS] > 0
    if is_filled.any() and has_times:
        wanted = int(np.clip(np.median(arrived[is_filled]), 1, places))
        # The shortest decimal that gives so many places, when it is multiplied and rounded up.
        unit = next(
            10**n for n in range(12) if places * 10**n // wanted * wanted > (places - 1) * 10**n
        )
        factor = min(1000, places * unit // wanted / unit)
        return {
            "round.clients": Key(wanted, "So many had arrived when the others became surplus."),
            "round.over_select": Key(factor, f"A full round invited {places:,}."),
        }
    if eligibility and eligibility.by_client(np.ones(invitations.rounds)).sum() <= len(
        invitations.round
    ):
        return {"round.clients": Key(None, "Every eligible client was invited.")}
    return {"round.clients": Key(places, "A full round invited so many.")}


def _deadline(invitations: Invitations, closes: Floats) -> Key:
    counts = invitations.counts
    ended = _seconds_by_round(invitations, np.fmin, Outcome.LATE)
    # A client that is late in a round with surplus may have been stopped before the deadline.
    ended = ended[~np.isnan(ended) & ~(ended < closes) & (counts[:, Outcome.SURPLUS] == 0)]
    longest, is_partial = float(np.nanmax(closes)), counts[:, Outcome.PARTIAL].any()
    if len(ended) and is_partial:
        ended = ended[ended >= np.nanquantile(closes, 0.99)]
    if len(ended):
        deadline = float(np.quantile(ended, 0.05, method="lower"))
        if np.mean(closes > deadline * 1.02) > 0.02:
            why = "The log's rounds had different deadlines. This is their median."
            return assumed(_as_seconds(float(np.median(ended))), why)
        return Key(_as_seconds(deadline), "When the late clients were stopped.")
    if is_partial or counts[:, Outcome.LATE].any():
        why = (
            "The log does not show when a late client was stopped. No accepted update took longer."
        )
        return assumed(_as_seconds(longest * 1.0005), why)
    return assumed(None, f"No client was late, so any deadline was over {longest:,.4g} s.")


def _interval(invitations: Invitations, closes: Floats | None, deadline: float | None) -> Keys:
    if invitations.starts is None or invitations.rounds < 2:
        return {"round.interval": assumed(None, "The log does not say how often rounds began.")}
    gaps = np.diff(invitations.starts)
    is_idle = gaps > 0
    if closes is not None:
        is_filled = invitations.counts[:-1, Outcome.SURPLUS] > 0
        lengths = np.where(is_filled, closes[:-1], np.fmax(closes[:-1], deadline or 0))
        is_idle = gaps > 1.02 * lengths
    if is_idle.mean() < 0.5:
        return {"round.interval": Key(None, "Each round began as the one before it ended.")}
    usual = _as_seconds(float(np.median(gaps[is_idle])))
    return {"round.interval": Key(usual, "The median time from one round's start to the next.")}


def _seconds_by_round(invitations: Invitations, how: np.ufunc, *outcomes: Outcome) -> Floats:
    """[rounds] The least or the most that an invitation with one of these outcomes lasted."""
    columns, which = invitations.columns, np.isin(invitations.outcome, outcomes)
    seconds = columns["ended_at"][which]
    seconds -= columns["selected_at"][which]
    return by_round(how, seconds, invitations.round[which], invitations.rounds)


def _as_seconds(seconds: float) -> float:
    return min(max(rounded(seconds), 1e-6), MAX_SECONDS)
