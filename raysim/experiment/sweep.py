"""A job over its variants, varied keys and seeds, on one crew."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from raysim.experiment.prepare import prepare
from raysim.experiment.run import Backend, execute
from raysim.job.load import JobSource
from raysim.job.overrides import plain
from raysim.report.terminal.console import console, printable
from raysim.results import sweep as folders
from raysim.results.sweep import Point
from raysim.util.errors import InputError, RunError

MAX_RUNS = 10_000


def points_of(source: JobSource, vary: Mapping[str, Iterable[Any]], seeds: int) -> list[Point]:
    """Every run, checked. Seeds vary slowest, so a sweep that is cut short has whole pairs."""
    base = source.checked()
    varied = {key: _values(key, values) for key, values in vary.items()}
    if seeds < 1 or (seeds > 1 and "seed" in varied):
        raise InputError("--seeds: must be at least 1, and cannot go with --vary seed.")
    chosen_seeds = varied.pop("seed", None) or range(base.seed, base.seed + seeds)
    variants: list[str | None] = [*base.variants] or [None]
    axes: list[Sequence[Any]] = [chosen_seeds, variants, *varied.values()]
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise InputError(f"A sweep of {count:,} runs is past the limit, {MAX_RUNS:,}.")
    points = []
    for seed, variant, *values in itertools.product(*axes):
        changes = dict(zip(varied, values, strict=True)) | {"seed": seed}
        job = source.variant(variant).changed(changes).checked()
        points.append(
            Point(
                ({} if variant is None else {"variant": variant}) | changes,
                job,
                folders.digest(base.variants.get(variant)),
            )
        )
    return points


def identity_of(source: JobSource, points: list[Point], trains: bool) -> str:
    """What two sweeps must share to be one study. Their values, variants and seeds may differ."""
    base = source.variant(None).changed({"seed": 0}).checked()
    return folders.digest(base.as_dict(), list(points[0].values), trains)


def run_sweep(
    backend: Backend, points: list[Point], folder: Path, identity: str, progress: bool
) -> None:
    waiting = [point for point in points if not folders.is_finished(folder / point.folder)]
    # Files and resources are checked for every setting now, not hours into the sweep.
    for point in waiting:
        if point.values["seed"] == waiting[0].values["seed"]:
            prepared = prepare(point.job, survey=backend.survey)
            backend.check(prepared.setup(folder), prepared.shards)
    folders.record(folder, identity, points)
    if progress and len(waiting) < len(points):
        skipped = len(points) - len(waiting)
        console(stderr=True).print(f"Skipping {skipped} of {len(points)} runs: already finished.")

    failures = []
    for number, point in enumerate(waiting, 1):
        label = printable(f"{number}/{len(waiting)} {point.label}")
        folders.set_aside(folder / point.folder)
        try:
            prepared = prepare(point.job, survey=backend.survey)
            execute(backend, prepared, folder / point.folder, label, progress, name=point.label)
        except (InputError, RunError) as error:
            failures.append(f"{point.label}: {error}")
        except KeyboardInterrupt as stop:
            stop.__notes__ = [f"The finished runs are in {folder}. The same command goes on."]
            raise
    if failures:
        listed = "\n".join(failures)
        raise RunError(f"{len(failures)} of {len(points)} runs in {folder} failed:\n{listed}")


def _values(key: str, given: Iterable[Any]) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    values = [plain(value) for value in given] if is_list else []
    if not values or any(value in values[:at] for at, value in enumerate(values)):
        raise InputError(f"--vary {key}: needs a list of values that differ from one another.")
    return values
