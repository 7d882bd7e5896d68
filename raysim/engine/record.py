"""From what happened in each round to the rows of the tables."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from raysim.arrays import Array, Floats, Ints
from raysim.data.shards import Census
from raysim.engine.messages import Reply, Scores
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import SECOND
from raysim.results.live import LiveTables
from raysim.results.progress import Progress
from raysim.results.tables import CLIENTS, OUTCOMES, write_table
from raysim.schedule.closing import Outcome
from raysim.schedule.ledger import Ledger, Weighed

Columns = dict[str, Any]


class Recorder:
    def __init__(self, folder: Path, fleet: Fleet, census: Census, model_bytes: int) -> None:
        self.progress = Progress()
        self._folder, self._fleet, self._census = folder, fleet, census
        self._model_bytes = model_bytes
        self._ledger = Ledger(fleet.size)
        self._scores: Scores | None = None
        self._failures = 0
        self._first_error = ""

    def start(self) -> None:
        self._tables = LiveTables(self._folder, self._fleet.segment_names)
        self._last_end = time.perf_counter()

    def add(
        self, weighed: Weighed, moved: float, replies: list[Reply], scores: list[Scores] | None
    ) -> None:
        self._ledger.add(weighed)
        self._scores = None if scores is None else _joined(scores)
        updates = self._updates(weighed, replies)
        segments = self._segments(weighed)
        row = self._round(weighed, moved, updates["train_loss"])
        now = time.perf_counter()
        row["wall_seconds"], self._last_end = now - self._last_end, now
        self._tables.append(updates=updates, segments=segments, rounds=row)
        self.progress = self.progress.after(row)

    def finish(self) -> None:
        self._tables.close()
        fleet, ledger = self._fleet, self._ledger
        columns = {
            "client": np.arange(fleet.size),
            "name": fleet.names(),
            "segment": fleet.segment,
            "rows": fleet.rows,
            "test_rows": self._census.test_rows,
            "seconds_per_step": fleet.seconds_per_step,
            "eligible": ledger.eligible,
            "selected": ledger.selected,
            "accepted": ledger.accepted,
            "effective_weight": ledger.effective_weight,
            "fair_share": fleet.fair_share,
            **self._scores_by(np.arange(fleet.size), fleet.size),
        }
        write_table(self._folder / "clients.parquet", CLIENTS, columns, fleet.segment_names)

    def notes(self) -> list[str]:
        if not self._failures:
            return []
        return [
            f"{self._failures:,} updates failed and were left out; see the error column of "
            f"updates.parquet. The first: {self._first_error}"
        ]

    def _updates(self, weighed: Weighed, replies: list[Reply]) -> Columns:
        closing = weighed.closing
        invitation, clients = closing.invitation, closing.invitation.clients
        losses, norms = np.full((2, len(clients)), np.nan)
        errors = np.full(len(clients), None)
        for reply in replies:
            places = np.searchsorted(clients, reply.clients)
            losses[places], norms[places] = reply.train_loss, reply.update_norm
            for client, error in reply.errors.items():
                errors[np.searchsorted(clients, client)] = error
                self._failures += 1
                self._first_error = self._first_error or (
                    f"client {client}, round {invitation.number}: {error}"
                )
        return {
            "round": np.full(len(clients), invitation.number),
            "client": clients,
            "segment": self._fleet.segment[clients],
            "outcome": closing.outcome,
            "steps_assigned": invitation.steps_assigned,
            "steps_done": closing.steps_done,
            "seconds": closing.worked / SECOND,
            "seconds_needed": invitation.pace.ticks_for(invitation.steps_assigned) / SECOND,
            "weight": weighed.weight,
            "progress": weighed.progress,
            "effective_weight": weighed.effective_weight,
            "train_loss": losses,
            "update_norm": norms,
            "error": errors,
        }

    def _segments(self, weighed: Weighed) -> Columns:
        fleet, invitation = self._fleet, weighed.closing.invitation
        count = len(fleet.segment_names)
        return {
            "round": np.full(count, invitation.number),
            "segment": np.arange(count),
            "eligible": fleet.by_segment(invitation.eligible),
            "selected": fleet.by_segment(invitation.clients),
            "accepted": fleet.by_segment(invitation.clients[weighed.closing.accepted]),
            "effective_weight": fleet.by_segment(invitation.clients, weighed.effective_weight),
            **self._scores_by(fleet.segment, count),
        }

    def _round(self, weighed: Weighed, moved: float, losses: Floats) -> Columns:
        closing = weighed.closing
        invitation, accepted = closing.invitation, closing.accepted
        rows = self._fleet.rows[invitation.clients[accepted]]
        counts = np.bincount(closing.outcome, minlength=len(Outcome))
        overall = self._scores_by(np.broadcast_to(0, self._fleet.size), 1)
        return {
            "round": invitation.number,
            "start": invitation.start / SECOND,
            "end": closing.end / SECOND,
            "eligible": len(invitation.eligible),
            "selected": len(invitation.clients),
            "accepted": len(rows),
            **dict(zip(OUTCOMES, counts, strict=True)),
            "weight_sum": weighed.weight.sum(),
            "train_loss": losses[accepted] @ rows / rows.sum() if len(rows) else np.nan,
            **{name: values[0] for name, values in overall.items()},
            "update_norm": moved,
            "bytes_down": len(invitation.clients) * self._model_bytes,
            "bytes_up": closing.uploaded.sum() * self._model_bytes,
        }

    def _scores_by(self, group: Ints, groups: int) -> dict[str, Floats]:
        """The latest round's scores for each group of clients, combined by test rows."""
        scores = self._scores
        if scores is None:
            return dict.fromkeys(("test_loss", "test_accuracy"), np.full(groups, np.nan))
        owner, rows = group[scores.clients], self._census.test_rows[scores.clients]
        totals: Array = np.bincount(owner, rows, groups)
        totals = np.where(totals > 0, totals, np.nan)
        return {
            "test_loss": np.bincount(owner, rows * scores.loss, groups) / totals,
            "test_accuracy": np.bincount(owner, rows * scores.accuracy, groups) / totals,
        }


def _joined(parts: list[Scores]) -> Scores:
    """In the order of the clients, so that sums do not depend on how they were hosted."""
    clients = np.concatenate([part.clients for part in parts])
    order = np.argsort(clients)
    loss = np.concatenate([part.loss for part in parts])
    accuracy = np.concatenate([part.accuracy for part in parts])
    return Scores(clients[order], loss[order], accuracy[order])
