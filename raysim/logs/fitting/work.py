"""The fitted job's local steps, how far they carry a client, and the weighting."""

from dataclasses import dataclass

import numpy as np

from raysim.logs.deployment import Deployment
from raysim.logs.fitting.job_file import Key, Keys, assumed, rounded
from raysim.logs.updates import Weights
from raysim.schedule.log import Outcome
from raysim.util.arrays import Array, Floats, Ints

_ASSUMED_STEPS = 10
_LR = 0.1
_SAMPLE = 100_000  # invitations
_BATCHES = np.unique([*range(1, 129), *(2 ** np.arange(14)), *range(130, 1001, 10)])
_TRIED = 500  # clients


@dataclass(frozen=True)
class Work:
    steps: Ints  # [clients] as the job assigns them
    keys: Keys


def work_of(deployment: Deployment, weights: Weights) -> Work:
    steps, keys = _steps(deployment)
    keys["local.lr"] = Key(
        _LR,
        "With audit.curvature, this sets how far a step moves a client towards its own optimum.",
    )
    keys["audit.curvature"] = _curvature(deployment, int(steps.max()))
    keys["algorithm.weighting"] = _weighting(deployment, weights)
    return Work(steps, keys)


def _steps(deployment: Deployment) -> tuple[Ints, Keys]:
    invitations, rows = deployment.invitations, deployment.roster.rows.clip(min=1)
    done = np.zeros(len(rows))
    if deployment.has("steps_done"):
        is_whole = invitations.outcome == Outcome.COMPLETE
        is_whole = is_whole if is_whole.any() else invitations.accepted
        np.maximum.at(
            done, invitations.client[is_whole], invitations.columns["steps_done"][is_whole]
        )
    if not len(known := np.flatnonzero(done)):
        why = "The log does not give the steps of any update."
        return np.full(len(rows), _ASSUMED_STEPS), {"local.steps": assumed(_ASSUMED_STEPS, why)}

    known = known[:: max(1, len(known) // _TRIED)]
    done, steps = done[known], int(np.clip(round(np.median(done[known])), 1, 10**9))
    batches = np.ceil(rows[known] / _BATCHES[:, None])
    epochs = np.rint(np.median(done / batches, axis=1)).clip(1, 10**6)
    errors = np.abs(np.log(epochs[:, None] * batches / done)).mean(axis=1)
    best, error = int(errors.argmin()), np.abs(np.log(steps / done)).mean()
    source = "From the steps_done of the complete updates."
    if is_rough := bool(min(error, errors[best]) > 0.1):
        source = (
            "The log's steps are neither constant nor proportional to the rows. This is the "
            "nearest fit."
        )
    if error <= errors[best] + 1e-9:
        return np.full(len(rows), steps), {"local.steps": Key(steps, source, is_rough)}
    passes, batch = int(epochs[best]), int(_BATCHES[best])
    keys = {"local.epochs": Key(passes, source, is_rough), "local.batch_size": Key(batch, "")}
    return passes * -(-rows // batch), keys


def _curvature(deployment: Deployment, most_steps: int) -> Key:
    columns, accepted = deployment.invitations.columns, deployment.invitations.accepted[:_SAMPLE]
    if deployment.has("progress", "steps_done"):
        steps, progress = (columns[name][:_SAMPLE][accepted] for name in ("steps_done", "progress"))
        if len(np.unique(steps)) > 1 and progress.any():
            counts, which = np.unique(steps, return_inverse=True)
            times, sums = np.bincount(which), np.bincount(which, progress)
            rates = np.geomspace(0.01 / most_steps, 1, 200)
            shapes: Floats = 1 - (1 - rates[:, None]) ** counts
            best = rates[np.argmax((shapes @ sums) ** 2 / (shapes**2 @ times))]
            return Key(rounded(best / _LR, 2), "From how the log's progress goes with its steps.")
    return assumed(rounded(0.1 / most_steps / _LR, 2), "Progress is nearly proportional to steps.")


def _weighting(deployment: Deployment, weights: Weights) -> Key:
    invitations, span = deployment.invitations, slice(_SAMPLE)
    if not deployment.has("weight"):
        return assumed("samples", "The log has no weight, so updates are weighed by rows.")
    number, accepted = invitations.round[span], invitations.accepted[span]

    def within_rounds(values: Array) -> Array:
        totals = np.bincount(number, values)
        return values / np.where(totals, totals, 1)[number]

    given, rows = (
        within_rounds(weights.of(span).weight),
        deployment.roster.rows[invitations.client[span]],
    )
    ways = {"samples": accepted * rows * 1.0, "equal": accepted * 1.0}
    errors = {name: np.abs(within_rounds(each) - given).sum() for name, each in ways.items()}
    best = min(errors, key=lambda name: round(errors[name], 6))
    if errors[best] <= 0.02 * np.abs(given).sum():
        return Key(best, "This matches the log's weights.")
    return assumed(best, "The log's weights are neither by rows nor equal. This is the nearer.")
