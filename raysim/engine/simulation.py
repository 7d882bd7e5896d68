"""The rounds of one run, from the first invitation to the saved model."""

import threading
from dataclasses import dataclass, replace

import numpy as np
import torch

from raysim.arrays import Array, Floats, Ints
from raysim.engine.clock import Clock
from raysim.engine.messages import Clients, Reply, Stopped
from raysim.engine.plan import fleet_for
from raysim.engine.record import Learned, Recorder
from raysim.engine.server import Server
from raysim.engine.setup import Setup
from raysim.engine.weigher import Weigher
from raysim.errors import RunError
from raysim.models.builtin import build
from raysim.models.flat import as_safetensors, flatten
from raysim.results.folder import MODEL, write_atomically
from raysim.results.progress import Ending, Progress
from raysim.rules.choose import rules_for
from raysim.schedule.ledger import Weighed
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening


class Simulation:
    def __init__(self, setup: Setup, clients: Clients, clock: Clock, stop: threading.Event) -> None:
        job = setup.job
        self._setup, self._clients, self._clock, self._stop = setup, clients, clock, stop
        self._module = build(job, setup.census)
        self._model = flatten(self._module).numpy() if setup.weights is None else setup.weights
        fleet, self._rules = fleet_for(setup, self._module), rules_for(job)
        self._recorder = Recorder(setup, fleet)
        self._schedule = Schedule(job, fleet, self._recorder.ledger, self._heed_stop)
        self._weigher = Weigher(job, fleet, self._rules)
        self.server = Server(self._rules, self._model)

    @property
    def progress(self) -> Progress:
        return self._recorder.progress

    def run(self) -> Ending:
        """Run every round. However it ends, the tables and the model hold the same whole rounds."""
        self._recorder.start()
        ending: End | None = None
        try:
            upcoming = self._schedule.first()
            if isinstance(upcoming, Opening):
                self._clock.idle(upcoming.start)
            while isinstance(upcoming, Opening):
                self._heed_stop()
                upcoming = self._round(upcoming)
            ending = upcoming
        except Stopped:
            pass
        finally:
            saved = as_safetensors(torch.tensor(self._model), self._module)
            write_atomically(self._setup.folder / MODEL, saved)
            self._recorder.finish(self._stop)
        notes = (
            self._clock.notes() + self._weigher.notes(self.progress.rounds) + self._recorder.notes()
        )
        if ending is None:
            return Ending("interrupted", self.progress.rounds, None, notes)
        return Ending("finished", self.progress.rounds, ending.reason, notes)

    def _heed_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _round(self, opening: Opening) -> Opening | End:
        model, number = self._model, opening.number
        chooses_rows = any(rule.chooses_rows(number) for rule in self._rules)
        invitation = self._schedule.invite(
            opening, _Probes(self._clients, model, number, chooses_rows)
        )
        sent = self.server.broadcast(model)
        weighed = self._weigher.weigh(self._clock.play(invitation, sent))

        # The last round is always evaluated, and only the wait for the next one can tell.
        upcoming = self._schedule.after(weighed.closing, weighed.effective_weight)
        every = self._setup.job.evaluate.every
        evaluated = isinstance(upcoming, End) or (every > 0 and number % every == 0)

        weighed, replies, errors = self._collect(weighed, sent, measure=evaluated)
        stepped = self.server.step(model, replies)
        if not np.isfinite(stepped.moved):
            raise RunError(f"The model diverged in round {number}. Lower local.lr or server.lr.")
        scores = self._clients.evaluate(stepped.model) if evaluated else None

        if replies and any(rule.client_state for rule in self._rules):
            self._clients.commit(number, invitation.clients[weighed.closing.accepted])
        self._weigher.record(weighed)
        self._recorder.add(weighed, Learned(stepped, replies, errors, scores))
        self._model = stepped.model
        if isinstance(upcoming, Opening):
            self._clock.idle(upcoming.start - weighed.closing.end)
        return upcoming

    def _collect(
        self, weighed: Weighed, sent: Array, measure: bool
    ) -> tuple[Weighed, list[Reply], dict[int, str]]:
        """Weights depend on who is accepted, so if clients fail the rest are weighed again."""
        cohort, errors = weighed.closing.invitation.clients, dict[int, str]()
        while True:
            replies = self._clock.collect(weighed, sent, measure)
            failed = {client: error for reply in replies for client, error in reply.errors.items()}
            if not failed:
                break
            errors |= failed
            weighed = self._weigher.weigh(weighed.closing.without(np.isin(cohort, [*failed])))
        loss = np.full(len(cohort), np.nan)
        for reply in replies:
            loss[np.searchsorted(cohort, reply.clients)] = reply.loss_rms
        return replace(weighed, loss=loss), replies, errors


@dataclass(frozen=True)
class _Probes:
    clients: Clients
    model: Array
    number: int
    chooses_rows: bool

    def losses(self, clients: Ints) -> Floats:
        return self.clients.ask("losses", self.model, self.number, clients)

    def steps(self, clients: Ints) -> Ints | None:
        if not self.chooses_rows:
            return None
        return self.clients.ask("steps", self.model, self.number, clients).astype(np.int64)
