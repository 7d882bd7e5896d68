"""Plans or trains settings on some seeds. Each stage is a sweep, so it can be interrupted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from raysim.audit.run import Run
from raysim.experiment.advice.candidate import Candidate
from raysim.experiment.batch.batch import Batch
from raysim.experiment.sweep import run_points
from raysim.job.schema.job import Job
from raysim.results.sweep import Point
from raysim.util.errors import InputError, RunError, is_machines_fault


@dataclass(frozen=True)
class Runner:
    batch: Batch
    folder: Path
    identity: str

    def run(
        self,
        candidates: Sequence[Candidate],
        seeds: Sequence[int],
        tick: Callable[[], None],
        with_twin: bool = False,
    ) -> dict[Candidate, list[Run] | InputError | RunError]:
        """Each one's runs, or why it has none. `tick` is called once for each run.

        `with_twin` gives the unchanged job its ideal twin.
        """
        refusals = {each: error for each in candidates if (error := self._refusal(each))}
        points = {
            each: [
                Point(
                    {"variant": each.name, "seed": seed},
                    as_tried(each.job, seed, with_twin and not each.changes),
                    each.key,
                )
                for seed in seeds
            ]
            for each in candidates
            if each not in refusals
        }
        by_seed = [point for same_seed in zip(*points.values(), strict=True) for point in same_seed]
        failures = self._failures(by_seed, tick) if by_seed else {}
        found: dict[Candidate, list[Run] | InputError | RunError] = {**refusals}
        for each, own in points.items():
            paths = [self.folder / point.folder for point in own]
            errors = [failures[path] for path in paths if path in failures]
            found[each] = errors[0] if errors else [Run(path) for path in paths]
        return found

    def _refusal(self, candidate: Candidate) -> InputError | None:
        """A plan is refused as cheaply when it begins, so only the first is checked beforehand."""
        try:
            if self.batch.backend.trains or not candidate.changes:
                self.batch.check([as_tried(candidate.job, candidate.job.seed)], self.folder)
        except InputError as error:
            return error
        return None

    def _failures(
        self, points: list[Point], tick: Callable[[], None]
    ) -> dict[Path, InputError | RunError]:
        batch = replace(self.batch, after_each=tick)
        failures, _ = run_points(batch, points, self.folder, self.identity, [], is_checked=True)
        for error in failures.values():
            if is_machines_fault(error):  # It says nothing about the setting.
                raise error
        return {entry.folder: error for entry, error in failures.items()}


def as_tried(job: Job, seed: int, with_twin: bool = False) -> Job:
    audit = job.audit.model_copy(update={"twins": ["ideal"] if with_twin else []})
    return job.model_copy(
        update={"seed": seed, "clock": "virtual", "tracking": None, "audit": audit}
    )
