"""Many runs at once. The caller takes each from stage to stage, and workers do the stages."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from raysim.cluster.workers.call import Answer, Call
from raysim.engine.backends.backend import Actors, Backend
from raysim.experiment.batch import on_workers
from raysim.experiment.batch.sharing import OPEN_RUNS, follows_rounding
from raysim.experiment.stages import (
    DrawReport,
    Play,
    Stage,
    Stages,
    Summarise,
    SurveyData,
    WaitForOthers,
)
from raysim.report.terminal.progress import Bar, Bars
from raysim.results.progress import Ending

if TYPE_CHECKING:
    from raysim.cluster.workers.pool import WorkerPool


@dataclass(eq=False)
class _Open:
    """A run that has begun and not ended."""

    stages: Stages
    call: Call | None = None  # unless it waits for other runs
    bar: Bar | None = None


class Together:
    def __init__(self, pool: "WorkerPool", backend: Backend, bars: Bars) -> None:
        self._pool, self._backend, self._bars = pool, backend, bars
        self._open: list[_Open] = []

    def run(self, runs: Iterable[Stages]) -> None:
        """In order. An error that one of them lets out interrupts the others, which are saved."""
        upcoming, workers = iter(runs), self._pool.size.workers
        try:
            while True:
                has_room = self._pool.calls < workers and len(self._open) < OPEN_RUNS * workers
                # One at a time, so that the others are served while each reads its data.
                if stages := next(upcoming, None) if has_room else None:
                    self._open.append(run := _Open(stages))
                    self._advance(run, Answer())
                elif not self._open:
                    return
                self._take(self._pool.answers(wait=not stages))
        except BaseException:
            with contextlib.ExitStack() as closing:
                for run in self._open:
                    closing.callback(run.stages.close)
                self._pool.halt()
            raise

    def _take(self, answers: list[tuple[Call, Answer]]) -> None:
        for call, answer in answers:
            self._advance(next(run for run in self._open if run.call is call), answer)
        for run in [run for run in self._open if answers and not run.call]:
            self._advance(run, Answer())

    def _advance(self, run: _Open, answer: Answer) -> None:
        if run.bar:
            run.bar.remove(answer.value.progress if isinstance(answer.value, Ending) else None)
        run.call = run.bar = None
        try:
            stage = (
                run.stages.throw(answer.error) if answer.error else run.stages.send(answer.value)
            )
        except StopIteration:
            self._open.remove(run)
            return
        run.call = self._call_for(stage, run)
        if run.call:
            self._pool.submit(run.call)

    def _call_for(self, stage: Stage, run: _Open) -> Call | None:
        match stage:
            case SurveyData():
                return Call(on_workers.survey, (stage.recipe,))
            case DrawReport():
                return Call(on_workers.draw, folder=stage.folder, reads_weights=False)
            case Summarise():
                return Call(on_workers.summarise, folder=stage.folder, reads_weights=False)
            case Play():
                run.bar = self._bars.add(stage.prepared.job, stage.label)
                return self._playing(stage, run.bar)
            case WaitForOthers():
                return None

    def _playing(self, stage: Play, bar: Bar) -> Call:
        prepared, listeners, trains = stage.prepared, stage.listeners(bar), self._backend.trains
        job, folder = prepared.job, stage.folder
        threads = 1 if follows_rounding(job) else self._pool.size.threads

        def started(where: dict[str, Any]) -> None:
            about = {"clients": job.clients, "device": "cpu", "threads": threads}
            actors: Actors = [{"role": "client", **where, **about}] if trains else []
            stage.started(actors)

        def lost(loss: str) -> None:
            listeners.recovered(loss, folder.info["actors"])

        call = Call(
            on_workers.plan, (), folder.path, stage.callback, started, listeners.progress, lost
        )
        shards = prepared.shards.only(np.arange(job.clients if trains else 0))
        if not trains:
            return replace(call, arguments=(prepared.setup(), shards))
        arguments = (prepared.setup(), shards, self._backend.resources, threads)
        return replace(call, function=on_workers.train, arguments=arguments)
