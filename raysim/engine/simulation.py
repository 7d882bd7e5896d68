"""The rounds of one run, from the first invitation to the saved model."""

import threading

import numpy as np
import torch

from raysim.engine.clock import Clock
from raysim.engine.messages import Clients, Stopped
from raysim.engine.record import Learned, Recorder
from raysim.engine.server import Server
from raysim.engine.setup import Setup
from raysim.errors import RunError
from raysim.fleet.fleet import Fleet
from raysim.models.builtin import build
from raysim.models.cost import cost_of
from raysim.models.flat import as_safetensors, flatten
from raysim.results.folder import MODEL, write_atomically
from raysim.results.progress import Ending, Progress
from raysim.rules.choose import rules_for
from raysim.schedule.ledger import Weighed, curvature, progress
from raysim.schedule.rounds import Schedule
from raysim.schedule.waiting import End, Opening


class Simulation:
    def __init__(self, setup: Setup, clients: Clients, clock: Clock, stop: threading.Event) -> None:
        job = setup.job
        self._setup, self._clients, self._clock, self._stop = setup, clients, clock, stop
        self._module = build(job, setup.census)
        self._model = flatten(self._module).numpy() if setup.weights is None else setup.weights
        cost = cost_of(job, self._module, setup.census.shape)
        fleet = Fleet(job, setup.census.train_rows, cost, setup.recorded)
        self._schedule = Schedule(job, fleet, self._heed_stop)
        self._server = Server(rules_for(job), fleet)
        self._curvature = curvature(job, fleet)
        self._recorder = Recorder(setup, fleet)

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
        notes = self._clock.notes() + self._recorder.notes()
        if ending is None:
            return Ending("interrupted", self.progress.rounds, None, notes)
        return Ending("finished", self.progress.rounds, ending.reason, notes)

    def _heed_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _round(self, opening: Opening) -> Opening | End:
        job, model = self._setup.job, self._model
        invitation = self._schedule.invite(opening)
        work = self._server.assign(invitation)
        closing = self._clock.play(invitation, model, work)

        # The last round is always evaluated, and only the wait for the next one can tell.
        upcoming = self._schedule.after(closing)
        every = job.evaluate.every
        evaluated = isinstance(upcoming, End) or (every > 0 and opening.number % every == 0)

        replies = self._clock.collect(closing, model, work, measure=evaluated)
        if failed := [client for reply in replies for client in reply.errors]:
            closing = closing.without(np.isin(invitation.clients, failed))
        stepped = self._server.step(model, work, closing.accepted, [each.total for each in replies])
        if not np.isfinite(stepped.moved):
            raise RunError(
                f"The model diverged in round {opening.number}. Lower local.lr or server.lr."
            )
        scores = self._clients.evaluate(stepped.model) if evaluated else None

        self._model = stepped.model
        covered = progress(closing.steps_done, job.local.lr, self._curvature)
        weight = self._server.weights(work, closing.accepted)
        self._recorder.add(Weighed(closing, weight, covered), Learned(stepped, replies, scores))
        if isinstance(upcoming, Opening):
            self._clock.idle(upcoming.start - closing.end)
        return upcoming
