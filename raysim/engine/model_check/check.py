"""Try a model on a few real rows before a run: does it fit the data, and can it be stacked?"""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.data.records.records import Records
from raysim.data.shards import DataSummary, Rows, called
from raysim.engine.model_check.calling import (
    check_cannot_read_ahead,
    has_usual_loss,
    labels_for,
    with_inputs,
)
from raysim.engine.model_check.notes import notes_on, unreached_by_loss
from raysim.engine.model_check.output_choice import chosen_output
from raysim.engine.model_check.output_kinds import (
    as_multi_label,
    classes_come_second,
    with_output_kind,
)
from raysim.engine.model_check.stacking import with_trainer
from raysim.engine.model_check.target_formats import target_formats
from raysim.job.schema.job import Job
from raysim.job.schema.values import GIVEN
from raysim.job.user_code.seeding import seeded
from raysim.job.user_code.tracebacks import described
from raysim.models.builtin import build
from raysim.models.cost import flops_of
from raysim.models.flat import (
    Layout,
    averaged,
    first_trainable,
    flatten,
    trainable,
)
from raysim.models.frozen import as_arrays, frozen, without_frozen
from raysim.models.outputs import main_output
from raysim.models.saved import as_safetensors, read_weights
from raysim.models.spec import Frozen, Labels, ModelSpec
from raysim.models.task import (
    InPrecision,
    LabelledTask,
    Task,
    call,
    precision_for,
    task_for,
    users_task,
)
from raysim.rules.compose import parameters_under, rules_for
from raysim.training.reader import Reader, take
from raysim.util.errors import InputError
from raysim.util.stores import local_copy

_ROWS = 5
_CPU = torch.device("cpu")


def check_model(job: Job, data_summary: DataSummary, example: Rows) -> ModelSpec:
    """`example` holds some of the first client's training rows."""
    module = build(job, data_summary)
    is_sent = job.model.pretrained or (job.model.kind == GIVEN and frozen(module))
    bare = without_frozen(module) if is_sent else None
    try:
        with seeded(job.seed), warnings.catch_warnings(action="ignore"):
            return replace(_tried(job, data_summary, module, example), module=bare)
    except InputError:
        raise
    except Exception as error:
        rows = example.x.form if isinstance(example.x, Records) else None
        raise InputError(
            f"model: fails on {_ROWS} rows of {called(data_summary, 0)}, each "
            f"{f'with {rows}' if rows else f'of shape {list(data_summary.shape)}'}: "
            f"{described(error)}"
        ) from None


def _tried(job: Job, data_summary: DataSummary, module: nn.Module, example: Rows) -> ModelSpec:
    own_task = users_task(job)
    spec = with_inputs(_with_frozen(module), module, example.x, bool(own_task))
    spec, x, y, output, run = _first_pass(job, data_summary, spec, module.eval(), example, own_task)
    _check_what_is_sent(job, module)
    if job.model.weights:
        read_weights(Path(local_copy(job.model.weights)), module)
        spec, output = replace(spec, frozen=as_arrays(frozen(module))), run()
    key, notes = chosen_output(job, data_summary, output, y)
    main = main_output(output, key)
    if main.shape[:1] != y.shape[:1]:
        raise InputError(f"model: returns {list(main.shape)} for {len(y)} rows. Rows come first.")
    longest = data_summary.shape[0] / y.shape[1] if y.ndim == 2 and spec.takes_names else 1
    keeps_weights = job.model.weights or job.model.is_external
    spec = replace(
        spec,
        weights=as_safetensors(module, with_frozen=False) if keeps_weights else None,
        size=sum(each.nbytes for each in (*trainable(module).values(), *module.buffers())),
        update_size=flatten(module).nbytes,
        flops=flops_of(job, run, len(y)),
        output_key=key,
        output_size=max(1, int(main[0].numel() * max(1, longest))),
        ranks_two=y.ndim == 1 and main[0].numel() in ((2,) if own_task else (1, 2)),
        classes_second=classes_come_second(main, y),
    )
    if not own_task:  # Only the default tasks have to guess what the outputs mean.
        spec = with_output_kind(job, data_summary, spec, module, x, main, y)
    check_cannot_read_ahead(job, spec, module, x)
    spec = replace(
        spec,
        has_usual_loss=bool(spec.labels) and has_usual_loss(spec, output, main, y),
        target_formats=target_formats(job, data_summary, spec, output, y, not own_task),
    )
    task = task_for(job, data_summary, spec, _CPU)
    if data_summary.is_multi_hot and main.numel() == y.numel():
        spec = as_multi_label(spec, task, output, y)
    is_uneven = isinstance(example.x, Records) and example.x.form.is_uneven
    unreached = unreached_by_loss(module, task, x, y)
    spec = with_trainer(job, spec, module, task, x, y, is_uneven, unreached)
    notes += notes_on(job, spec, task, x, y, output, unreached)
    return replace(spec, notes=notes, frozen=_as_left(spec, module))


