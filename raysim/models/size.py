"""What is known of a built-in model before torch is loaded: its size, and what rows it takes."""

import itertools
import math

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.util.errors import InputError


def rough_bytes(job: Job, data_summary: DataSummary) -> int:
    inputs, hidden = math.prod(data_summary.shape), job.model.hidden or []
    if job.model.kind == "lenet":
        inputs, hidden = math.prod(data_summary.shape[1:]), [120, 84]
    widths = [inputs, *hidden, data_summary.outputs]
    return 4 * sum((before + 1) * after for before, after in itertools.pairwise(widths))


def check_suits(job: Job, data_summary: DataSummary) -> None:
    """Refuse rows that a built-in model, or the augmentation, cannot take."""
    kind, shape = job.model.kind, data_summary.shape
    sides = " × ".join(map(str, shape))
    least = {"lenet": 16, "resnet18": 1}.get(kind or "")
    if least and (len(shape) != 3 or min(shape[1:]) < least):
        size = f", at least {least} pixels a side" * (least > 1)
        raise InputError(
            f"model.kind: {kind} needs rows of channels × height × width{size}, not {sides}. "
            'Use "mlp" or "linear".'
        )
    if kind == "lstm" and len(shape) != (1 if data_summary.tokens else 2):
        raise InputError(
            "model.kind: lstm needs rows of tokens as integers, or of steps × values as floats. "
            f"These are {sides} {'integers' if data_summary.tokens else 'floats'}."
        )
    if job.data.augment and len(shape) != 3:
        raise InputError(f"data.augment: needs rows of channels × height × width, not {sides}.")
