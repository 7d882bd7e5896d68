"""A job with its files read and checked, and its model tried."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from raysim.data.left_out import without
from raysim.data.pooled import pool, pooled_bytes
from raysim.data.shards import DataSummary, Shards
from raysim.data.sources.function import Recipe
from raysim.engine.backends.memory import check_fleet_fits
from raysim.engine.setup import Setup
from raysim.experiment.inputs import Surveyor, data_digest, read_data, traces_digest
from raysim.fleet.traces.assign import Recorded, read_recorded
from raysim.job.checks.methods import check_conflicts, check_job, resolve_methods
from raysim.job.checks.privacy import check_feedback_is_private
from raysim.job.schema.job import Job
from raysim.job.schema.registry import borrowed_by
from raysim.job.schema.values import KeyProblem
from raysim.job.user_code.fingerprint import fingerprint
from raysim.job.user_code.methods import methods_of
from raysim.job.user_code.objects import METHOD_KEYS
from raysim.job.variants import as_one_client
from raysim.models.size import check_suits
from raysim.models.spec import ModelSpec
from raysim.rules.checks import check_declarations
from raysim.rules.compose import rules_for
from raysim.rules.rule import having
from raysim.schedule.privacy.accounting import calibrated
from raysim.util import machine
from raysim.util.errors import InputError
from raysim.util.machine import GIB


@dataclass(frozen=True)
class Prepared:
    written: Job  # as job.toml has it
    job: Job  # as it is played: pooled, or less the clients with no rows; and so are the next two
    data_summary: DataSummary
    shards: Shards
    recorded: Recorded
    model_spec: ModelSpec
    read: tuple[DataSummary, Shards]

    def setup(self, folder: Path = Path()) -> Setup:
        job = self.job
        if self.model_spec.module is not None:  # The given one has the frozen weights in it.
            job = job.model_copy()
            job._given = {key: each for key, each in job.given.items() if key != "model.kind"}
        return Setup(job, self.data_summary, self.recorded, folder.resolve(), self.model_spec)

    @property
    def input_notes(self) -> tuple[str, ...]:
        """What was made of the data and the traces."""
        return (*self.data_summary.notes, *self.recorded.notes)

    def digests(self) -> dict[str, str]:
        """Of what the job's files hold, by which a resume knows that they have not changed."""
        given = self.written.given
        methods = {key: each for key, each in given.items() if key in METHOD_KEYS}
        contents = {"code": [text.encode() for text in self.written.sources.values()]}
        if methods:
            contents["code"].append(fingerprint(methods).encode())
            contents["state"] = [_state_of_methods(self.written).encode()]
        if task := {key: each for key, each in given.items() if key.startswith("model.")}:
            # A resume takes the weights from the run's folder, so the model's may differ.
            model = task.pop("model.kind", None)
            with contextlib.suppress(InputError):
                both = fingerprint(model, weights=False) + fingerprint(task)
                contents["task"] = [both.encode()]
        found = {
            name: hashlib.sha256(b"".join(each)).hexdigest() for name, each in contents.items()
        }
        found |= {"data": data_digest(*self.read), "traces": traces_digest(self.written)}
        return found | ({"frozen": self.model_spec.frozen_digest} if self.model_spec.frozen else {})

    def changed(self, job: Job) -> "Prepared":
        """Another job on the same rows, from the same model."""
        return _played(job, *self.read, self.model_spec)


def prepare(job: Job, data: Any = None, survey: Surveyor = Recipe.survey_here) -> Prepared:
    """`data` is what was handed to `raysim.run`."""
    job = job.model_copy(update={"variants": {}})
    check_fleet_fits(job.clients)
    if job.has_users_methods:
        job = _with_users_methods(job)  # So that a fault in them is found before Ray starts.
    job, data_summary, shards = read_data(job, data, survey)
    check_suits(job, data_summary)
    _check_methods(job, data_summary)
    try:
        model_spec = _model_spec(job, data_summary, shards)
    except InputError:
        if data_summary.has_whole_targets and not job.data.task:
            with contextlib.suppress(InputError):
                return _as_classes(job, data, survey)
        raise
    return _played(calibrated(job), data_summary, shards, model_spec)


def _as_classes(job: Job, data: Any, survey: Surveyor) -> Prepared:
    """For a model or a loss that cannot take the targets as values."""
    keys = job.data.model_copy(update={"task": "classification"})
    prepared = prepare(job.model_copy(update={"data": keys}), data, survey)
    note = "y holds whole numbers as floats. They are taken as classes, which the model needs."
    spec = replace(prepared.model_spec, notes=(note, *prepared.model_spec.notes))
    return replace(prepared, model_spec=spec)


def _state_of_methods(job: Job) -> str:
    """What a checkpoint and the tables have a place for."""
    kinds = ("server_state", "client_state", "measured_columns")
    declared = [[list(getattr(rule, kind)) for kind in kinds] for rule in rules_for(job)]
    return str((declared, methods_of(job).schedule.method.asynchronous))


def _with_users_methods(job: Job) -> Job:
    with _naming_the_key():
        job = resolve_methods(job, users=True)
    for each in methods_of(job).algorithms:
        check_declarations(each.method, each.name, job)
    return job


def _check_methods(job: Job, data_summary: DataSummary) -> None:
    """Once the fleet's size and the kind of data are known."""
    with _naming_the_key():
        if data_summary.task != "classification":
            check_conflicts(methods_of(job), ["regression"])
        check_feedback_is_private(job)
        # The data may have made the segments.
        check_job((e for e in methods_of(job).algorithms if borrowed_by(type(e.method))), job)
    rules_for(job)


@contextlib.contextmanager
def _naming_the_key() -> Iterator[None]:
    try:
        yield
    except KeyProblem as problem:
        raise InputError(f"{problem.key}: {problem}") from None


def _model_spec(job: Job, data_summary: DataSummary, shards: Shards) -> ModelSpec:
    keys = job.model
    asks = keys.weights or keys.metrics or job.local.trainer == "loop" or job.local.autocast
    needs_module = having(rules_for(job), "kept_parameters", "loss_term")
    if keys.always_stacks and not (asks or needs_module or data_summary.is_multi_hot):
        return ModelSpec()  # Torch takes seconds to load, and there is nothing to find out.
    from raysim.engine.model_check.check import check_model

    example = shards.example if isinstance(shards, Recipe) else None
    return check_model(job, data_summary, example or shards.rows("train", np.arange(1)))


def _played(job: Job, data_summary: DataSummary, shards: Shards, model_spec: ModelSpec) -> Prepared:
    played = without(job, data_summary.left_out)
    recorded, read = read_recorded(played, data_summary.names), (data_summary, shards)
    if not job.data.pooled:
        return Prepared(job, played, data_summary, shards, recorded, model_spec, read)
    _check_pool_fits(data_summary, shards)
    return Prepared(
        job, as_one_client(job), *pool(data_summary, shards), Recorded(), model_spec, read
    )


def _check_pool_fits(data_summary: DataSummary, shards: Shards) -> None:
    # The caller, the object store and the actor may each hold the rows at one moment.
    needed, free = 3 * pooled_bytes(data_summary, shards), machine.free_memory()
    if needed > free:
        raise InputError(
            f"data.pooled: all rows on one machine need about {needed / GIB:,.1f} GiB, "
            f"and {free / GIB:,.1f} GiB is free."
        )
