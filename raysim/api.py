"""The functions that `import raysim` offers.

Heavy packages are imported where they are first needed, so a bad job is refused at once.
"""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysim.engine.backends.backend import Backend
from raysim.experiment.advice.request import SEEDS, TRIALS, Request, folder_for
from raysim.experiment.batch.batch import Batch
from raysim.experiment.batch.sharing import checked_parallel
from raysim.experiment.callbacks import Callbacks, as_one, checked_callbacks
from raysim.experiment.prepare import prepare
from raysim.experiment.resume import as_it_began, hosting_of, job_to_resume
from raysim.experiment.run import carry_on, execute
from raysim.experiment.stored import downloaded, mirrored, takes_address
from raysim.experiment.sweep import identity_of, points_of, run_sweep
from raysim.experiment.trackers.tracking import Tracking, check_installed
from raysim.job.load import JobLike, JobSource, is_joint, job_name, load_completion, load_job
from raysim.job.schema.cluster import Resources, load_resources
from raysim.job.user_code.objects import Objects
from raysim.results.folder import (
    ADVICE,
    JOB,
    JOINT,
    LOG_AUDIT,
    RunFolder,
    check_free,
    fresh_folder,
    refuse_joint,
)
from raysim.results.sweep import MANIFEST
from raysim.util.errors import InputError

if TYPE_CHECKING:
    from raysim.audit.advice import Advice
    from raysim.audit.log_audit import LogAudit
    from raysim.audit.run import Run
    from raysim.audit.sweep import Sweep
    from raysim.joint.results.run import JointRun
    from raysim.rules.rule import Rule
    from raysim.schedule.schedule import Schedule
    from raysim.schedule.selection.selector import Selector
    from raysim.vertical.completion import Completion

PathLike = str | os.PathLike[str]


@takes_address("out", mirrored)
def run(
    job: JobLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    data: Any = None,
    loss: Any = None,
    metrics: Mapping[str, Any] | None = None,
    rules: "Sequence[Rule] | None" = None,
    selector: "Selector | None" = None,
    schedule: "Schedule | None" = None,
    callbacks: Callbacks = None,
    cluster: PathLike | None = None,
    actors: int | str | None = None,
    address: str | None = None,
    progress: bool = True,
) -> "Run":
    """Run a job and return its results.

    Args:
        job: A TOML file, the name of a bundled job, or a dictionary of the same keys.
        out: The folder for the results, or an address such as `s3://bucket/folder`. By default
            it is a new folder under `runs/`.
        overrides: Values by dotted key, such as `{"round.deadline": 30}`. `None` removes a key.
        model: A `torch.nn.Module` to start from, or a function that makes one. It is not changed.
        data: A DataFrame, `(x, y)`, a torch Dataset, a dictionary of those by client, or a
            function from a client's number to its rows.
        loss: A function of a client's outputs and targets, or a `Task`.
        metrics: Functions of outputs and targets, by name, for evaluation.
        rules: `Rule` objects, which come after the job's own. They are copied, and not changed.
        selector: A `Selector`, in place of `round.selection`.
        schedule: A `Schedule`, in place of synchronous rounds.
        callbacks: Functions that are shown each round's row of `Run.rounds`, as a dictionary.
            If one returns `True`, that round is the last.
        cluster: A cluster file, which says what the actors are given.
        actors: How many client actors: a number, `"per-client"` or `"auto"`. With 0 the job runs
            in this process, with no Ray.
        address: `"HOST:PORT"` of a Ray cluster to run on.
        progress: Whether to show a progress bar.

    Raises:
        InputError: The job or an argument is wrong. Nothing was started or written.
        RunError: The run failed. The rounds that it finished are in `out`.
    """
    given = Objects(model, data, loss, metrics, rules, selector, schedule)
    resources = load_resources(cluster, actors, address)
    return _one(job, out, overrides, given, callbacks, resources, progress)