def _with_frozen(module: nn.Module) -> ModelSpec:
    floats, weights = first_trainable(module).dtype, frozen(module)
    others = any(each.is_floating_point() and each.dtype != floats for each in weights.values())
    return ModelSpec(frozen=as_arrays(weights), has_other_frozen=others)


def _as_left(spec: ModelSpec, module: nn.Module) -> dict[str, Frozen]:
    """The frozen weights after the trial, which shows if the module writes to some."""
    return {
        name: replace(each, is_written=each.checksum != spec.frozen[name].checksum)
        for name, each in as_arrays(frozen(module)).items()
    }


def _first_pass(
    job: Job,
    data_summary: DataSummary,
    spec: ModelSpec,
    module: nn.Module,
    example: Rows,
    own_task: Task | None,
) -> tuple[ModelSpec, Any, Tensor, Any, Callable[[], Any]]:
    """x and y as it takes them, its output, and a way to get that again. Lazy layers fill in."""
    floats, precision, errors = first_trainable(module).dtype, precision_for(job, spec), []
    has_tokens = data_summary.tokens and job.model.takes_integers and not spec.takes_names

    def run(x: Any, y: Tensor, labels: Labels | None) -> Any:
        if own_task:
            return InPrecision(own_task, precision)(module, x, y)[1]
        if labels:
            return LabelledTask(labels, precision)(module, x, y)[1]
        return precision.run(module, lambda: call(module, x))

    for kind in [torch.int64, floats] if has_tokens else [floats]:
        x, y = _example(job, spec, example, kind, floats)
        try:
            labels = None if own_task else labels_for(job, module, precision, x, y)
            spec = replace(spec, takes_tokens=kind == torch.int64, labels=labels)
            return spec, x, y, run(x, y, labels), functools.partial(run, x, y, labels)
        except InputError:
            raise
        except Exception as error:
            errors.append(error)
    has_embedding = any(isinstance(each, nn.Embedding) for each in module.modules())
    raise errors[0 if has_embedding else -1]


def _example(
    job: Job, spec: ModelSpec, example: Rows, kind: torch.dtype, floats: torch.dtype
) -> tuple[Any, Tensor]:
    index = example.starts[0] + np.arange(_ROWS) % example.counts[0]
    if isinstance(example.x, Records):
        return Reader(example.x, spec, job.seed, _CPU, floats).read(index, kind)
    x, y = (torch.from_numpy(np.array(each[index])) for each in (example.x, example.y))
    return take(x, torch.arange(_ROWS), kind), y.to(floats) if y.is_floating_point() else y


def _check_what_is_sent(job: Job, module: nn.Module) -> None:
    parameters_under(rules_for(job), Layout(module).shapes)
    if job.privacy and (buffers := averaged(module)):
        fix = (
            'Set model.norm = "group".'
            if job.model.norm
            else "Use GroupNorm in place of BatchNorm, and persistent=False for a constant."
        )
        raise InputError(
            f"model: cannot go with privacy: its buffers, such as {next(iter(buffers))}, would be "
            f"sent unclipped. {fix}"
        )
