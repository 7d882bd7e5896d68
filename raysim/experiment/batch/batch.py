"""Run these jobs, each into its folder. A sweep is one such batch."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysim.engine.backends.backend import Backend
from raysim.engine.messages import Callback
from raysim.experiment.batch import on_workers, sharing
from raysim.experiment.batch.surveys import prepared_by_stages
from raysim.experiment.batch.together import Together
from raysim.experiment.prepare import Prepared, prepare
from raysim.experiment.resume import as_it_began
from raysim.experiment.run import stages_of
from raysim.experiment.stages import Stages, Summarise, run_alone
from raysim.experiment.twins import SharedTwins
from raysim.job.schema.cluster import Resources
from raysim.job.schema.job import Job
from raysim.report.terminal.console import console, printable
from raysim.report.terminal.progress import progress_bars
from raysim.results import checkpoint
from raysim.results.folder import INFO, RunFolder
from raysim.results.sweep import set_aside
from raysim.util import machine
from raysim.util.errors import InputError, RunError

if TYPE_CHECKING:
    from raysim.cluster.workers.room import Room
    from raysim.cluster.workers.sizing import Size


class BatchRefused(InputError):
    """Ends the whole batch, where any other error ends one run."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One run. If its folder holds an interrupted attempt, that goes on."""

    job: Job
    folder: Path
    name: str
    callback: Callback | None = None


Failures = dict[Entry, InputError | RunError]