@takes_address("out", mirrored)
def plan(
    job: JobLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    data: Any = None,
    loss: Any = None,
    metrics: Mapping[str, Any] | None = None,
    rules: "Sequence[Rule] | None" = None,
    selector: "Selector | None" = None,
    schedule: "Schedule | None" = None,
    callbacks: Callbacks = None,
    progress: bool = True,
) -> "Run | JointRun":
    """A job's timeline and audit, with no training and no Ray. The arguments are those of `run`.

    A job for `train_jointly` gives a `JointRun`.
    """
    given = Objects(model, data, loss, metrics, rules, selector, schedule)
    if is_joint(job):
        from raysim.experiment.joint import commands

        commands.refuse(given, callbacks=callbacks)
        return commands.plan(job, None if out is None else Path(out), overrides, progress)
    return _one(job, out, overrides, given, callbacks, None, progress)


@takes_address("out", mirrored)
def sweep(
    job: JobLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int = 1,
    plan: bool = False,
    parallel: int | str = "auto",
    report: bool = True,
    model: Any = None,
    data: Any = None,
    loss: Any = None,
    metrics: Mapping[str, Any] | None = None,
    rules: "Sequence[Rule] | None" = None,
    selector: "Selector | None" = None,
    schedule: "Schedule | None" = None,
    callbacks: Callbacks = None,
    cluster: PathLike | None = None,
    actors: int | str | None = None,
    address: str | None = None,
    progress: bool = True,
) -> "Sweep":
    """Run a job for each of its variants, each combination of `vary` and each seed.

    Runs that are already finished in `out` are skipped. The other arguments are those of `run`.

    Args:
        vary: Values by dotted key, such as `{"round.deadline": [30, 60, "none"]}`.
        seeds: How many seeds, counting up from the job's.
        plan: Plan each run instead of training it.
        parallel: At most how many runs go at once. With `"auto"`, one for each CPU. Fewer go if
            the memory would not hold that many.
        report: Whether each run gets its report.html.
    """
    source = JobSource.read(job).changed(overrides or {})
    given = Objects(model, data, loss, metrics, rules, selector, schedule)
    points, listening = points_of(source, vary or {}, seeds, given), checked_callbacks(callbacks)
    resources, at_once = load_resources(cluster, actors, address), checked_parallel(parallel)
    if not plan:
        check_installed(name for point in points for name in point.job.tracking or ())
    identity = identity_of(source, points, not plan, given)
    folder = Path(f"runs/{job_name(job)}-sweep-{identity}" if out is None else out)
    with _backend(None if plan else resources) as backend:
        batch = Batch(backend, data, at_once, report, progress, plans_on=resources)
        summaries = run_sweep(batch, points, folder, identity, listening)

    from raysim.audit.sweep import with_summaries

    return with_summaries(folder, summaries)


@takes_address("out", mirrored)
def advise(
    job: JobLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    limits: Mapping[str, Any] | None = None,
    allow: Iterable[str] = (),
    trials: int = TRIALS,
    seeds: int = SEEDS,
    *,
    parallel: int | str = "auto",
    model: Any = None,
    data: Any = None,
    loss: Any = None,
    metrics: Mapping[str, Any] | None = None,
    rules: "Sequence[Rule] | None" = None,
    selector: "Selector | None" = None,
    schedule: "Schedule | None" = None,
    cluster: PathLike | None = None,
    actors: int | str | None = None,
    address: str | None = None,
    progress: bool = True,
) -> "Advice":
    """Search an operator's settings for a change that helps the worst-served group.

    An interrupted search in `out` is continued. The other arguments are those of `sweep`.

    Args:
        limits: Upper limits on `seconds`, `bytes` and `steps`. Each is a multiple of the job's own,
            such as `"1.2x"`, or an amount.
        allow: What else the search may change: `"gates"`, `"compression"`.
        trials: At most how many settings are screened.
        seeds: On how many fresh seeds the best setting is confirmed.
    """
    given = Objects(model, data, loss, metrics, rules, selector, schedule)
    source = JobSource.read(job).changed(overrides or {}).variant(None).with_objects(given)
    request = Request.of(source, limits, allow, trials, seeds)
    resources, at_once = load_resources(cluster, actors, address), checked_parallel(parallel)
    identity = request.identity()
    folder = folder_for(job, None if out is None else Path(out), identity)
    with _backend(resources) as backend:
        from raysim.experiment.advice.advise import advise

        batch = Batch(backend, data, at_once, progress=progress, plans_on=resources)
        return advise(request, batch, folder, identity)


