"""The stages of a run that take time. A run yields each, and is sent its result or its error.

So one description of a run serves both ways of running it: alone on a backend, here, or beside
other runs on workers, in `batch`. Everything between two stages happens in the calling process.
"""

import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysim.data.sources.function import Recipe
from raysim.engine.backends.backend import Actors, Backend, Listeners
from raysim.engine.messages import Callback
from raysim.experiment.prepare import Prepared
from raysim.report.drawing import draw_report
from raysim.report.terminal.progress import Bar, progress_bars
from raysim.results.folder import RunFolder
from raysim.results.progress import Ending, Progress


@dataclass(frozen=True)
class SurveyData:
    """Have a user's function make the shards. The result is their sizes."""

    recipe: Recipe


@dataclass(frozen=True)
class Play:
    """Play the rounds, from the folder's checkpoint if it has one. The result is an `Ending`."""

    prepared: Prepared
    folder: RunFolder
    label: str
    callback: Callback | None

    def listeners(self, bar: Bar) -> Listeners:
        folder = self.folder

        def watch(now: Progress) -> None:
            bar.move(now)
            if now.warning and now.warning not in folder.info["notes"]:
                bar.say(now.warning)
                folder.add_notes([now.warning])

        def recovered(loss: str, actors: Actors) -> None:
            bar.say(f"{loss}. The actor has been replaced.")
            folder.update(actors=actors, losses=[*folder.info.get("losses", []), loss])

        return Listeners(watch, recovered, self.callback)

    def started(self, actors: Actors) -> None:
        self.folder.update(status="running", actors=actors)
        if any(actor.get("gpus") and actor["device"] == "cpu" for actor in actors):
            self.folder.add_notes(["torch found no CUDA device, so training ran on the CPU."])


@dataclass(frozen=True)
class DrawReport:
    """A worker sends the run's summary back, as it has worked that out on the way."""

    folder: Path


@dataclass(frozen=True)
class Summarise:
    """The result is the run's summary."""

    folder: Path


@dataclass(frozen=True)
class WaitForOthers:
    """Go on once another run has come further."""


Stage = SurveyData | Play | DrawReport | Summarise | WaitForOthers
Stages = Generator[Stage, Any, Any]


def run_alone(backend: Backend, stages: Stages, progress: bool) -> None:
    """Such a run asks only for `Play` and `DrawReport`."""
    with contextlib.suppress(StopIteration):
        stage = next(stages)
        while True:
            try:
                result = _result(backend, stage, progress)
            except BaseException as error:
                stage = stages.throw(error)
            else:
                stage = stages.send(result)


def _result(backend: Backend, stage: Stage, progress: bool) -> Any:
    if isinstance(stage, DrawReport):
        draw_report(stage.folder)
        return None
    assert isinstance(stage, Play)
    return _play(backend, stage, progress)


def _play(backend: Backend, stage: Play, progress: bool) -> Ending:
    prepared = stage.prepared
    # A bar that redraws itself would write over a debugger's prompt.
    with progress_bars(progress, redraws=backend.resources.actors != 0) as bars:
        bar = bars.add(prepared.job, stage.label)
        stage.started(backend.load(prepared.setup(stage.folder.path), prepared.shards))
        return backend.run(stage.listeners(bar))
