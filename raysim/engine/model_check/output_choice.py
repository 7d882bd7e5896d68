"""Which of a model's several outputs holds its predictions."""

import math
from typing import Any

import torch
from torch import Tensor

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.models.outputs import named_outputs, usual_key
from raysim.models.spec import OutputKey
from raysim.util.errors import InputError


def chosen_output(
    job: Job, data_summary: DataSummary, output: Any, y: Tensor
) -> tuple[OutputKey | None, tuple[str, ...]]:
    """Its key, and a note unless the choice is the usual one and plainly right."""
    parts = named_outputs(output)
    by_row = {
        key: each
        for key, each in parts.items()
        if isinstance(each, Tensor) and each.shape[:1] == y.shape[:1] and key != "loss"
    }
    shapes = ", ".join(f"{key!r} is {list(each.shape[1:])}" for key, each in by_row.items())
    if (key := job.model.output) is not None:
        if isinstance(key, int) and key not in parts and -len(parts) <= key < len(parts):
            key = [*parts][key]
        if key not in by_row:
            has = f"For a row, {shapes}." if by_row else "It returns one tensor. Remove the key."
            raise InputError(f"model.output: the model has no output {key!r}. {has}")
        return key, ()
    usual = usual_key(by_row)
    fitting = [key for key, each in by_row.items() if _fits(data_summary, each, y)]
    if len(by_row) < 2 or fitting == [usual] or (usual == "logits" and usual in fitting):
        return usual, ()
    if len(fitting) > 1 and usual not in fitting:
        raise InputError(
            f"model.output: is missing, and several outputs fit the targets: for a row, {shapes}. "
            "Name the one to score."
        )
    if fitting:
        key = fitting[0] if len(fitting) == 1 else usual
    else:
        key = usual_key({key: each for key, each in by_row.items() if not _feeds(each, by_row)})
    why = ", the only one that fits the targets" if len(fitting) == 1 else ""
    return key, (
        f"The model's predictions are taken to be its output {key!r}{why}. For a row, {shapes}. "
        "model.output names another.",
    )


def _feeds(output: Tensor, outputs: dict[OutputKey, Tensor]) -> bool:
    """Whether a narrower output is computed from it, as scores are from features."""
    narrower = [each for each in outputs.values() if 1 < each[0].numel() < output[0].numel()]
    sums = [each.sum() for each in narrower if each.requires_grad]
    if not (sums and output.requires_grad):
        return False
    return torch.autograd.grad(sums, output, retain_graph=True, allow_unused=True)[0] is not None


def _fits(data_summary: DataSummary, output: Tensor, y: Tensor) -> bool:
    """Exactly, with no score to spare."""
    row, labels, classes = tuple(output.shape[1:]), tuple(y.shape[1:]), data_summary.outputs
    if not output.is_floating_point():
        return False
    if data_summary.task != "classification":
        return math.prod(row) == classes
    is_one_each = classes == 2 and math.prod(row) == math.prod(labels)
    return is_one_each or row in ((*labels, classes), (classes, *labels))
