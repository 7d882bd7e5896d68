"""The rounds of one run, from the first invitation or the last checkpoint to the saved model."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from raysim.engine.balance import can_balance, effort_of
from raysim.engine.client.host import first_model
from raysim.engine.clock import VirtualClock
from raysim.engine.evaluation.personal import personalize
from raysim.engine.messages import Callback, Clients, Stopped, Weights, Work
from raysim.engine.recording.checkpoints import Checkpoints
from raysim.engine.recording.recorder import Recorder
from raysim.engine.recording.rows import Learned
from raysim.engine.server.health import Health
from raysim.engine.server.model_files import ModelFiles
from raysim.engine.server.server import Server, Stepped
from raysim.engine.setup import Setup
from raysim.engine.timeline import timeline_for
from raysim.job.user_code.seeding import seeded
from raysim.models.builtin import build
from raysim.results.progress import Ending, Progress
from raysim.results.state import State
from raysim.rules.rule import receiving_places
from raysim.schedule.log import RoundLog
from raysim.schedule.waiting import BY_CALLBACK, End, Opening
from raysim.training.reply import LOSS_RMS, SURVIVED, Reply
from raysim.util.arrays import Floats, Ints


class Simulation:
    def __init__(
        self,
        setup: Setup,
        clients: Clients,
        clock: VirtualClock,
        stop: threading.Event,
        checkpoint_every: float | None,
        show: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        job = setup.job
        self._setup, self._clients, self._clock, self._stop = setup, clients, clock, stop
        self._show = show
        self._module = build(job, setup.data_summary, setup.model_spec)
        self._model = first_model(self._module)
        if can_balance(job):
            clients.balance_by(effort_of(job, setup.data_summary.train_rows, self._module))
        self._files = ModelFiles(setup.folder, self._module, job.model.save_base is not False)
        self._can_resume = bool(checkpoint_every)
        self._timeline = timeline = timeline_for(setup, self._module, self._heed_stop)
        self._dispatcher, self._rules = timeline.dispatcher, timeline.server_rules
        self.server = Server(timeline.rules, timeline.parameters, self._model.parameters)
        self._recorder = Recorder(setup, timeline)
        self._health = Health(
            job, lambda some: clients.ask("losses", first_model(self._module), 0, some)
        )
        self._keeps_state = any(rule.client_state for rule in timeline.rules)
        self._checkpoints = Checkpoints(
            setup.folder,
            clients if self._keeps_state else None,
            checkpoint_every,
            at_once=job.has_users_methods,
        )
        self._sent: dict[int, Weights] = {}  # by round, for as long as a client works on it
        # What the next round changes before it is committed, as it was; None during a commit.
        self._committed: State | None = None
        self._personalized: float | None = None

    @property
    def progress(self) -> Progress:
        warning, personalized = self._checkpoints.warning, self._personalized
        return replace(self._recorder.progress, warning=warning, personalized=personalized)

    def run(self, callback: Callback | None = None) -> Ending:
        """Run every round. However it ends, the tables and the model hold the same whole rounds."""
        self._callback, saved = callback, self._checkpoints.load()
        if saved:
            self._restore(saved)
        self._files.begin(self._can_resume)
        self._recorder.start()
        try:
            end = self._rounds(saved)
            if self._setup.job.personalization and self.progress.rounds:
                self._personalize()
        except Stopped:
            end = None
        except Exception:
            with contextlib.suppress(Exception):  # The first fault is the one to tell.
                self._finish()
            raise
        self._finish()
        if end:
            self._health.check_end()
        self._show(self.progress)
        return replace(self._recorder.ending(end, self._clock.notes()), progress=self.progress)

    def _rounds(self, saved: State | None) -> End:
        if saved and saved.get("reached"):
            return End(saved["reached"])
        number, start, end = saved["last"] if saved else (0, 0, 0)
        upcoming = (saved and saved["upcoming"]) or self._dispatcher.following(number, start, end)
        while isinstance(upcoming, Opening):
            self._clock.idle(upcoming.start - end)
            self._heed_stop()
            log, upcoming = self._round(upcoming)
            end = log.end
            if self._checkpoints.is_due:
                self._checkpoints.save(log.number, self._state)
            self._show(self.progress)
        return upcoming

    def _round(self, opening: Opening) -> tuple[RoundLog, Opening | End]:
        log = self._rules.weigh(self._play(opening))
        # The last round is always evaluated, and only the wait for the next one can tell.
        upcoming = self._dispatcher.after(log)
        every = self._setup.job.evaluate.every
        evaluated = isinstance(upcoming, End) or (every > 0 and log.number % every == 0)

        log, reply = self._train(log, measure=evaluated)
        log, stepped = self._step(log, reply)
        self._health.check_step(log, stepped.moved)

        scores = self._clients.evaluate(stepped.model) if evaluated else None
        learned = Learned(stepped, reply, scores)
        early_end = self._early_end(log, learned)
        if early_end and not evaluated:
            learned = replace(learned, scores=self._clients.evaluate(stepped.model))

        self._commit(log, learned, upcoming, early_end)
        return log, early_end if early_end and isinstance(upcoming, Opening) else upcoming

    def _play(self, opening: Opening) -> RoundLog:
        """The schedule has clients work on the model, until the server is to step."""
        number = opening.number
        self.server.begin_round(number)
        self._sent[number] = self.server.broadcast(self._model)
        self._clock.broadcast(number, self._sent)
        chooses_rows = any(rule.chooses_rows(number) for rule in self._timeline.rules)
        probes = _Probes(self._clients, self._model, number, chooses_rows)
        log = self._dispatcher.play(opening, self._clock, probes)
        if not self._rules.reads_losses:
            return log
        losses = np.full(len(log.clients), np.nan)
        for places, work in Work.of_accepted(replace(log, weight=losses)):
            losses[places] = self._clients.ask("losses", self._sent[work.number], 0, work.clients)
        return replace(log, start_loss=losses)

    def _train(self, log: RoundLog, measure: bool) -> tuple[RoundLog, Reply]:
        """Weights depend on who is accepted, so if clients fail the rest are weighed again."""
        planned, errors = log, dict[int, str]()
        while (reply := self._clock.collect(log, measure)).errors:
            errors |= reply.errors
            log = self._rules.weigh(log.without(np.isin(np.arange(len(log.clients)), [*errors])))
        if errors:
            reply.errors = errors
            self._dispatcher.revise(log.clients, log.effective_weight - planned.effective_weight)
        train_loss, loss_rms = reply.column("train_loss"), reply.column(LOSS_RMS)
        if SURVIVED in reply.each:
            log = replace(log, survived=log.surviving * reply.each[SURVIVED])
        return replace(log, train_loss=train_loss, loss_rms=loss_rms), reply

    def _step(self, offered: RoundLog, reply: Reply) -> tuple[RoundLog, Stepped]:
        update, log = self._rules.aggregate(offered, reply)
        if log.credit is not None:
            self._dispatcher.revise(log.clients, log.effective_weight - offered.effective_weight)
        job = self._setup.job
        draws = seeded(job.seed, log.number, purpose="server")
        with draws if job.has_users_methods else contextlib.nullcontext():
            return log, self.server.step(
                self._model, reply, log.number, log.server_scale, update, log.weight.sum()
            )

    def _early_end(self, log: RoundLog, learned: Learned) -> End | None:
        """If a callback stops the run, or it has reached its target."""
        keys = self._setup.job.evaluate
        target = keys.target_accuracy if keys.stop_at_target and learned.scores else None
        if target is None and not self._callback:
            return None
        row = self._recorder.row(log, learned)
        is_stopped = self._callback and self._callback(row)
        if target is not None and row["test_accuracy"] >= target:
            return End(f"It reached evaluate.target_accuracy, {target:g}, in round {log.number}.")
        return BY_CALLBACK if is_stopped else None

    def _commit(
        self, log: RoundLog, learned: Learned, upcoming: Opening | End, early_end: End | None
    ) -> None:
        """Afterwards the run can stop in the middle of a round, and be saved as it is now."""
        self._committed = None
        if self._keeps_state and log.accepted.any():
            places = receiving_places(self._timeline.rules)
            received = dict.fromkeys(places, learned.stepped.model.parameters)
            self._clients.commit(log.number, log.clients[log.accepted], received)
        self._rules.record(log)
        error = self._recorder.add(log, learned)
        self._model, in_use = learned.stepped.model, self._dispatcher.versions_in_use()
        self._sent = {past: sent for past, sent in self._sent.items() if past in in_use}
        self._committed = {
            "last": (log.number, log.start, log.end),
            "upcoming": upcoming if isinstance(upcoming, Opening) else None,
            "reached": early_end.reason if early_end and early_end != BY_CALLBACK else None,
            "schedule": self._dispatcher.state(),
            "weigher": self._rules.state(),
            "server": {name: each.clone() for name, each in self.server.state.items()},
            "sent": dict(self._sent),
        }
        self._health.check_round(log, error)

    def _personalize(self) -> None:
        def tell(share: float) -> None:
            self._personalized = share
            self._show(self.progress)

        self._recorder.personalized = personalize(
            self._setup, self._clients, self._module, self._model, tell
        )
        self._personalized = None

    def _heed_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _state(self) -> State:
        assert self._committed
        self._recorder.make_durable()  # No checkpoint may be ahead of the tables.
        parts = {"recorder": self._recorder.state(), "health": self._health.state()}
        return self._committed | {"model": self._model} | parts

    def _restore(self, state: State) -> None:
        self._model, self._sent, self.server.state = state["model"], state["sent"], state["server"]
        self._dispatcher.restore(state["schedule"])
        self._rules.restore(state["weigher"])
        self._recorder.restore(state["recorder"])
        self._health.restore(state["health"])

    def _finish(self) -> None:
        self._clock.finish()
        try:
            if self._committed:
                self._checkpoints.save(self.progress.rounds, self._state)
        finally:
            self._recorder.close()
            self._files.end(self._model)
        self._recorder.finish(self._stop)


@dataclass(frozen=True)
class _Probes:
    clients: Clients
    model: Weights
    number: int
    chooses_rows: bool

    def losses(self, clients: Ints) -> Floats:
        return self.clients.ask("losses", self.model, self.number, clients)

    def steps(self, clients: Ints) -> Ints | None:
        if not self.chooses_rows:
            return None
        return self.clients.ask("steps", self.model, self.number, clients).astype(np.int64)
