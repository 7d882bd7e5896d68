"""What a plain module's outputs mean, guessed from their shape and the autograd graph."""

import contextlib
import math

from torch import Tensor, nn

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.models.losses import classes_last
from raysim.models.outputs import main_output
from raysim.models.spec import Output
from raysim.util.errors import InputError

# Operations after which a probability is still one.
_KEEP_A_PROBABILITY = (
    "View",
    "Unsafe",
    "Squeeze",
    "Unsqueeze",
    "Reshape",
    "Select",
    "Slice",
    "Clamp",
    "Mean",
    "Clone",
    "ToCopy",
)


def output_kind(
    job: Job, data_summary: DataSummary, module: nn.Module, x: Tensor, output: Tensor, y: Tensor
) -> Output:
    kind = _kind_of(job, data_summary, output, y)
    _check_classes_come_last(module, x, output, y)
    return kind


def _kind_of(job: Job, data_summary: DataSummary, output: Tensor, y: Tensor) -> Output:
    each = list(output.shape[1:])
    if data_summary.task != "classification":
        if math.prod(each) != data_summary.outputs and not job.model.loss:
            raise InputError(
                f"model: returns {each} for a row, and a row has {data_summary.outputs} to "
                "predict. If those are classes, give them as integers."
            )
        return "scores"
    if data_summary.outputs == 2 and y.ndim == 1 and math.prod(each) == 1:
        last = output.grad_fn
        while last and last.name().startswith(_KEEP_A_PROBABILITY):
            last = last.next_functions[0][0]
        return "probability" if last and last.name().startswith(("Sigmoid", "Softmax")) else "logit"
    scores = classes_last(output, y) if output.ndim > 1 else output
    fits = scores.shape[:-1] == y.shape
    if scores.shape[-1] < data_summary.outputs if fits else not job.model.loss:
        raise InputError(
            f"model: returns {each} for a row, and the labels need a score for each of "
            f"{data_summary.outputs:,} classes: {[*y.shape[1:], data_summary.outputs]}."
        )
    return "scores"


def _check_classes_come_last(module: nn.Module, x: Tensor, output: Tensor, y: Tensor) -> None:
    """With as many classes as positions, only a shorter row can tell the two axes apart."""
    if y.ndim == 2 and output.shape[1:] == (y.shape[1], y.shape[1]):
        with contextlib.suppress(Exception):
            if main_output(module(x[:, 1:])).shape[2] == y.shape[1]:
                return
        raise InputError(
            f"model: returns {list(output.shape[1:])} for a row, so its classes cannot be told "
            "from its positions. Have it score one more class than there is."
        )
