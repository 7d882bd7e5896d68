"""What leaves a site in joint training, besides the messages that describe and match tables.

docs/joint.md lists each field, and a test holds it to that.
"""

from dataclasses import dataclass

from raysim.job.schema.joint import Task
from raysim.util.arrays import Array, Ints

BYTES_PER_VALUE = 4  # Outputs and gradients are float32.


@dataclass(frozen=True)
class Recognised:
    places: Ints  # among the label site's digests


@dataclass(frozen=True)
class Order:
    """The matched people, as places among the digests, in the order that all sites use."""

    train: Ints
    test: Ints


@dataclass(frozen=True)
class Enrolment:
    """Counts of people."""

    known: dict[str, int]  # by site: how many of the label site's people it knows
    unlabelled: int  # at every site, but with no target
    train: int
    test: int
    task: Task


@dataclass(frozen=True)
class Size:
    inputs: int
    operations: int  # to train on one row


@dataclass(frozen=True)
class Output:
    values: Array  # [people, model.outputs]


@dataclass(frozen=True)
class Gradient:
    values: Array  # [people, model.outputs], of the batch's mean loss


@dataclass(frozen=True)
class Score:
    """Means over some people. NaN where a figure does not apply."""

    loss: float
    accuracy: float


@dataclass(frozen=True)
class Difference:
    """How much better a model does on the test people than the run's own."""

    loss: float
    error: float  # the standard error of `loss`, from the differences person by person
    accuracy: float


@dataclass(frozen=True)
class Saved:
    digest: str  # of the site's file in a checkpoint
