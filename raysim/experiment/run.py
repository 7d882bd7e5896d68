"""One job from its files to its finished folder, twins and report included."""

import errno
import shlex
from pathlib import Path

from raysim.engine.backends.backend import Actors, Backend, Listeners
from raysim.engine.messages import Callback
from raysim.experiment.prepare import Prepared
from raysim.experiment.start import keep_start
from raysim.experiment.trackers.tracking import Tracking
from raysim.job.user_code.tracebacks import described, is_users
from raysim.job.variants import ideal_twin, pooled_twin
from raysim.report.plots.loading import load_matplotlib
from raysim.report.terminal.progress import progress_bar
from raysim.results import checkpoint
from raysim.results.folder import INFO, JOB, TWINS, RunFolder
from raysim.results.progress import Ending, Progress
from raysim.util.errors import DivergedError, InputError, MachineError, RunError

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
    """Run a job as far as it goes, and leave run.json and its trackers saying how it ended."""
    tracking = Tracking(folder, prepared.written.tracking if backend.trains else None)
    try:
        _describe(backend, prepared, folder)
        tracking.start()
        ending = _play(backend, prepared, folder, label, progress, tracking.after(callback))
        folder.add_notes(ending.notes)
        folder.update(**ending.facts)
        if backend.trains and ending.progress.rounds:
            _run_twins(backend, prepared, folder, ending.progress.rounds, progress, report)
        if report:
            load_matplotlib()
            from raysim.report.page import write_report

            write_report(folder.path)
        folder.end(ending.status)
    except (KeyboardInterrupt, SystemExit) as stop:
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
    folder.add_notes([*prepared.data_summary.notes, *prepared.model_spec.notes])
    folder.describe_data(prepared.data_summary.classes, prepared.data_summary.features)
    if backend.trains:
        reason, keys = prepared.model_spec.looped_because, backend.resources.as_written()
        folder.update(trainer="loop" if reason else "stacked", looped_because=reason, cluster=keys)
        if backend.resources.checkpoint_every:
            keep_start(folder.path, prepared)


def _play(
    backend: Backend,
    prepared: Prepared,
    folder: RunFolder,
    label: str,
    progress: bool,
    callback: Callback | None,
) -> Ending:
    # A bar that redraws itself would write over a debugger's prompt.
    redraws = backend.resources.actors != 0
    with progress_bar(prepared.job, label, progress, redraws) as (move, say):

        def watch(now: Progress) -> None:
            move(now)
            if now.warning and now.warning not in folder.info["notes"]:
                say(now.warning)
                folder.add_notes([now.warning])

        def recovered(loss: str, actors: Actors) -> None:
            say(f"{loss}. It has been replaced.")
            folder.update(actors=actors, losses=[*folder.info.get("losses", []), loss])

        actors = backend.load(prepared.setup(folder.path), prepared.shards)
        folder.update(status="running", actors=actors)
        if any(actor.get("gpus") and actor["device"] == "cpu" for actor in actors):
            folder.add_notes(["torch found no CUDA device, so training ran on the CPU."])
        return backend.run(Listeners(watch, recovered, callback))


def _run_twins(
    backend: Backend,
    prepared: Prepared,
    folder: RunFolder,
    rounds: int,
    progress: bool,
    report: bool,
) -> None:
    untracked = prepared.written.model_copy(update={"tracking": None})
    for name in dict.fromkeys(untracked.audit.twins):
        job = (ideal_twin if name == "ideal" else pooled_twin)(untracked, rounds)
        path = folder.path / TWINS / name
        try:
            twin = prepared.changed(job)
            backend.check(twin.setup(path), twin.shards)
            if not (is_begun := (path / INFO).exists()):
                (path / JOB).unlink(missing_ok=True)  # The run was killed as this twin began.
            with RunFolder.again(path) if is_begun else RunFolder.new(path, job, True) as own:
                carry_on(backend, twin, own, f"{name} twin", progress, report)
        except (InputError, RunError) as error:
            if isinstance(error, MachineError) or isinstance(error.__cause__, OSError):
                raise
            folder.add_notes([f"There is no {name} twin. {error}"])


def _as_told(error: Exception) -> Exception:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunError("The disk is full. Make room, and the run can go on.")
    if is_users(error) and not isinstance(error, InputError | RunError):
        return RunError(described(error))
    if isinstance(error, OSError):
        return RunError(f"The results could not be written: {error}")
    return error


def _say_where(error: BaseException, path: Path, backend: Backend) -> None:
    error.__notes__ = [f"The rounds that were finished are in {path}"]
    if backend.trains and checkpoint.latest(path) and not isinstance(error, DivergedError):
        error.__notes__.append(f"To go on from there: raysim resume {shlex.quote(str(path))}")
