"""A job over its variants, varied keys and seeds."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raysim.engine.messages import Row
from raysim.experiment.batch.batch import Batch, Entry, Failures
from raysim.experiment.batch.on_workers import Summary
from raysim.experiment.callbacks import as_one
from raysim.experiment.sweep_inputs import InputWatch
from raysim.experiment.twins import SharedTwins
from raysim.job.load import JobSource
from raysim.job.overrides import check_depth, plain
from raysim.job.schema.job import Job
from raysim.job.user_code.fingerprint import fingerprint
from raysim.job.user_code.objects import Objects, keys_saying_python
from raysim.job.variants import as_overrides
from raysim.report.terminal.console import console
from raysim.results import sweep as folders
from raysim.results.folder import INFO, check_free, read_info
from raysim.results.locks import sole_sweep
from raysim.results.sweep import Point
from raysim.util.errors import InputError, RunError

MAX_RUNS = 10_000


def points_of(
    source: JobSource, vary: Mapping[str, Iterable[Any]], seeds: int, objects: Objects
) -> list[Point]:
    """Every run, checked. Seeds vary slowest, so a sweep that is cut short has whole pairs.

    The objects go into every run; or, if some runs say "python" for a method, into those alone.
    """
    base = source.with_objects(objects).checked()
    varied = {key: _values(key, values) for key, values in vary.items()}
    if seeds < 1 or (seeds > 1 and "seed" in varied):
        raise InputError("--seeds: must be at least 1, and cannot go with --vary seed.")
    _check_count(seeds)
    chosen_seeds = varied.pop("seed", None) or range(base.seed, base.seed + seeds)
    variants: list[str | None] = [*base.variants] or [None]
    axes: list[Sequence[Any]] = [chosen_seeds, variants, *varied.values()]
    _check_count(math.prod(map(len, axes)))
    runs = []
    for seed, variant, *values in itertools.product(*axes):
        changes = dict(zip(varied, values, strict=True)) | {"seed": seed}
        runs.append((variant, changes, source.variant(variant).changed(changes)))
    placed = {key for *_, own in runs for key in keys_saying_python(own.tables)}
    points = []
    for variant, changes, own in runs:
        whole, table = own.with_objects(objects, placed), base.variants.get(variant)
        labelled = [*own.overridden[len(source.overridden) :], *as_overrides(table or {})]
        _check_not_replaced(labelled, own, whole)
        labels = ({} if variant is None else {"variant": variant}) | changes
        points.append(Point(labels, whole.checked(), folders.digest(table)))
    return points


def identity_of(source: JobSource, points: list[Point], trains: bool, objects: Objects) -> str:
    """What two sweeps must share to be one study. Their values, variants and seeds may differ."""
    base = source.variant(None).changed({"seed": 0}).with_objects(objects).checked()
    given = {name: each for name, each in vars(objects).items() if each is not None}
    contents = [base.as_dict(), list(points[0].values), trains]
    return folders.digest(*contents, *([fingerprint(given)] if given else []))


def run_sweep(
    batch: Batch,
    points: list[Point],
    folder: Path,
    identity: str,
    callbacks: list[Callable[[Row], Any]],
) -> dict[Path, Summary]:
    """Returns the summaries that were worked out on the way, by folder."""
    try:
        failures, summaries = run_points(batch, points, folder, identity, callbacks)
    except OSError as error:
        raise RunError(
            f"The sweep could not be written to {folder}: {error.strerror or error}. Fix that, and "
            "run the same command again to continue."
        ) from error
    if failures:
        listed = "\n".join(f"{entry.name}: {error}" for entry, error in failures.items())
        raise RunError(f"{len(failures)} of {len(points)} runs in {folder} failed:\n{listed}")
    return summaries


def run_points(
    batch: Batch,
    points: list[Point],
    folder: Path,
    identity: str,
    callbacks: list[Callable[[Row], Any]],
    is_checked: bool = False,
) -> tuple[Failures, dict[Path, Summary]]:
    """Add these runs to a sweep's folder. `is_checked` says that the batch has checked them."""
    inputs = InputWatch(folder, points, batch.backend.survey)
    with contextlib.ExitStack() as held:
        # A refused sweep leaves no folder behind, and a second copy is refused before any wait.
        if was_there := (folder / folders.MANIFEST).exists():
            held.enter_context(sole_sweep(folder))
        inputs.check()
        waiting = [point for point in points if not _is_whole(folder / point.folder)]
        batch = replace(batch, before_reading=inputs.check, twins=SharedTwins(folder.glob("*")))
        batch.check([] if is_checked else _one_for_each_setting(waiting), folder)
        if not was_there:
            check_free(folder)
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(sole_sweep(folder))
        folders.record(folder, identity, points)
        for _ in range(skipped := len(points) - len(waiting)):
            batch.after_each()
        if batch.progress and skipped:
            said = f"Skipping {skipped} of {len(points)} runs: already finished."
            console(stderr=True).print(said)
        entries = [
            Entry(point.job, folder / point.folder, point.label, as_one(callbacks, point.values))
            for point in waiting
        ]
        names = [point.folder for point in points]
        command = folders.digest(names, batch.parallel, batch.backend.resources.model_dump())
        batch.worker_cpus = folders.worker_cpus(folder, command)
        batch.on_sized = functools.partial(folders.record_worker_cpus, folder, command)
        try:
            return batch.run(entries), batch.summaries
        except KeyboardInterrupt as stop:
            stop.__notes__ = [
                f"The finished runs are in {folder}. Run the same command again to continue."
            ]
            raise


def _check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"A sweep of {runs:,} runs is past the limit, {MAX_RUNS:,}.")


def _one_for_each_setting(points: list[Point]) -> list[Job]:
    firsts: dict[str, Job] = {}
    for point in points:
        firsts.setdefault(folders.digest(point.values | {"seed": None}), point.job)
    return [*firsts.values()]


def _check_not_replaced(labelled: list[str], own: JobSource, whole: JobSource) -> None:
    """Refuse an object that takes the place of a key by which a run is labelled."""
    after = as_overrides(whole.tables)
    for key, value in as_overrides(own.tables).items():
        # Rules are added to those in algorithm.name, and replace none.
        is_replaced = after.get(key) != value and key != "algorithm.name"
        if is_replaced and any(f"{key}.".startswith(f"{each}.") for each in labelled):
            raise InputError(
                f"{key}: is varied or set by a variant, but an object from Python takes its place "
                "in every run. Remove one of the two."
            )


def _is_whole(run: Path) -> bool:
    """Whether it finished, and no callback cut it short. This sweep's callbacks may differ."""
    return folders.is_finished(run) and not read_info(run / INFO).get("stopped_by_callback")


def _values(key: str, given: Iterable[Any]) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    values = [*itertools.islice(given, MAX_RUNS + 1)] if is_list else []
    if len(values) > MAX_RUNS:
        raise InputError(f"--vary {key}: has more values than a sweep's limit, {MAX_RUNS:,} runs.")
    check_depth(values, f"--vary {key}")
    values = [plain(value) for value in values]
    if not values or any(value in values[:at] for at, value in enumerate(values)):
        raise InputError(f"--vary {key}: needs a list of values that differ from one another.")
    return values
