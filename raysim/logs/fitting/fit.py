"""From a deployment to the keys of its fitted job."""

from collections.abc import Iterator

import numpy as np

from raysim.logs.deployment import Deployment
from raysim.logs.fitting.availability import availability_of, presence_of
from raysim.logs.fitting.job_file import (
    MOST_LISTED,
    Fitted,
    Key,
    Keys,
    assumed,
    lognormal,
    one_or_each,
)
from raysim.logs.fitting.lasting import lasting_rates
from raysim.logs.fitting.protocol import Protocol, protocol_of
from raysim.logs.fitting.speeds import Timings, speeds_of
from raysim.logs.fitting.work import Work, work_of
from raysim.logs.updates import Weights
from raysim.schedule.log import Outcome
from raysim.util.arrays import Array, Bools, Floats, Ints

_MOST_TIMED = 200_000  # invitations of a segment, over all segments together


def fit(deployment: Deployment, weights: Weights) -> Fitted:
    roster, invitations = deployment.roster, deployment.invitations
    work, protocol = work_of(deployment, weights), protocol_of(deployment)
    presence = presence_of(deployment, protocol.places)
    keys = {
        "rounds": Key(invitations.rounds, "As many as the log has."),
        "data.source": assumed(
            "quadratic",
            "A log has no data, so every client has the same stand-in. Plans and shares are "
            "meaningful, but losses are not.",
        ),
    }
    segments, most = {}, max(5000, _MOST_TIMED // len(roster.segment_names))
    own_numbers = np.empty(len(roster), np.int64)
    of_clients = _grouped(roster.segment, len(roster.segment_names))
    of_rows = _grouped(
        roster.segment.astype(np.int16)[invitations.client], len(roster.segment_names)
    )
    for at, (name, members, rows) in enumerate(
        zip(roster.segment_names, of_clients, of_rows, strict=True)
    ):
        own_numbers[members] = np.arange(len(members))
        own = _Segment(
            deployment, protocol, work, members, rows, own_numbers[invitations.client[rows]]
        )
        segments[name] = {
            "clients": Key(
                len(members),
                "From the roster." if roster.is_given else "The clients that appear in the log.",
                not roster.is_given,
            ),
            "rows": own.rows(),
            **own.speeds(most),
            "dropout": own.dropout(),
            **availability_of(presence, at, members, *own.interruptions()),
        }
    return Fitted(keys | work.keys | protocol.keys, segments)


def _grouped(group: Array, groups: int) -> Iterator[Ints]:
    order, ends = np.argsort(group, kind="stable"), np.cumsum(np.bincount(group, minlength=groups))
    return iter(np.split(order, ends[:-1]))


class _Segment:
    def __init__(
        self,
        deployment: Deployment,
        protocol: Protocol,
        work: Work,
        members: Ints,
        invited: Ints,
        client: Ints,
    ) -> None:
        """`invited` has its invitations' places, and `client` whose each is among `members`."""
        self._deployment, self._protocol, self._work = deployment, protocol, work
        self._members, self._invited, self._client = members, invited, client
        self._columns = deployment.invitations.columns
        self._outcome = deployment.invitations.outcome[invited]

    def rows(self) -> Key:
        roster = self._deployment.roster
        rows = roster.rows[self._members].clip(min=1)
        if not roster.is_given:
            return assumed(1, "There is no roster, so all clients count alike.")
        if len(rows) <= MOST_LISTED or rows.min() == rows.max():
            return Key(one_or_each(rows), "")
        return Key(lognormal(rows.mean(), rows.std()), "With the roster's mean and deviation.")

    def speeds(self, most: int) -> Keys:
        if self._protocol.timed is None:
            return {
                "seconds_per_step": assumed(1, "The log does not say how long its updates took.")
            }
        # Whole clients are sampled from a large segment, and rounds from a small one.
        every = -(-len(self._invited) // most)
        along = (
            self._client
            if len(self._members) > MOST_LISTED
            else self._columns["round"][self._invited]
        )
        is_used = (along % max(1, every) == 0) & (self._outcome != Outcome.DROPPED)
        timings = self._timings(self._invited[is_used], self._client[is_used])
        if not len(timings.client):
            usual = (
                float(np.nanmedian(self._protocol.timed.closes) / np.median(self._work.steps)) / 2
            )
            why = (
                "The log has no time for any of this segment's clients, so they are taken to need "
                "half a round."
            )
            return {"seconds_per_step": assumed(one_or_each(np.array([usual])), why)}
        return speeds_of(timings, len(self._members))

    def dropout(self) -> Key:
        lost = [Outcome.DROPPED, Outcome.FAILED]
        left_out, source = (
            [Outcome.INTERRUPTED],
            "The share of invitations that were dropped or failed.",
        )
        if has_no_times := self._protocol.timed is None:
            lost, left_out = [*lost, *left_out, Outcome.LATE, Outcome.SURPLUS], []
            source = "With no times in the log, every kind of lost update is counted as dropout."
        is_late = self._columns["round"][self._invited] >= self._deployment.invitations.rounds // 2
        size, cell = len(self._members), is_late * len(self._members) + self._client

        def by_half(which: Bools) -> Floats:
            return np.bincount(cell[which], minlength=2 * size).reshape(2, -1).astype(float)

        hits, trials = np.isin(self._outcome, lost), ~np.isin(self._outcome, left_out)
        rates, deviation = lasting_rates(by_half(hits), by_half(trials))
        if not trials.any():
            return assumed(
                None, "None of this segment's invitations shows whether a client would drop out."
            )
        # A lognormal's draws above 1 would be cut, so it is kept narrow enough to have few.
        mean = float(rates.mean())
        value = (
            one_or_each(rates)
            if size <= MOST_LISTED
            else lognormal(mean, min(deviation, (1 - mean) / 4, mean))
        )
        return Key(value, source, has_no_times)

    def interruptions(self) -> tuple[float, float]:
        """The mean seconds of an invitation, and the share that were interrupted; or else zeros."""
        if self._protocol.timed is None or not len(self._invited):
            return 0, 0
        seconds = self._seconds(self._invited[:: -(-len(self._invited) // _MOST_TIMED)])
        if not len(known := seconds[seconds > 0]):
            return 0, 0
        return float(known.mean()), float(np.mean(self._outcome == Outcome.INTERRUPTED))

    def _seconds(self, invited: Ints) -> Floats:
        """A client that was stopped at no stated time had worked until its round closed."""
        columns, timed = self._columns, self._protocol.timed
        assert timed
        seconds, outcome = timed.stopwatch.seconds(invited), columns["outcome"][invited]
        closes = timed.closes[columns["round"][invited]]
        stopped = np.where(outcome == Outcome.LATE, timed.deadline.value or np.nan, closes)
        is_cut = (outcome == Outcome.LATE) | (outcome == Outcome.SURPLUS)
        return np.where(np.isnan(seconds) & is_cut, stopped, seconds)

    def _timings(self, invited: Ints, client: Ints) -> Timings:
        columns, timed = self._columns, self._protocol.timed
        assert timed
        seconds, outcome = self._seconds(invited), columns["outcome"][invited]
        steps = self._work.steps[columns["client"][invited]].astype(float)
        # A failure can come at any time, so it says no more than a cancellation does.
        is_exact = (outcome == Outcome.COMPLETE) | (outcome == Outcome.ABANDONED)
        if timed.late_arrive:
            is_exact |= (outcome == Outcome.LATE) & ~np.isnan(columns["ended_at"][invited])
        elif "round.stragglers" in self._protocol.keys:
            is_partial, is_late = outcome == Outcome.PARTIAL, outcome == Outcome.LATE
            seconds = np.where(is_late, timed.deadline.value, seconds)
            if "steps_done" in columns:  # A late client could not do even one step.
                done = columns["steps_done"][invited]
                is_counted = (is_partial | (outcome == Outcome.ABANDONED)) & (done > 0)
                steps, is_exact = (
                    np.select([is_counted, is_late], [done, 1], steps),
                    is_exact | is_counted,
                )
            else:
                seconds = np.where(is_partial, timed.deadline.value, seconds)
        is_used = (seconds > 0) | (is_exact & (seconds == 0))
        log_step = np.log(np.maximum(seconds[is_used] / steps[is_used], 1e-6))
        return Timings(client[is_used], log_step, ~is_exact[is_used])
