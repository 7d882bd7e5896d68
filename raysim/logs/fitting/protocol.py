"""The fitted job's rounds: their cohort, over-selection, deadline and pace."""

from dataclasses import dataclass

import numpy as np

from raysim.job.schema.values import MAX_SECONDS
from raysim.logs.deployment import Deployment
from raysim.logs.fitting.job_file import Key, Keys, assumed, rounded
from raysim.logs.reading.invitations import Invitations, by_round
from raysim.schedule.log import Outcome
from raysim.util.arrays import Array, Bools, Floats, Ints

_SAMPLE = 100_000  # invitations


@dataclass(frozen=True)
class Stopwatch:
    """How long invitations lasted: from each one's own start, or else from its round's."""

    invitations: Invitations
    is_by_round: bool

    def seconds(self, which: Array) -> Floats:
        columns, starts = self.invitations.columns, self.invitations.starts
        seconds: Floats = columns["ended_at"][which]
        if self.is_by_round and starts is not None:
            seconds -= starts[columns["round"][which]]
        else:
            seconds -= columns["selected_at"][which]
        return seconds

    def of_rounds(self, how: np.ufunc, which: Bools) -> Floats:
        """[rounds] The least or the most of these invitations' seconds."""
        invitations = self.invitations
        return by_round(how, self.seconds(which), invitations.round[which], invitations.rounds)


@dataclass(frozen=True)
class Timed:
    stopwatch: Stopwatch
    closes: Floats  # [rounds] seconds until its last update arrived
    deadline: Key
    late_arrive: bool  # whether a late client's end is its arrival, and not when it was stopped


@dataclass(frozen=True)
class Protocol:
    places: int  # clients that a round invites, if this many are eligible
    timed: Timed | None  # if the log says how long its updates took
    keys: Keys


def protocol_of(deployment: Deployment) -> Protocol:
    invitations, timed = deployment.invitations, _timed(deployment)
    arrivals = [Outcome.COMPLETE, Outcome.PARTIAL, Outcome.FAILED, Outcome.ABANDONED]
    arrived = invitations.counts[:, arrivals].sum(axis=1)
    places = int(np.quantile(invitations.cohorts, 0.995, method="higher"))
    places = min(len(deployment.roster), places)
    keys = _cohort(deployment, places, arrived, timed is not None)
    if (least := min(_min_clients(invitations), keys["round.clients"].value or places)) > 1:
        keys["round.min_clients"] = Key(least, "Rounds with fewer updates were abandoned.")
    unknown = assumed(None, "The log does not say how long its updates took.")
    keys["round.deadline"] = timed.deadline if timed else unknown
    if invitations.counts[:, Outcome.PARTIAL].any() and keys["round.deadline"].value:
        keys["round.stragglers"] = Key("partial", "The log has partial updates.")
    keys |= _interval(invitations, timed)
    why = "The server picks among the eligible clients at random."
    if invitations.is_asynchronous:
        why += " The log's work overlaps its rounds, and this job holds them one after another."
    keys["round.selection"] = assumed("uniform", why)
    return Protocol(places, timed, keys)


def _timed(deployment: Deployment) -> Timed | None:
    invitations = deployment.invitations
    if not deployment.has("selected_at", "ended_at"):
        return None

    def spread(stopwatch: Stopwatch) -> float:
        seconds = stopwatch.seconds(np.flatnonzero(invitations.outcome == Outcome.LATE)[:_SAMPLE])
        known = seconds[seconds > 0]
        return float(np.ptp(np.log(np.quantile(known, [0.25, 0.75])))) if len(known) else 0

    # Clients may check in one by one, for a round that closes on all of them at once.
    own, by_rounds = Stopwatch(invitations, False), Stopwatch(invitations, True)
    stopwatch = by_rounds if spread(by_rounds) < spread(own) / 2 else own
    closes = stopwatch.of_rounds(np.fmax, invitations.accepted)
    if not (closes > 0).any():
        return None
    return Timed(stopwatch, closes, *_deadline(stopwatch, closes))