@takes_address("path", mirrored)
def resume(
    path: PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    data: Any = None,
    loss: Any = None,
    metrics: Mapping[str, Any] | None = None,
    rules: "Sequence[Rule] | None" = None,
    selector: "Selector | None" = None,
    schedule: "Schedule | None" = None,
    callbacks: Callbacks = None,
    cluster: PathLike | None = None,
    actors: int | str | None = None,
    address: str | None = None,
    progress: bool = True,
) -> "Run | JointRun":
    """Go on with a run from its last checkpoint, or extend a finished one.

    It uses the actors and cluster that it had, unless others are given. Python objects that `run`
    was given must be passed again.

    Args:
        path: The run's folder.
        overrides: More `rounds`, a longer `duration`, or the new `path` of moved files.
    """
    given = Objects(model, data, loss, metrics, rules, selector, schedule)
    if os.path.exists(Path(path, JOINT)):  # noqa: PTH110 (no error for a long name)
        from raysim.experiment.joint import commands

        commands.refuse(given, callbacks=callbacks, cluster=cluster, address=address)
        return commands.resume(Path(path), overrides, actors, progress)
    callback = as_one(checked_callbacks(callbacks))
    with RunFolder.again(Path(path)) as folder:
        if job := job_to_resume(folder, overrides or {}, given):
            check_installed(job.tracking or ())
            hosting = hosting_of(folder, Path(cluster) if cluster else None, actors, address)
            with _backend(*hosting) as backend:
                prepared = as_it_began(folder, prepare(job, data, backend.survey))
                backend.check(prepared.setup(folder.path), prepared.shards)
                carry_on(
                    backend, prepared, folder, folder.path.resolve().name, progress, True, callback
                )
        else:
            Tracking.unfinished(folder).finish()

    from raysim.audit.run import Run

    return Run(path)


@takes_address("out", mirrored)
def complete(
    job: JobLike, out: PathLike | None = None, overrides: Mapping[str, Any] | None = None
) -> "Completion":
    """Give each site the columns that only other sites hold, and write its table to `out`.

    The arguments are those of `run`, and the job has `id_column` and `sites`.

    Raises:
        InputError: The job or a site's table is wrong. Nothing was written.
        RunError: A site failed, or its table could not be written. Nothing was kept.
    """
    checked = load_completion(job, overrides)

    from raysim.vertical.folder import check_room, save
    from raysim.vertical.matching import check_available
    from raysim.vertical.protocol import exchange

    check_available(checked.matching)
    if out is not None:
        check_room(Path(out), checked)

    from raysim.cluster.actors.sites import site_actors

    with site_actors(checked, Path(out or "runs")) as sites:
        findings = exchange(checked, sites)
        folder = fresh_folder(job_name(job)) if out is None else Path(out)
        return save(folder, checked, sites, findings)


@takes_address("out", mirrored)
def train_jointly(
    job: JobLike,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    actors: int | str | None = None,
    progress: bool = True,
) -> "JointRun":
    """Train one model across sites that hold different columns about the same people.

    The arguments and the errors are those of `run`, and the job has `id_column`, `target` and
    `sites`. Each site is an actor, unless `actors` is 0.
    """
    from raysim.experiment.joint import commands

    return commands.train(job, None if out is None else Path(out), overrides, actors, progress)


