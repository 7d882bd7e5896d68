"""The fitted job's rounds, played with no torch, and set beside the log's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from raysim.audit.funnel import ratio, scaled
from raysim.data.sources.generated import quadratic
from raysim.engine.server.progress import curvature_of, progress
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import DAY
from raysim.job.load import load_job
from raysim.job.schema.job import Job
from raysim.logs.deployment import Deployment
from raysim.logs.fitting.availability import HOURS, eligible_by_hour, invited_by_hour
from raysim.logs.fitting.job_file import Fitted
from raysim.results.tables import OUTCOMES
from raysim.schedule.dispatcher import Timing
from raysim.schedule.invitation import Workload
from raysim.schedule.inviter import Inviter
from raysim.schedule.ledger import Ledger
from raysim.schedule.log import RoundLog
from raysim.schedule.schedule import Rounds
from raysim.schedule.selection.selector import Selector
from raysim.schedule.synchronous.dispatcher import SyncDispatcher
from raysim.schedule.waiting import Opening
from raysim.util.arrays import Floats

_MOST_ROUNDS, _FEWEST_ROUNDS, _MOST_SEEDS = 2000, 24, 5
_MOST_READINGS = 30_000_000  # clients × rounds
_GOLDEN_STRIDE = 0.381966 * 86400  # Rounds so far apart visit the hours of the day most evenly.


@dataclass(frozen=True)
class Replayed:
    """Sums over all the rounds that were played."""

    got: Floats  # [segments]
    outcomes: Floats  # [segments, outcomes]
    eligible: Floats  # [24, segments] shares of the segment
    invited: Floats  # [24, segments]
    rounds_by_hour: Floats  # [24]
    seeds: int


def played(job: Job) -> Iterator[tuple[Fleet, RoundLog]]:
    """The weighed rounds of a fitted job, as `raysim plan` has them."""
    fleet = Fleet(job, quadratic(job)[0].train_rows)
    inviter = Inviter(
        job, fleet, Ledger(fleet.rows), Selector(), lambda _, at: Workload(fleet.steps[at])
    )
    dispatcher = SyncDispatcher(job, Rounds(), inviter, lambda: None)
    counts = fleet.rows if job.algorithm.weighting == "samples" else np.ones(fleet.size)
    upcoming, curvature = dispatcher.following(0, 0, 0), curvature_of(job, fleet)
    while isinstance(upcoming, Opening):
        log = dispatcher.play(upcoming, Timing(), None)
        weight = scaled(np.where(log.accepted, counts[log.clients], 0.0))
        log = replace(
            log, weight=weight, progress=progress(log.steps_done, job.local.lr_in(1), curvature, 0)
        )
        upcoming = dispatcher.after(log)
        yield fleet, log


def replay(fitted: Fitted, deployment: Deployment) -> Replayed:
    """On several seeds if the job is short. A long one is played at times spread over the day."""
    segments, logged = len(fitted.segments), deployment.invitations.rounds
    affordable = int(
        np.clip(_MOST_READINGS // len(deployment.roster), _FEWEST_ROUNDS, _MOST_ROUNDS)
    )
    changes: dict[str, float] = {"rounds": min(logged, affordable)}
    if logged > affordable and deployment.seconds > 86400:
        changes["round.interval"] = _GOLDEN_STRIDE
    seeds = int(np.clip(affordable // logged, 1, _MOST_SEEDS))
    sums = Replayed(
        np.zeros(segments),
        np.zeros((segments, len(OUTCOMES))),
        np.zeros((24, segments)),
        np.zeros((24, segments)),
        np.zeros(24),
        seeds,
    )
    job = load_job(fitted.as_dict(), changes)
    for seed in range(seeds):
        for fleet, log in played(job.model_copy(update={"seed": seed})):
            hour = round(log.start * 24 / DAY) % 24
            sums.got[:] += fleet.by_segment(log.clients, log.effective_weight)
            np.add.at(sums.outcomes, (fleet.segment[log.clients], log.outcome), 1)
            sums.eligible[hour] += fleet.count_by_segment(log.eligible) / fleet.segment_sizes
            sums.invited[hour] += fleet.by_segment(log.clients) / fleet.segment_sizes
            sums.rounds_by_hour[hour] += 1
    return sums


def fit_table(deployment: Deployment, audit: pd.DataFrame, replayed: Replayed) -> pd.DataFrame:
    invitations, names = deployment.invitations, deployment.roster.segment_names
    cell = (deployment.roster.segment * len(OUTCOMES)).astype(np.int32)[invitations.client]
    cell += invitations.outcome
    outcomes = np.bincount(cell, minlength=len(names) * len(OUTCOMES)).reshape(len(names), -1)

    def figures(got: Floats, outcomes: Floats) -> Floats:
        invited = outcomes.sum(axis=1, keepdims=True)
        rates = ratio(outcomes, np.broadcast_to(invited, outcomes.shape), otherwise=np.nan)
        return np.column_stack([got, scaled(invited[:, 0]), rates]).ravel()

    titles = ["effective_share", "invited_share", *OUTCOMES]
    columns = {
        "segment": np.repeat(names, len(titles)),
        "figure": titles * len(names),
        "log": figures(audit["after_upload"].to_numpy(), outcomes.astype(float)),
        "fitted": figures(scaled(replayed.got), replayed.outcomes),
    }
    return pd.DataFrame(columns)


def eligibility_table(deployment: Deployment, replayed: Replayed) -> pd.DataFrame:
    names, hours = deployment.roster.segment_names, deployment.hours
    unknown = np.full((24, len(names)), np.nan)
    rounds = np.broadcast_to(replayed.rounds_by_hour[:, None], unknown.shape)
    shares = {
        "eligible_share": eligible_by_hour(deployment, hours)
        if deployment.eligibility and hours is not None
        else unknown,
        "invited_share": unknown if hours is None else invited_by_hour(deployment, hours),
        "fitted_eligible_share": ratio(replayed.eligible, rounds, otherwise=np.nan),
        "fitted_invited_share": ratio(replayed.invited, rounds, otherwise=np.nan),
    }
    keys = {"hour": np.repeat(HOURS, len(names)), "segment": names * 24}
    return pd.DataFrame(keys | {name: each.ravel() for name, each in shares.items()})