@dataclass
class Batch:
    """Call `check` with every kind of job, and then `run`."""

    backend: Backend  # for the runs that go one at a time
    data: Any = None  # what was handed to `raysim.run`
    parallel: sharing.Parallel = "auto"
    report: bool = True
    progress: bool = True
    #: Where the workers of plans go. Those that train go where the backend's actors would.
    plans_on: Resources = field(default_factory=Resources)
    twins: SharedTwins = field(default_factory=SharedTwins)
    #: Called before a run reads its files. It may raise `BatchRefused`.
    before_reading: Callable[[], None] = lambda: None
    after_each: Callable[[], None] = lambda: None  # run, whether it finished or failed
    beside: Backend | None = None  # A backend that is open, whose Ray the workers of plans use.
    summarises: bool = True
    #: Each worker's CPUs when this batch first began, or 0 if its runs went one at a time. The
    #: runs that are left get the same, as other hosting would round their weights differently.
    worker_cpus: float | None = None
    on_sized: Callable[[float], None] = lambda _: None  # given that figure, when it is chosen
    #: What `check` found that a worker needs, and that this node holds for one. Copies share it.
    _bytes: dict[str, int] = field(default_factory=lambda: {"worker": 1, "held": 1})

    def __post_init__(self) -> None:
        self._resources = self.backend.resources if self.backend.trains else self.plans_on
        #: By folder, those that workers worked out. One after another they would take long.
        self.summaries: dict[Path, on_workers.Summary] = {}

    def check(self, jobs: Iterable[Job], out: Path) -> None:
        """Refuse now what would fail hours later, and find the memory that a worker needs."""
        for job in jobs:
            prepared = prepare(job, self.data, self.backend.survey)
            self.backend.check(prepared.setup(out), prepared.shards)
            if not self._why_alone(job):
                needed = sharing.worker_bytes(prepared, self.backend.trains)
                self._bytes["worker"] = max(self._bytes["worker"], needed)
                self._bytes["held"] = max(self._bytes["held"], sharing.held_bytes(prepared))

    def run(self, entries: Sequence[Entry]) -> Failures:
        """Returns the runs that failed, in order, and why. None of them stops the others."""
        self._places = {entry: f"{at}/{len(entries)}" for at, entry in enumerate(entries, 1)}
        self._failures: Failures = {}
        together = self._run_together([each for each in entries if not self._why_alone(each.job)])
        alone = [entry for entry in entries if entry not in together]
        reasons = [*dict.fromkeys(filter(None, (self._why_alone(entry.job) for entry in alone)))]
        if reasons and len(alone) > 1 and self.parallel not in (1, "auto"):
            self._say(f"{len(alone):,} runs go one at a time, as {' and '.join(reasons)}.")
        for entry in alone:
            run_alone(self.backend, self._stages(entry, is_alone=True), self.progress)
        return {entry: self._failures[entry] for entry in entries if entry in self._failures}

    def _why_alone(self, job: Job) -> str | None:
        return sharing.why_alone(job, self._resources, self.backend.trains)

    def _run_together(self, able: list[Entry]) -> set[Entry]:
        """Returns those that it ran."""
        trains, is_auto = self.backend.trains, self.parallel == "auto"
        # These have a worker even when they go one at a time, so that they always round alike.
        sensitive = [entry for entry in able if trains and sharing.follows_rounding(entry.job)]
        able = sensitive if self.worker_cpus == 0 else able
        most = len(able) if self.parallel == "auto" else min(len(able), self.parallel)
        if is_auto and not trains:
            has_objects = any(entry.job.given for entry in able)  # A plan's need not be picklable.
            most = 1 if has_objects or most < sharing.FEWEST_PLANS else most
        if not able:
            return set()
        if most < 2 and not sensitive and not self.worker_cpus:
            self._sized(0)
            return set()

        from raysim.cluster.workers.room import Room

        modules = on_workers.modules(self.report)
        with Room(self.beside or self.backend, self._resources, modules, trains) as room:
            for module in ("raysim.audit.run", "scipy.special"):
                importlib.import_module(module)  # for the results, while Ray starts
            if size := self._size_for_all(room, most):
                self._sized(size.cpus)
            else:
                self._sized(0)
                able, size = sensitive, self._size(room, min(most, len(sensitive)))
            if not size.workers:
                return set()
            if size.workers > 1:
                self._say(f"Running {len(able):,} runs, {size.workers:,} at a time.")
            runs = (self._stages(entry, is_alone=False) for entry in able)
            with room.workers(size) as pool, progress_bars(self.progress) as bars:
                Together(pool, self.backend, bars).run(runs)
        return set(able)

    def _size_for_all(self, room: "Room", most: int) -> "Size | None":
        """None if the runs had better go one at a time."""
        if self.worker_cpus and (size := self._size(room, most, self.worker_cpus)).workers:
            return size
        size = self._size(room, most)
        # A few runs on a large machine are quicker one at a time, on all of it.
        is_few = self.parallel == "auto" and self.backend.trains and size.part < 0.5
        return None if size.workers < 2 or is_few else size

    def _sized(self, cpus: float) -> None:
        if self.backend.trains and self.worker_cpus is None:
            self.on_sized(cpus)

    def _size(self, room: "Room", most: int, cpus: float | None = None) -> "Size":
        most = min(most, machine.free_memory() // self._bytes["held"])
        return room.size(most, self._bytes["worker"], self.parallel != "auto", cpus)

    def _stages(self, entry: Entry, is_alone: bool) -> Stages:
        backend, label = self.backend, printable(f"{self._places[entry]} {entry.name}")
        try:
            if is_alone:  # The backend's actors keep the shards that they survey.
                self.before_reading()
                prepared = prepare(entry.job, self.data, backend.survey)
            else:
                prepared = yield from prepared_by_stages(entry.job, self.data, self.before_reading)
            with contextlib.ExitStack() as held:
                prepared, folder = _begun(held, entry, prepared, backend.trains)
                summary = yield from stages_of(
                    backend, prepared, folder, label, self.report, entry.callback, self.twins
                )
            if self.summarises and not is_alone:
                self.summaries[entry.folder] = summary or (yield Summarise(entry.folder))
        except BatchRefused:
            raise
        except (InputError, RunError) as error:
            self._failures[entry] = error
        self.after_each()

    def _say(self, line: str) -> None:
        if self.progress:
            console(stderr=True).print(line)


def _begun(
    held: contextlib.ExitStack, entry: Entry, prepared: Prepared, trains: bool
) -> tuple[Prepared, RunFolder]:
    """An interrupted run goes on from its checkpoint. Any other attempt is kept aside."""
    path = entry.folder
    if (path / INFO).exists():
        run = held.enter_context(RunFolder.again(path))
        if run.info["status"] in ("starting", "running", "interrupted") and checkpoint.latest(path):
            with contextlib.suppress(InputError):  # Its checkpoint is damaged.
                return as_it_began(run, prepared), run
        run.close()
    set_aside(path)
    return prepared, held.enter_context(RunFolder.new(path, prepared.written, trains, entry.name))
