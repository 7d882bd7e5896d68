"""One job from its files to its finished folder, twins and report included."""

import errno
import shlex
from pathlib import Path

from raysim.engine.backends.backend import Backend
from raysim.engine.messages import Callback
from raysim.experiment.prepare import Prepared
from raysim.experiment.stages import DrawReport, Play, Stages, WaitForOthers, run_alone
from raysim.experiment.start import keep_start
from raysim.experiment.trackers.tracking import Tracking
from raysim.experiment.twins import SharedTwins, key_of, twin_jobs, write_costs
from raysim.job.user_code.tracebacks import described, is_users
from raysim.results import checkpoint
from raysim.results.folder import INFO, JOB, TWINS, RunFolder
from raysim.results.progress import Ending
from raysim.util.errors import (
    OUT_OF_MEMORY,
    DivergedError,
    InputError,
    MachineError,
    RunError,
    is_machines_fault,
)

_TASK_CHANGED = "Your model, loss or metrics changed between the run's start and a resume."


def execute(
    backend: Backend,
    prepared: Prepared,
    path: Path,
    label: str,
    progress: bool,
    report: bool = True,
    name: str | None = None,
    callback: Callback | None = None,
) -> None:
    """Run one job in a new folder."""
    with RunFolder.new(path, prepared.written, backend.trains, name) as folder:
        carry_on(backend, prepared, folder, label, progress, report, callback)


def carry_on(
    backend: Backend,
    prepared: Prepared,
    folder: RunFolder,
    label: str,
    progress: bool,
    report: bool,
    callback: Callback | None = None,
) -> None:
    run_alone(backend, stages_of(backend, prepared, folder, label, report, callback), progress)


def stages_of(
    backend: Backend,
    prepared: Prepared,
    folder: RunFolder,
    label: str,
    report: bool,
    callback: Callback | None = None,
    twins: SharedTwins | None = None,
) -> Stages:
    """Run a job as far as it goes, and leave run.json and its trackers saying how it ended.

    Returns the result of `DrawReport`, if there was one.
    """
    tracking = Tracking(folder, prepared.written.tracking if backend.trains else None)
    try:
        _describe(backend, prepared, folder)
        tracking.start()
        ending: Ending = yield Play(prepared, folder, label, tracking.after(callback))
        folder.add_notes(ending.notes)
        folder.update(**ending.facts)
        if backend.trains and (rounds := ending.progress.rounds):
            shared = twins or SharedTwins()
            yield from _twin_stages(backend, prepared, folder, rounds, report, shared)
        summary = (yield DrawReport(folder.path)) if report else None
        folder.end(ending.status)
        return summary
    except (KeyboardInterrupt, SystemExit, GeneratorExit) as stop:
        folder.end("interrupted")
        _say_where(stop, folder.path, backend)
        raise
    except Exception as error:
        told = _as_told(error)
        folder.end("failed", error=str(told))
        _say_where(told, folder.path, backend)
        if told is error:
            raise
        raise told from error
    finally:
        tracking.finish()


def _describe(backend: Backend, prepared: Prepared, folder: RunFolder) -> None:
    had, has = folder.info.get("digests", {}), prepared.digests()
    is_changed = had.get("task", has.get("task")) != has.get("task")
    was_changed = _TASK_CHANGED in folder.info["notes"]
    folder.begin(prepared.written, has)
    if is_changed or was_changed:
        folder.add_notes([_TASK_CHANGED])
    folder.add_notes([*prepared.input_notes, *prepared.model_spec.notes])
    folder.describe_data(prepared.data_summary.classes, prepared.data_summary.features)
    if backend.trains:
        reason, keys = prepared.model_spec.looped_because, backend.resources.as_written()
        folder.update(trainer="loop" if reason else "stacked", looped_because=reason, cluster=keys)
        if backend.resources.checkpoint_every:
            keep_start(folder.path, prepared)


def _twin_stages(
    backend: Backend,
    prepared: Prepared,
    folder: RunFolder,
    rounds: int,
    report: bool,
    shared: SharedTwins,
) -> Stages:
    untracked = prepared.written.model_copy(update={"tracking": None})
    lacking = []
    for name, job in twin_jobs(untracked, rounds).items():
        path = folder.path / TWINS / name
        try:
            twin = prepared.changed(job)
            key = key_of(twin)
            while shared.is_training(key):
                yield WaitForOthers()
            if shared.copy_to(key, path):
                continue
            backend.check(twin.setup(path), twin.shards)
            if not (is_begun := (path / INFO).exists()):
                (path / JOB).unlink(missing_ok=True)  # The run was killed as this twin began.
            with (
                shared.training(key, path),
                RunFolder.again(path) if is_begun else RunFolder.new(path, job, True) as own,
            ):
                own.update(twin_inputs=key[1])
                has_page = report and name in ("ideal", "pooled")
                yield from stages_of(backend, twin, own, f"{name} twin", has_page)
        except (InputError, RunError) as error:
            if is_machines_fault(error):
                raise
            lacking.append(name)
            folder.add_notes([f"The {name} twin could not be made. {error}"])
    if "causes" in untracked.audit.twins:
        write_costs(folder, untracked, lacking)


def _as_told(error: Exception) -> Exception:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunError("The disk is full. Make room, and the run can continue.")
    if isinstance(error, MemoryError):
        return MachineError(OUT_OF_MEMORY)
    if is_users(error) and not isinstance(error, InputError | RunError):
        return RunError(described(error))
    if isinstance(error, OSError):
        return RunError(f"The results could not be written: {error}")
    return error


def _say_where(error: BaseException, path: Path, backend: Backend) -> None:
    error.__notes__ = [f"The rounds that were finished are in {path}"]
    if backend.trains and checkpoint.latest(path) and not isinstance(error, DivergedError):
        error.__notes__.append(f"To continue from there: raysim resume {shlex.quote(str(path))}")
