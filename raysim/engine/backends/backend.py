"""A backend hosts a job's clients and runs its rounds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from raysim.data.shards import Shards
from raysim.data.sources.function import Recipe, Survey
from raysim.engine.messages import Callback
from raysim.engine.setup import Setup
from raysim.job.schema.cluster import Resources
from raysim.results.progress import Ending, Progress

Actors = list[dict[str, Any]]  # where each runs, for run.json


@dataclass(frozen=True)
class Listeners:
    """Who is told of a run as it goes on. All are called in the process that started it."""

    progress: Callable[[Progress], None]
    recovered: Callable[[str, Actors], None]  # of each lost actor, once it has been replaced
    callback: Callback | None = None


class Backend(Protocol):
    trains: bool
    resources: Resources

    def survey(self, recipe: Recipe) -> list[Survey]:
        """The sizes of the shards that a user's function makes."""

    def check(self, setup: Setup, shards: Shards) -> None:
        """Refuse a job that it cannot take. Starts nothing."""

    def load(self, setup: Setup, shards: Shards) -> Actors: ...

    def run(self, listeners: Listeners) -> Ending:
        """From the folder's checkpoint, if it has one."""
