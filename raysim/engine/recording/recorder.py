"""Adds each committed round to the audit and the tables, and says how the run ended."""

import copy
import threading
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

from raysim.audit.audit import Audit
from raysim.data.shards import called
from raysim.engine.evaluation.personal import Personalized, personal_columns, personal_notes
from raysim.engine.evaluation.scores import Scoreboard, joined
from raysim.engine.messages import Row, Stopped
from raysim.engine.recording import rows
from raysim.engine.recording.labels import label_notes, write_labels
from raysim.engine.recording.likeness import data_likeness, traces_differ
from raysim.engine.recording.rows import Columns, Learned
from raysim.engine.recording.totals import expected_columns, write_totals
from raysim.engine.recording.upload_transforms import UploadTransforms
from raysim.engine.setup import Setup
from raysim.engine.timeline import Timeline
from raysim.engine.tracing.logs import accepted_logs
from raysim.job.user_code.tracebacks import described, is_users, parted
from raysim.results.live import LiveTables
from raysim.results.migration import after_failure
from raysim.results.progress import Ending, Progress
from raysim.results.state import State
from raysim.results.tables import LIVE, with_columns, with_scores
from raysim.rules.rule import having
from raysim.rules.survival import is_measured, is_only_personal
from raysim.schedule.log import RoundLog
from raysim.schedule.waiting import BY_CALLBACK, End
from raysim.training.reply import Reply
from raysim.util.arrays import offsets
from raysim.util.errors import RunError