def _min_clients(invitations: Invitations) -> int:
    """The number that best parts the rounds that were abandoned from those that were not."""
    counts = invitations.counts
    abandoned, accepted = counts[:, Outcome.ABANDONED], counts[:, : Outcome.PARTIAL + 1].sum(axis=1)
    size = int(invitations.cohorts.max()) + 1
    gain = np.bincount(abandoned, minlength=size) - np.bincount(accepted, minlength=size)
    return 1 + int(np.argmax(np.append(0, gain[1:].cumsum())))


def _cohort(deployment: Deployment, places: int, arrived: Ints, has_times: bool) -> Keys:
    invitations, eligibility = deployment.invitations, deployment.eligibility
    is_filled = invitations.counts[:, Outcome.SURPLUS] > 0
    if is_filled.any() and has_times:
        wanted = int(np.clip(np.median(arrived[is_filled]), 1, places))
        # The shortest decimal that gives this many places, when it is multiplied and rounded up.
        unit = next(
            10**n for n in range(12) if places * 10**n // wanted * wanted > (places - 1) * 10**n
        )
        factor = min(1000, places * unit // wanted / unit)
        return {
            "round.clients": Key(
                wanted, "This many updates had arrived when the others became surplus."
            ),
            "round.over_select": Key(factor, f"A full round invited {places:,}."),
        }
    if eligibility and eligibility.by_client(np.ones(invitations.rounds)).sum() <= len(
        invitations.round
    ):
        return {"round.clients": Key(None, "Every eligible client was invited.")}
    return {"round.clients": Key(places, "A full round invited this many clients.")}


def _deadline(stopwatch: Stopwatch, closes: Floats) -> tuple[Key, bool]:
    """And whether the late clients' ends are their arrivals."""
    counts, is_late = stopwatch.invitations.counts, stopwatch.invitations.outcome == Outcome.LATE
    ended = stopwatch.of_rounds(np.fmin, is_late)
    # A client that is late in a round with surplus may have been stopped before the deadline.
    ended = ended[(ended > 0) & ~(ended < closes) & (counts[:, Outcome.SURPLUS] == 0)]
    longest, is_partial = float(np.nanmax(closes)), counts[:, Outcome.PARTIAL].any()
    if len(ended) and is_partial:
        ended = ended[ended >= np.nanquantile(closes, 0.99)]
    if len(ended):
        deadline = float(np.quantile(ended, 0.05, method="lower"))
        if np.mean(closes > deadline * 1.02) > 0.02:
            why = "The log's rounds had different deadlines. This is their median."
            return assumed(_as_seconds(float(np.median(ended))), why), False
        if np.nanquantile(stopwatch.seconds(is_late), 0.75) < 1.08 * deadline:
            return Key(
                _as_seconds(deadline), "The time at which the late clients were stopped."
            ), False
        why = (
            "The late clients' end times are spread out, so they are taken as the times at which "
            f"their updates arrived. The deadline lay between {longest:,.4g} s, the longest "
            f"accepted, and {ended.min():,.4g} s."
        )
        return assumed(_as_seconds(float(np.sqrt(longest * ended.min()))), why), True
    if is_partial or is_late.any():
        why = (
            "The log does not show when a late client was stopped. No accepted update took longer."
        )
        return assumed(_as_seconds(longest * 1.0005), why), False
    return assumed(None, f"No client was late, so any deadline was over {longest:,.4g} s."), False


def _interval(invitations: Invitations, timed: Timed | None) -> Keys:
    if invitations.starts is None or invitations.rounds < 2:
        return {"round.interval": assumed(None, "The log does not say how often rounds began.")}
    gaps = np.diff(invitations.starts)
    is_idle = gaps > 0
    if timed:
        is_filled, closes = invitations.counts[:-1, Outcome.SURPLUS] > 0, timed.closes[:-1]
        is_idle = gaps > 1.02 * np.where(
            is_filled, closes, np.fmax(closes, timed.deadline.value or 0)
        )
    if is_idle.mean() < 0.5:
        return {"round.interval": Key(None, "Each round began as the one before it ended.")}
    usual = _as_seconds(float(np.median(gaps[is_idle])))
    return {"round.interval": Key(usual, "The median time from one round's start to the next.")}


def _as_seconds(seconds: float) -> float:
    return min(max(rounded(seconds), 1e-6), MAX_SECONDS)
