"""From a round's log, and what training gave, to its rows in the three growing tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.engine.evaluation.scores import Scoreboard
from raysim.engine.messages import Scores
from raysim.engine.server.server import Stepped
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND
from raysim.job.user_code.tracebacks import parted
from raysim.results.tables import OUTCOMES
from raysim.schedule.log import Outcome, RoundLog
from raysim.training.reply import Reply

Columns = dict[str, Any]
_LEARNING = (
    "train_loss",
    "eligible_accuracy",
    "update_norm",
    "drift",
    "worst_client_accuracy",
    "worst_tenth_accuracy",
)


@dataclass(frozen=True)
class Learned:
    """What training gave in a round."""

    stepped: Stepped
    reply: Reply
    scores: list[Scores] | None


def update_rows(
    log: RoundLog, fleet: Fleet, reply: Reply, extra: list[str], whole: float
) -> Columns:
    """`extra` are the columns that the rules add. `whole` is `survived` where none was cut."""
    errors, tracebacks = np.full((2, len(log.clients)), None)
    for place, error in reply.errors.items():
        errors[place], tracebacks[place] = parted(error)
    assigned = {"lr": log.lr, "model_share": log.model_share}
    return {
        "round": np.full(len(log.clients), log.number),
        "client": log.clients,
        "segment": fleet.segment[log.clients],
        "outcome": log.outcome,
        "steps_assigned": log.steps_assigned,
        "steps_done": log.steps_done,
        "staleness": log.staleness,
        "seconds": log.worked / SECOND,
        "seconds_needed": log.needed / SECOND,
        "weight": log.credited,
        "progress": log.progress,
        "effective_weight": log.effective_weight,
        "survived": np.where(log.accepted, whole if log.survived is None else log.survived, np.nan),
        "error": errors,
        "traceback": tracebacks,
        **{name: reply.column(name) for name in ("train_loss", "update_norm", *extra)},
        **{name: values for name, values in assigned.items() if values is not None},
    }


def segment_rows(log: RoundLog, fleet: Fleet) -> Columns:
    count = len(fleet.segment_names)
    return {
        "round": np.full(count, log.number),
        "segment": np.arange(count),
        "eligible": sum(map(fleet.count_by_segment, log.eligible_parts)),
        "selected": fleet.by_segment(log.clients),
        "accepted": fleet.by_segment(log.clients[log.accepted]),
        "effective_weight": fleet.by_segment(log.clients, log.effective_weight),
    }


def round_row(log: RoundLog, fleet: Fleet) -> Columns:
    cost, accepted, uploaded, own = fleet.cost, log.accepted, log.uploaded, log.dedicated
    share = np.ones(len(log.clients)) if log.model_share is None else log.model_share
    down, up = cost.bytes_down(share), np.broadcast_to(cost.bytes_up(share), share.shape)
    counts = np.bincount(log.outcome, minlength=len(Outcome))
    return {
        "round": log.number,
        "start": log.start / SECOND,
        "end": log.end / SECOND,
        "deadline": np.nan if log.deadline == NEVER else log.deadline / SECOND,
        "dedicated": np.array([None if own is None else fleet.segment_names[own]], object),
        "eligible": sum(map(len, log.eligible_parts)),
        "selected": len(log.clients),
        "accepted": accepted.sum(),
        **dict(zip(OUTCOMES, counts, strict=True)),
        "weight_sum": log.credited.sum(),
        "effective_weight": log.effective_weight.sum(),
        "steps_done": log.steps_done.sum(),
        "steps_wasted": log.steps_done[~accepted].sum(),
        "bytes_down": down.sum() + log.only_asked * (cost.size + cost.buffers),
        "bytes_up": up[uploaded].sum(),
        "bytes_wasted": down[~accepted].sum() + up[uploaded & ~accepted].sum(),
    }


def learning_row(
    log: RoundLog, fleet: Fleet, learned: Learned | None, board: Scoreboard
) -> Columns:
    """The rest of a round's row. A plan learns nothing, and there these columns stay null."""
    row = dict.fromkeys((*_LEARNING, *board.columns), np.nan)
    if learned is None:
        return row
    accepted, reply = log.accepted, learned.reply
    row["update_norm"] = learned.stepped.moved
    if log.weight.sum() > 0:
        rows, weight = fleet.rows[log.clients[accepted]], log.weight[accepted]
        row["train_loss"] = reply.column("train_loss")[accepted] @ rows / rows.sum()
        # The updates' spread about their mean: the mean square less the square of the mean.
        mean_square = reply.column("update_norm")[accepted] ** 2 @ weight / weight.sum()
        variance = mean_square - (learned.stepped.combined / weight.sum()) ** 2
        row["drift"] = np.sqrt(np.maximum(variance, 0) * (len(rows) > 1))
    if board.scores:
        is_eligible = np.zeros(fleet.size, np.int64)
        is_eligible[np.concatenate(log.eligible_parts)] = 1
        row |= board.of_all() | board.worst()
        row["eligible_accuracy"] = board.means(is_eligible, 2)["test_accuracy"][1]
    return row
