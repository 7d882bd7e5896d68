"""The widths of the models' layers, which a plan needs too."""

from itertools import pairwise

from raysim.job.schema.joint import JointJob
from raysim.util.errors import InputError

_MOST_WEIGHTS = 10**8


def bottom_widths(job: JointJob, inputs: int) -> list[int]:
    return _checked("model.bottom", [inputs, *job.model.bottom, job.model.outputs])


def top_widths(job: JointJob, sites: int, predicted: int) -> list[int]:
    return _checked("model.top", [sites * job.model.outputs, *job.model.top, predicted])


def operations(widths: list[int]) -> int:
    """To train on one row: two for each weight, and training counts as three forward passes."""
    return 2 * 3 * _weights(widths)


def _weights(widths: list[int]) -> int:
    return sum(before * after for before, after in pairwise(widths))


def _checked(key: str, widths: list[int]) -> list[int]:
    if (weights := _weights(widths)) > _MOST_WEIGHTS:
        raise InputError(
            f"{key}: a model of {weights:,} weights is past the limit, {_MOST_WEIGHTS:,}. "
            "Use narrower layers."
        )
    return widths
