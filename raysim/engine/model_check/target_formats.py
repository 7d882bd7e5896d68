"""The format in which each of a user's functions wants its targets, found by trying them."""

from typing import Any

import torch
from torch import Tensor

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.job.user_code.tracebacks import described
from raysim.models.functions import Function
from raysim.models.outputs import main_output
from raysim.models.spec import ModelSpec, Output, OutputKey, TargetFormat
from raysim.util.errors import InputError

_ROWS = 37
_CPU = torch.device("cpu")


def target_formats(
    job: Job, data_summary: DataSummary, spec: ModelSpec, output: Any, y: Tensor, with_loss: bool
) -> dict[str, TargetFormat]:
    """`output` and `y` are real ones, from the model in evaluation."""
    references = {f"model.metrics.{name}": each for name, each in (job.model.metrics or {}).items()}
    references |= {"model.loss": job.model.loss} if job.model.loss and with_loss else {}
    if not references:
        return {}
    main = main_output(output, spec.output_key)
    made_up = _made_up(data_summary, spec.output, main, y)
    return {
        key: _form(
            job,
            key,
            reference,
            [made_up] * (key != "model.loss" or isinstance(output, Tensor))
            + [(output if key == "model.loss" else main.detach(), y)],
            spec.output_key,
        )
        for key, reference in references.items()
    }


def _made_up(
    data_summary: DataSummary, kind: Output, output: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    """Rows that all differ, with every class among them, which a few real ones may not be."""
    values = torch.randn(_ROWS, *output.shape[1:], dtype=output.dtype)
    if y.is_floating_point():
        targets = torch.randn(_ROWS, *y.shape[1:], dtype=y.dtype)
        targets = (targets > 0).to(y.dtype) if data_summary.is_multi_hot else targets
    else:
        targets = torch.randint(data_summary.outputs, (_ROWS, *y.shape[1:]))
    return values.sigmoid() if kind == "probability" else values, targets


def _form(
    job: Job, key: str, reference: str, cases: list[tuple[Any, Tensor]], chosen: OutputKey | None
) -> TargetFormat:
    """The first that works, and in which it matters which target goes with which output.

    [rows] against [rows, 1] broadcasts to every pair, and gives a wrong mean in silence.
    """
    order: list[TargetFormat] = ["stored", "like the output", "flat floats"]
    order = ["like the output", "stored", "flat"] if cases[0][1].is_floating_point() else order
    for output, y in cases:
        errors, working = [], []
        for form in order:
            function = Function.of(job, key, reference, form, _CPU, chosen)
            try:
                means = torch.stack([function(output, y.roll(by, 0)).mean() for by in range(4)])
            except Exception as error:
                errors.append(error)
                continue
            if not means.isclose(means[0], rtol=1e-4, equal_nan=True).all():
                return form
            working.append(form)
    if working:
        return working[0]
    raise InputError(
        f"{key}: fails on what the model returns in evaluation, for {len(y)} rows: "
        f"{described(errors[0])}"
    )
