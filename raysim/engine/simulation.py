"""The rounds of one run, from the first invitation to the saved model."""

import threading

import numpy as np
import torch

from raysim.engine.clock import Clock
from raysim.engine.messages import Clients, Stopped
from raysim.engine.record import Recorder
from raysim.engine.server import Server
from raysim.engine.setup import Setup
from raysim.errors import RunError
from raysim.fleet.fleet import Fleet
from raysim.models.builtin import build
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
        fleet = Fleet(job, setup.census.train_rows)
        self._schedule = Schedule(job, fleet)
        self._server = Server(rules_for(job), fleet)
        self._curvature = curvature(job, fleet)
        self._recorder = Recorder(setup.folder, fleet, setup.census, self._model.nbytes)

    @property
    def progress(self) -> Progress:
        return self._recorder.progress

    def run(self) -> Ending:
        """Run every round. However it ends, the tables and the model hold the same whole rounds."""
        self._recorder.start()
        upcoming = self._schedule.first()
        try:
            if isinstance(upcoming, Opening):
                self._clock.idle(upcoming.start)
            while isinstance(upcoming, Opening) and not self._stop.is_set():
                upcoming = self._round(upcoming)
        except Stopped:
            pass
        finally:
            self._recorder.finish()
            saved = as_safetensors(torch.tensor(self._model), self._module)
            write_atomically(self._setup.folder / MODEL, saved)
        notes = self._clock.notes() + self._recorder.notes()
        if isinstance(upcoming, Opening):
            return Ending("interrupted", None, notes)
        return Ending("finished", upcoming.reason, notes)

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
        stepped = self._server.step(model, work, closing.accepted, replies)
        if not np.isfinite(stepped.moved):
            raise RunError(
                f"The model diverged in round {opening.number}. Lower local.lr or server.lr."
            )
        scores = self._clients.evaluate(stepped.model) if evaluated else None

        self._model = stepped.model
        covered = progress(closing.steps_done, job.local.lr, self._curvature)
        self._recorder.add(
            Weighed(closing, stepped.weight, covered), stepped.moved, replies, scores
        )
        if isinstance(upcoming, Opening):
            self._clock.idle(upcoming.start - closing.end)
        return upcoming
