"""The rounds of one run, from the first invitation or the last checkpoint to the saved model."""

import contextlib
import threading
from dataclasses import dataclass, replace

import numpy as np
import torch

from raysim.engine.client.host import first_model
from raysim.engine.clock import Clock, Replies
from raysim.engine.evaluation.personal import personalize
from raysim.engine.messages import Clients, Stopped, Weights
from raysim.engine.plan import fleet_for
from raysim.engine.recording.checkpoints import Checkpoints
from raysim.engine.recording.recorder import Learned, Recorder
from raysim.engine.server.health import Health
from raysim.engine.server.server import Server
from raysim.engine.server.weigher import Weigher
from raysim.engine.setup import Setup
from raysim.engine.timeline import schedule_for
from raysim.models.builtin import build
from raysim.models.flat import Layout, shared_parameters
from raysim.models.saved import as_safetensors
from raysim.results.folder import MODEL, write_atomically
from raysim.results.progress import Ending, Progress
from raysim.results.state import State
from raysim.rules.choose import rules_for
from raysim.schedule.buffer import BufferSchedule
from raysim.schedule.closing import Closing
from raysim.schedule.ledger import Weighed
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening
from raysim.util.arrays import Floats, Ints


class Simulation:
    def __init__(
        self,
        setup: Setup,
        clients: Clients,
        clock: Clock,
        stop: threading.Event,
        checkpoint_every: float | None,
    ) -> None:
        job = setup.job
        self._setup, self._clients, self._clock, self._stop = setup, clients, clock, stop
        self._module = build(job, setup.data_summary, setup.model_spec.weights)
        self._model = first_model(self._module)
        fleet = fleet_for(setup, self._module)
        self._rules = rules_for(job, shared_parameters(self._module, job.algorithm.layers))
        self._keeps_state = any(rule.client_state for rule in self._rules)
        self._recorder = Recorder(setup, fleet, self._rules)
        self._schedule = schedule_for(job, fleet, self._recorder.ledger, self._heed_stop)
        self._weigher = Weigher(job, fleet, self._rules)
        self._health = Health(
            job, lambda some: clients.ask("losses", first_model(self._module), 0, some)
        )
        keepers = clients if self._keeps_state else None
        self._checkpoints = Checkpoints(
            setup.folder, keepers, checkpoint_every, at_once=job.has_users_methods
        )
        self.server = Server(self._rules, self._model.parameters)
        self._sent: dict[int, Weights] = {}  # by round, for as long as a client works on it
        # What the next round will change before it stands, as it was; None while one is recorded.
        self._settled: State | None = None
        self._personalized: float | None = None

    @property
    def progress(self) -> Progress:
        return replace(
            self._recorder.progress,
            warning=self._checkpoints.warning,
            personalized=self._personalized,
        )

    def run(self) -> Ending:
        """Run every round. However it ends, the tables and the model hold the same whole rounds."""
        saved = self._checkpoints.load()
        if saved:
            self._restore(saved)
        self._recorder.start(self._schedule.budget)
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
        notes = self._clock.notes() + self._weigher.notes(self.progress.rounds)
        return replace(self._recorder.ending(end, notes), progress=self.progress)

    def _rounds(self, saved: State | None) -> End:
        number, start, end = saved["last"] if saved else (0, 0, 0)
        upcoming = (saved and saved["upcoming"]) or self._schedule.following(number, start, end)
        while isinstance(upcoming, Opening):
            self._clock.idle(upcoming.start - end)
            self._heed_stop()
            closing, upcoming = self._round(upcoming)
            number, end = closing.invitation.number, closing.end
            if self._checkpoints.is_due:
                self._checkpoints.save(number, self._state)
        return upcoming

    def _round(self, opening: Opening) -> tuple[Closing, Opening | End]:
        model, number = self._model, opening.number
        weighed = self._weigher.weigh(self._play(opening))

        # The last round is always evaluated, and only the wait for the next one can tell.
        upcoming = self._schedule.after(weighed.closing, weighed.effective_weight)
        every = self._setup.job.evaluate.every
        evaluated = isinstance(upcoming, End) or (every > 0 and number % every == 0)

        expected = weighed.effective_weight
        weighed, replies, errors = self._collect(weighed, measure=evaluated)
        closing = weighed.closing
        if errors and isinstance(self._schedule, Schedule):
            self._schedule.revise(closing.invitation.clients, weighed.effective_weight - expected)
        stepped = self.server.step(model, [reply for _, reply in replies], number)
        self._health.check_step(weighed, stepped.moved)
        scores = self._clients.evaluate(stepped.model) if evaluated else None

        self._settled = None
        if replies and self._keeps_state:
            self._clients.commit(number, closing.invitation.clients[closing.accepted])
        self._weigher.record(weighed)
        error = self._recorder.add(weighed, Learned(stepped, replies, errors, scores))
        self._model = stepped.model
        self._settle(closing, upcoming)
        self._health.check_round(weighed, error)
        return closing, upcoming

    def _play(self, opening: Opening) -> Closing:
        number, schedule = opening.number, self._schedule
        sent = self._sent[number] = self.server.broadcast(self._model)
        if isinstance(schedule, BufferSchedule):
            return self._clock.fill(schedule, opening, self._sent)
        chooses_rows = any(rule.chooses_rows(number) for rule in self._rules)
        probes = _Probes(self._clients, self._model, number, chooses_rows)
        return self._clock.play(schedule.invite(opening, probes), sent)

    def _collect(self, weighed: Weighed, measure: bool) -> tuple[Weighed, Replies, dict[int, str]]:
        """Weights depend on who is accepted, so if clients fail the rest are weighed again."""
        cohort, errors = np.arange(len(weighed.weight)), dict[int, str]()
        while True:
            replies = self._clock.collect(weighed, self._sent, measure)
            failed = {
                int(places[reply.clients.searchsorted(client)]): error
                for places, reply in replies
                for client, error in reply.errors.items()
            }
            if not failed:
                break
            errors |= failed
            weighed = self._weigher.weigh(weighed.closing.without(np.isin(cohort, [*failed])))
        loss = np.full(len(cohort), np.nan)
        for places, reply in replies:
            loss[places] = reply.loss_rms
        return replace(weighed, loss=loss), replies, errors

    def _personalize(self) -> None:
        def tell(share: float) -> None:
            self._personalized = share

        self._recorder.personalized = personalize(self._setup, self._clients, self._model, tell)
        self._personalized = None

    def _heed_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _settle(self, closing: Closing, upcoming: Opening | End) -> None:
        """So that a run can stop in the middle of a round, and be saved as it was before it."""
        in_use = self._schedule.versions_in_use()
        self._sent = {past: sent for past, sent in self._sent.items() if past in in_use}
        self._settled = {
            "last": (closing.invitation.number, closing.invitation.start, closing.end),
            "upcoming": upcoming if isinstance(upcoming, Opening) else None,
            "schedule": self._schedule.state(),
            "server": {name: each.clone() for name, each in self.server.state.items()},
            "sent": dict(self._sent),
        }

    def _state(self) -> State:
        assert self._settled
        self._recorder.make_durable()  # No checkpoint may be ahead of the tables.
        return self._settled | {
            "model": self._model,
            "weigher": self._weigher.state(),
            "recorder": self._recorder.state(),
            "health": self._health.state(),
        }

    def _restore(self, state: State) -> None:
        self._model, self._sent, self.server.state = state["model"], state["sent"], state["server"]
        self._schedule.restore(state["schedule"])
        self._weigher.restore(state["weigher"])
        self._recorder.restore(state["recorder"])
        self._health.restore(state["health"])

    def _finish(self) -> None:
        self._clock.finish()
        try:
            if self._settled:
                self._checkpoints.save(self.progress.rounds, self._state)
        finally:
            self._recorder.close()
            vectors = map(torch.tensor, (self._model.parameters, self._model.buffers))
            Layout(self._module).assign(self._module, *vectors)
            write_atomically(self._setup.folder / MODEL, as_safetensors(self._module))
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