class Recorder:
    def __init__(self, setup: Setup, timeline: Timeline) -> None:
        self.progress = Progress()
        self.personalized: Personalized | None = None
        self._setup, self._timeline, self._fleet = setup, timeline, timeline.fleet
        self._audit, self._tracer = timeline.audit, timeline.tracer
        self._budget = timeline.dispatcher.budget
        self._board = Scoreboard(setup, self._fleet.segment)
        measured = [name for rule in timeline.rules for name in rule.measured_columns]
        self._transforms = UploadTransforms(measured, self._fleet.segment)
        hooks = {"lr": "assign", "model_share": "parameter_mask"}
        self._extra = measured + [name for name in hooks if having(timeline.rules, hooks[name])]
        self._failures, self._first_error, self._ideal_notes = 0, "", list[str]()
        self._is_of_format_2 = False

    def state(self) -> State:
        return {
            "progress": self.progress,
            "auditor": self._audit.state() | {"tracer": self._tracer.state()},
            "scores": self._board.scores,
            "failures": (self._failures, self._first_error),
            "shaping": self._transforms.state(),
        }

    def restore(self, state: State) -> None:
        self.progress, self._board.scores = state["progress"], state["scores"]
        self._failures, self._first_error = state["failures"]
        self._audit.restore(state["auditor"])
        self._is_of_format_2 = "after_upload" not in state["auditor"]["funnel"]
        if not self._is_of_format_2:
            self._tracer.restore(state["auditor"]["tracer"])
        self._transforms.restore(state.get("shaping", {}))

    def start(self) -> None:
        """Open the tables, cut back to the rounds that have been restored."""
        # The budget moves on before a round is committed, so totals go by its last recorded state.
        self._spent = self._budget.state() if self._budget else None
        more = {"rounds": ["epsilon"] if self._budget else [], "updates": self._extra}
        schemas = {
            name: with_columns(with_scores(schema, self._board.columns), more.get(name, []))
            for name, schema in LIVE.items()
        }
        self._columns = schemas["rounds"].names
        self._tables = LiveTables(
            self._setup.folder, self._fleet.segment_names, schemas, self.progress.rounds
        )
        if self._is_of_format_2:
            self._catch_up()
        self._last_end = time.perf_counter()

    def row(self, log: RoundLog, learned: Learned | None) -> Row:
        """What the rounds table is about to get, as plain Python values. Nothing is recorded."""
        row = self._round(log, learned, copy.copy(self._board))
        return {name: np.asarray(row[name]).item() for name in self._columns}

    def add(self, log: RoundLog, learned: Learned | None) -> str | None:
        """One round. Returns its first failure, as it is told to the user."""
        reply = learned.reply if learned else Reply(log.clients)
        self._audit.add(log)
        if learned:
            self._transforms.add(log, reply)
        row = self._round(log, learned, self._board)
        self._last_end = time.perf_counter()
        self._spent = self._budget.state() if self._budget else None
        whole = np.nan if self._tracer.unmeasured and not learned else 1.0
        segments = rows.segment_rows(log, self._fleet) | {"traced": self._tracer.traced}
        self._tables.append(
            updates=rows.update_rows(log, self._fleet, reply, self._extra, whole),
            segments=segments | self._board.of_segments(),
            rounds=row,
        )
        self.progress = self.progress.after(row)
        if not reply.errors:
            return None
        place, error = min(reply.errors.items())
        told = (
            f"{called(self._setup.data_summary, log.clients[place])}, round {log.number}: {error}"
        )
        self._failures += len(reply.errors)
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
        clients = board.of_clients() | self._transforms.of_clients()
        segments = board.of_segments() | self._transforms.of_segments()
        if self._budget and self._spent:
            clients["epsilon"] = spent = self._budget.of_clients(self._spent)
            segments["epsilon"] = np.maximum.reduceat(spent, offsets(fleet.segment_sizes))
        if setup.job.personalization:
            of_clients, of_segments = personal_columns(setup, fleet.segment, self.personalized)
            clients, segments = clients | of_clients, segments | of_segments
        effective = self._audit.of_clients()["after_upload"]
        if (influence := self._tracer.of_clients(self._logs(), effective)) is not None:
            clients["influence"] = influence
        clients |= expected_columns(setup.folder, self._timeline)
        accuracy = board.of_labels(setup.data_summary.outputs)
        write_labels(setup, fleet, effective, accuracy)
        audits = self._audit, self._ideal_audit(stop)
        write_totals(setup, fleet, *audits, clients, segments, self.progress.seconds)

    def ending(self, end: End | None, notes: list[str]) -> Ending:
        """How the run ended, with these notes first. No `end` means that it was interrupted."""
        notes = [
            *notes,
            *self._timeline.server_rules.notes(self.progress.rounds),
            *self._board.notes(),
            *personal_notes(self._setup, self._audit.ledger.accepted, self.personalized),
            *self._tracer.notes(),
            *self._ideal_notes,
            *label_notes(self._setup),
        ]
        if self._failures:
            notes.append(
                f"{self._failures:,} updates failed and were left out; see the error column of "
                f"updates.parquet. The first: {self._first_error}"
            )
        facts = {
            "ended_early": end.reason if end else None,
            "stopped_by_callback": end == BY_CALLBACK,
            **self._tracer.facts(),
            "reads_losses": self._timeline.server_rules.reads_losses,
            "has_schedule": self._timeline.has_schedule,
            "asynchronous": self._timeline.is_asynchronous,
            "data_likeness": data_likeness(self._setup.job, self._setup.data_summary),
            "traces_differ": traces_differ(self._setup.job, self._setup.recorded),
        }
        return Ending("finished" if end else "interrupted", self.progress, notes, facts)

    def _logs(self) -> Iterator[RoundLog]:
        setup = self._setup
        return accepted_logs(setup.folder, self.progress.rounds, setup.job.server.scale_in)

    def _catch_up(self) -> None:
        """Work out from the tables what a checkpoint of format 2 lacks. It measured only clips."""
        totals, after_upload = self._audit.state()["funnel"], np.zeros(self._fleet.size)
        for log in self._logs():
            self._tracer.add(log)
            np.add.at(after_upload, log.clients, log.effective_weight * log.surviving)
        updates = pd.read_parquet(
            self._setup.folder / "updates.parquet", columns=["client", "outcome"]
        )
        totals["after_failure"] = after_failure(totals["after_interruption"], updates)
        totals["after_upload"] = after_upload
        self._tracer.unmeasured = [
            str(rule)
            for rule in self._timeline.rules
            if is_measured(rule)
            and not (is_only_personal(rule) or "clip_factor" in rule.measured_columns)
        ]

    def _round(self, log: RoundLog, learned: Learned | None, board: Scoreboard) -> Columns:
        board.scores = joined(learned.scores) if learned and learned.scores else None
        row = rows.round_row(log, self._fleet) | rows.learning_row(log, self._fleet, learned, board)
        if self._budget:
            row["epsilon"] = self._budget.epsilon()
        return row | {"wall_seconds": time.perf_counter() - self._last_end}

    def _ideal_audit(self, stop: threading.Event) -> Audit | None:
        """`None` if the run is told to stop, or the user's methods cannot go without training."""

        def heed_stop() -> None:
            if stop.is_set():
                raise Stopped

        try:
            heed_stop()
            return self._timeline.ideal_audit(heed_stop) if self.progress.rounds else None
        except Stopped:
            return None
        except Exception as error:
            if not (is_users(error) or isinstance(error, RunError)):
                raise
            self._ideal_notes = [
                "The ideal fleet's shares are not known, as the job's methods failed on that "
                f"fleet, which is planned with no training: {parted(described(error))[0]}"
            ]
            return None