@takes_address("out", mirrored)
def audit_log(
    log: Any,
    roster: Any = None,
    out: PathLike | None = None,
    online: Any = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    outcomes: Mapping[str, str] | None = None,
    *,
    time_zone: str | None = None,
) -> "LogAudit":
    """Audit a real deployment from its log, and fit a job to it. It needs no Ray and no torch.

    Each table is a file, a folder, a glob, a DataFrame, or a list of those.

    Args:
        log: A row for each invited client and round, with `round`, `client` and `outcome`.
        roster: A row for each client, invited or not, with `client` and `rows`.
        out: The folder for the results; by default a new one under `runs/`.
        online: A row for each spell in which a client was eligible: `client`, `start`, `end`.
        columns: The tables' own names, by raysim's, such as `{"client": "device_id"}`.
        outcomes: raysim's outcomes, by the log's own words, such as `{"TIMEOUT": "late"}`.
        time_zone: The zone of the times with no UTC offset, and of the hours of the day.

    Raises:
        InputError: A table or an argument is wrong. Nothing was written.
    """
    from raysim.experiment.logs.audit import FILES, audit_deployment
    from raysim.logs.deployment import read_deployment

    for each in log if isinstance(log, list | tuple) else [log]:
        if isinstance(each, str | os.PathLike):
            refuse_joint(Path(each))
    if out is not None:
        check_free(Path(out), FILES)
    return audit_deployment(
        read_deployment(log, roster, online, columns, outcomes, time_zone),
        None if out is None else Path(out),
    )


@takes_address("path", downloaded)
@takes_address("out", mirrored)
def export_log(path: "PathLike | Run", out: PathLike | None = None, **objects: Any) -> Path:
    """Write a run or a plan as the three tables that `audit_log` reads, and return their folder.

    `objects` are those that the run was given, such as `data=`.
    """
    from raysim.audit.run import Run

    run, given = path if isinstance(path, Run) else Run(path), Objects(**objects)
    if run.clients.empty or run.updates.empty:
        raise InputError(
            f"{run.path}: has no log to write. It must have ended, and invited someone."
        )
    prepared = prepare(load_job(run.path / JOB, None, given), given.data)

    from raysim.experiment.logs.export import export

    return export(run, prepared, None if out is None else Path(out))


@takes_address("path", downloaded)
def load(path: PathLike) -> "Run | Sweep | Advice | LogAudit | JointRun":
    """Open a run, a joint run or a sweep, finished or not, or advice, or the audit of a log."""
    from raysim.audit.advice import Advice
    from raysim.audit.log_audit import LogAudit
    from raysim.audit.run import Run
    from raysim.audit.sweep import Sweep

    if Path(path, JOINT).exists():
        from raysim.joint.results.run import JointRun

        return JointRun(path)
    if Path(path, ADVICE).exists():
        return Advice(path)
    if Path(path, LOG_AUDIT).exists():
        return LogAudit(path)
    return Sweep(path) if Path(path, MANIFEST).exists() else Run(path)


def _one(
    job: JobLike,
    out: PathLike | None,
    overrides: Mapping[str, Any] | None,
    given: Objects,
    callbacks: Callbacks,
    resources: Resources | None,
    progress: bool,
) -> "Run":
    checked, callback = load_job(job, overrides, given), as_one(checked_callbacks(callbacks))
    if out is not None:
        check_free(Path(out))
    if resources:
        check_installed(checked.tracking or ())
    name = job_name(job) if resources else f"{job_name(job)}-plan"
    with _backend(resources) as backend:
        prepared = prepare(checked, given.data, backend.survey)
        backend.check(prepared.setup(Path(out or "runs")), prepared.shards)
        folder = fresh_folder(name) if out is None else Path(out)
        execute(backend, prepared, folder, name, progress, callback=callback)

    from raysim.audit.run import Run

    return Run(folder)


def _backend(
    resources: Resources | None, threads: int | None = None
) -> contextlib.AbstractContextManager[Backend]:
    """With no resources, the planner."""
    if resources is None:
        from raysim.engine.backends.planner import Planner

        return contextlib.nullcontext(Planner())
    if resources.actors == 0:
        from raysim.engine.backends.in_process import InProcess

        return contextlib.nullcontext(InProcess(resources, threads))

    from raysim.cluster.backend import RayBackend

    return RayBackend(resources, threads)
