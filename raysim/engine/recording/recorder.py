"""From what happened in each round to the rows of the tables."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.data.shards import called
from raysim.engine.auditor import Auditor
from raysim.engine.clock import Replies
from raysim.engine.evaluation.personal import Personalized, personal_columns, personal_notes
from raysim.engine.evaluation.scores import Scoreboard, joined
from raysim.engine.messages import Scores
from raysim.engine.recording.totals import write_totals
from raysim.engine.recording.upload_transforms import UploadTransforms
from raysim.engine.server.server import Stepped
from raysim.engine.setup import Setup
from raysim.fleet.fleet import Fleet
from raysim.fleet.ticks import NEVER, SECOND
from raysim.job.user_code.tracebacks import parted
from raysim.results.live import LiveTables
from raysim.results.progress import Ending, Progress
from raysim.results.state import State
from raysim.results.tables import LIVE, OUTCOMES, with_columns, with_scores
from raysim.rules.rule import Rule
from raysim.schedule.closing import Outcome
from raysim.schedule.ledger import Weighed
from raysim.schedule.privacy.budget import Budget
from raysim.schedule.waiting import End
from raysim.util.arrays import offsets

Columns = dict[str, Any]
_LEARNING = ("train_loss", "eligible_accuracy", "update_norm", "drift")


@dataclass(frozen=True)
class Learned:
    """What training gave in a round."""

    stepped: Stepped
    replies: Replies
    errors: dict[int, str]  # by place in the cohort
    scores: list[Scores] | None


class Recorder:
    def __init__(self, setup: Setup, fleet: Fleet, rules: list[Rule]) -> None:
        self.progress = Progress()
        self._setup, self._fleet = setup, fleet
        self._auditor = Auditor(setup.job, fleet, rules)
        self.ledger = self._auditor.ledger
        self._board = Scoreboard(setup, fleet.segment)
        self._shaping = UploadTransforms(setup.job, fleet)
        self.personalized: Personalized | None = None
        self._failures = 0
        self._first_error = ""

    def state(self) -> State:
        return {
            "progress": self.progress,
            "auditor": self._auditor.state(),
            "scores": self._board.scores,
            "failures": (self._failures, self._first_error),
            "shaping": self._shaping.state(),
        }

    def restore(self, state: State) -> None:
        self.progress, self._board.scores = state["progress"], state["scores"]
        self._failures, self._first_error = state["failures"]
        self._auditor.restore(state["auditor"])
        self._shaping.restore(state.get("shaping", {}))

    def start(self, budget: Budget | None) -> None:
        """Open the tables, cut back to the rounds that have been restored."""
        self._budget = budget
        # The budget moves on before a round stands, so the totals go by its last recorded state.
        self._spent = budget.state() if budget else None
        more = {"rounds": ["epsilon"] * bool(budget), "updates": self._shaping.measures}
        schemas = {
            name: with_columns(with_scores(schema, self._board.columns), more.get(name, []))
            for name, schema in LIVE.items()
        }
        self._tables = LiveTables(
            self._setup.folder, self._fleet.segment_names, schemas, self.progress.rounds
        )
        self._last_end = time.perf_counter()

    def add(self, weighed: Weighed, learned: Learned | None) -> str | None:
        """One round. A plan learns nothing, and those columns stay null.

        Returns the round's first failure, as it is told to the user.
        """
        self._auditor.add(weighed)
        self._board.scores = joined(learned.scores) if learned and learned.scores else None
        updates = self._updates(weighed, learned)
        segments = self._segments(weighed)
        row = self._round(weighed) | self._learning(weighed, learned, updates)
        if learned:
            self._shaping.add(weighed, {name: updates[name] for name in self._shaping.measures})
        if self._budget:
            row["epsilon"], self._spent = self._budget.epsilon(), self._budget.state()
        now = time.perf_counter()
        row["wall_seconds"], self._last_end = now - self._last_end, now
        self._tables.append(updates=updates, segments=segments, rounds=row)
        self.progress = self.progress.after(row)
        if not (learned and learned.errors):
            return None
        place, error = min(learned.errors.items())
        who = called(self._setup.data_summary, updates["client"][place])
        told = f"{who}, round {self.progress.rounds}: {error}"
        self._failures += len(learned.errors)
        self._first_error = self._first_error or told
        return told

    def make_durable(self) -> None:
        self._tables.make_durable()

    def close(self) -> None:
        """Write the last rounds."""
        self._tables.close()

    def finish(self, stop: threading.Event) -> None:
        """Write the totals, once closed."""
        setup, fleet, board = self._setup, self._fleet, self._board
        clients = board.of_clients() | self._shaping.of_clients()
        segments = board.of_segments() | self._shaping.of_segments()
        if self._budget and self._spent:
            clients["epsilon"] = spent = self._budget.of_clients(self._spent)
            segments["epsilon"] = np.maximum.reduceat(spent, offsets(fleet.segment_sizes))
        if setup.job.personalization:
            of_clients, of_segments = personal_columns(setup, fleet.segment, self.personalized)
            clients, segments = clients | of_clients, segments | of_segments
        write_totals(setup, fleet, self._auditor, clients, segments, self.progress.seconds, stop)

    def ending(self, end: End | None, notes: list[str]) -> Ending:
        """How the run ended, with these notes before the recorder's. No `end` means interrupted."""
        return Ending(
            status="finished" if end else "interrupted",
            progress=self.progress,
            ended_early=end.reason if end else None,
            notes=notes + self._notes(),
            remembers=self._auditor.tracer.remembers,
        )

    def _notes(self) -> list[str]:
        notes = self._board.notes() + personal_notes(
            self._setup, self.ledger.accepted, self.personalized
        )
        if left_out := self._auditor.tracer.left_out:
            notes.append(f"The tracer leaves out what is not linear: {', '.join(left_out)}.")
        if failure := self._auditor.tracer.failure:
            notes.append(
                f"The tracer fell back on weights alone when the rules failed on it {failure}"
            )
        if self._auditor.tracer.influence().min() < -0.02:
            notes.append(
                "A segment's influence is negative: these rates and weights overshoot on the "
                "tracer's bowl, so its shares say little. Go by the effective shares."
            )
        if self._auditor.tracer.remembers:
            notes.append(
                "This method lets absent clients shape the model. Only influence shows that: the "
                "effective shares and the fifths go by weight, and overstate the gap."
            )
        if self._failures:
            notes.append(
                f"{self._failures:,} updates failed and were left out; see the error column of "
                f"updates.parquet. The first: {self._first_error}"
            )
        return notes

    def _updates(self, weighed: Weighed, learned: Learned | None) -> Columns:
        closing = weighed.closing
        invitation, clients = closing.invitation, closing.invitation.clients
        losses, norms = np.full((2, len(clients)), np.nan)
        errors, tracebacks = np.full((2, len(clients)), None)
        measured = {name: np.full(len(clients), np.nan) for name in self._shaping.measures}
        for places, reply in learned.replies if learned else []:
            losses[places], norms[places] = reply.train_loss, reply.update_norm
            for name, values in measured.items():
                values[places] = reply.measured[name]
        for place, error in sorted(learned.errors.items()) if learned else []:
            errors[place], tracebacks[place] = parted(error)
        return {
            "round": np.full(len(clients), invitation.number),
            "client": clients,
            "segment": self._fleet.segment[clients],
            "outcome": closing.outcome,
            "steps_assigned": invitation.steps_assigned,
            "steps_done": closing.steps_done,
            "staleness": invitation.staleness,
            "seconds": closing.worked / SECOND,
            "seconds_needed": invitation.compute_time.ticks_for(invitation.steps_assigned) / SECOND,
            "weight": weighed.weight,
            "progress": weighed.progress,
            "effective_weight": weighed.effective_weight,
            "train_loss": losses,
            "update_norm": norms,
            "error": errors,
            "traceback": tracebacks,
            **measured,
        }

    def _segments(self, weighed: Weighed) -> Columns:
        fleet, invitation = self._fleet, weighed.closing.invitation
        count = len(fleet.segment_names)
        return {
            "round": np.full(count, invitation.number),
            "segment": np.arange(count),
            "eligible": fleet.count_by_segment(invitation.eligible),
            "selected": fleet.by_segment(invitation.clients),
            "accepted": fleet.by_segment(invitation.clients[weighed.closing.accepted]),
            "effective_weight": fleet.by_segment(invitation.clients, weighed.effective_weight),
            "traced": self._auditor.tracer.traced,
            **self._board.of_segments(),
        }

    def _round(self, weighed: Weighed) -> Columns:
        closing, cost = weighed.closing, self._fleet.cost
        down, up = cost.bytes_down, cost.bytes_up
        invitation, accepted = closing.invitation, closing.accepted
        own = invitation.dedicated
        counts = np.bincount(closing.outcome, minlength=len(Outcome))
        return {
            "round": invitation.number,
            "start": invitation.start / SECOND,
            "end": closing.end / SECOND,
            "deadline": np.nan if invitation.deadline == NEVER else invitation.deadline / SECOND,
            "dedicated": np.array(
                [None if own is None else self._fleet.segment_names[own]], object
            ),
            "eligible": len(invitation.eligible),
            "selected": len(invitation.clients),
            "accepted": accepted.sum(),
            **dict(zip(OUTCOMES, counts, strict=True)),
            "weight_sum": weighed.weight.sum(),
            "effective_weight": weighed.effective_weight.sum(),
            "steps_done": closing.steps_done.sum(),
            "steps_wasted": closing.steps_done[~accepted].sum(),
            "bytes_down": len(invitation.clients) * down
            + invitation.only_asked * (cost.size + cost.buffers),
            "bytes_up": closing.uploaded.sum() * up,
            "bytes_wasted": (~accepted).sum() * down + (closing.uploaded & ~accepted).sum() * up,
        }

    def _learning(self, weighed: Weighed, learned: Learned | None, updates: Columns) -> Columns:
        row = dict.fromkeys((*_LEARNING, *self._board.columns), np.nan)
        if learned is None:
            return row
        fleet, invitation, accepted = (
            self._fleet,
            weighed.closing.invitation,
            weighed.closing.accepted,
        )
        row["update_norm"] = learned.stepped.moved
        if weighed.weight.sum() > 0:
            rows, weight = fleet.rows[invitation.clients[accepted]], weighed.weight[accepted]
            row["train_loss"] = updates["train_loss"][accepted] @ rows / rows.sum()
            # The updates' spread about their mean: the mean square less the square of the mean.
            mean_square = updates["update_norm"][accepted] ** 2 @ weight / weight.sum()
            variance = mean_square - (learned.stepped.combined / weight.sum()) ** 2
            row["drift"] = np.sqrt(np.maximum(variance, 0) * (len(rows) > 1))
        if self._board.scores:
            is_eligible = np.zeros(fleet.size, np.int64)
            is_eligible[invitation.eligible] = 1
            row |= self._board.of_all()
            row["eligible_accuracy"] = self._board.means(is_eligible, 2)["test_accuracy"][1]
        return row
