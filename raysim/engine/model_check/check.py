"""Try a model on a few real rows before a run: does it fit the data, and can it be stacked?"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysim.data.shards import DataSummary, Rows, called
from raysim.engine.model_check.output_kinds import output_kind
from raysim.engine.model_check.stacking import why_looped
from raysim.engine.model_check.target_formats import target_formats
from raysim.job.schema.job import Job
from raysim.job.user_code.seeding import seeded
from raysim.job.user_code.tracebacks import described
from raysim.models.builtin import build
from raysim.models.cost import flops_of
from raysim.models.flat import (
    Layout,
    averaged,
    flatten,
    trainable,
)
from raysim.models.outputs import main_output
from raysim.models.saved import as_safetensors, read_weights
from raysim.models.spec import ModelSpec, Output
from raysim.models.task import PlainTask, Task, task_for, users_task
from raysim.rules.compose import parameters_under, rules_for
from raysim.training.batches import take
from raysim.util.errors import InputError

_ROWS = 5
_CPU = torch.device("cpu")


def check_model(job: Job, data_summary: DataSummary, example: Rows) -> ModelSpec:
    """`example` holds some of the first client's training rows."""
    module = build(job, data_summary)
    index = torch.from_numpy(example.starts[0] + np.arange(_ROWS) % example.counts[0])
    floats = next(iter(trainable(module).values())).dtype
    x, y = (torch.from_numpy(np.array(each[index.numpy()])) for each in (example.x, example.y))
    y = y.to(floats) if y.is_floating_point() else y
    tokens = bool(data_summary.tokens) and (job.model.is_users or job.model.kind == "lstm")
    try:
        with seeded(job.seed), warnings.catch_warnings(action="ignore"):
            own_task = users_task(job)

            def run(rows: Tensor) -> Any:
                return own_task(module.eval(), rows, y)[1] if own_task else module.eval()(rows)

            x, output = _first_pass(module, run, x, [torch.int64, floats] if tokens else [floats])
            _check_what_is_sent(job, module)
            if job.model.weights:
                read_weights(Path(job.model.weights), module)
            main = main_output(output)
            if len(main) != len(y):
                shape = list(main.shape)
                raise InputError(f"model: returns {shape} for {len(y)} rows. Rows come first.")
            # Only the default task has to guess what the outputs mean.
            kind = "scores" if own_task else output_kind(job, data_summary, module, x, main, y)
            keeps_weights = job.model.weights or job.model.is_users
            spec = ModelSpec(
                weights=as_safetensors(module) if keeps_weights else None,
                size=sum(each.nbytes for each in (*module.parameters(), *module.buffers())),
                update_size=flatten(module).nbytes,
                flops=flops_of(job, lambda: run(x), len(x)),
                takes_tokens=x.dtype == torch.int64,
                output=kind,
                ranks_two=y.ndim == 1 and main[0].numel() in ((2,) if own_task else (1, 2)),
                target_formats=target_formats(job, data_summary, kind, output, y, not own_task),
            )
            task = task_for(job, data_summary, spec, _CPU)
            notes, reason = _notes(job, kind, task, output, y), why_looped(job, module, task, x, y)
            return replace(spec, notes=notes, looped_because=reason)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"model: fails on {_ROWS} rows of {called(data_summary, 0)}, each of shape "
            f"{list(data_summary.shape)}: {described(error)}"
        ) from None


def _first_pass(
    module: nn.Module, run: Callable[[Tensor], Any], x: Tensor, kinds: list[torch.dtype]
) -> tuple[Tensor, Any]:
    """The rows as the first of these types that it takes, and its output. Lazy layers fill in."""
    errors = []
    for kind in kinds:
        rows = take(x, torch.arange(len(x)), kind)
        try:
            return rows, run(rows)
        except Exception as error:
            errors.append(error)
    has_embedding = any(isinstance(each, nn.Embedding) for each in module.modules())
    raise errors[0 if has_embedding else -1]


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


def _notes(job: Job, kind: Output, task: Task, output: Any, y: Tensor) -> tuple[str, ...]:
    notes = (
        [] if kind == "scores" else [f"The model's one output is read as the {kind} of class 1."]
    )
    if (
        job.model.loss
        and isinstance(task, PlainTask)
        and isinstance(output, Tensor)
        and task.loss.of_rows(output.detach(), y).requires_grad
    ):
        notes.append(
            "The loss uses weights that are not the client's model's, so they do not train. For a "
            "penalty on the model's own, have it return that too, or use local.weight_decay."
        )
    return tuple(notes)
