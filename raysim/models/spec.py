"""What was learnt by trying a model on a few rows. The defaults are those of the built-in ones."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.util.arrays import Array

# A score for each class or a value for each target; or for each label, one number for its being 1.
Output = Literal["scores", "logit", "probability"]
# How a user's function is handed the targets.
TargetFormat = Literal["stored", "like the output", "flat", "flat floats"]
BINARY = ("auc", "sensitivity", "specificity")
OutputKey = int | str  # the place or the name of one of several outputs
# For a model that takes `labels`. A language model shifts them, to predict each next token; if the
# data has done that already, it is undone on the way in.
Labels = Literal["as they are", "shifted by the model", "unshifted for the model"]


@dataclass(frozen=True)
class Frozen:
    """A weight that does not train."""

    content: Array  # its bytes, as NumPy lacks some of torch's types
    kind: str  # as torch names it
    shape: tuple[int, ...]
    checksum: int
    is_written: bool = False  # whether the module changes it all the same, so it cannot be shared


class Mask(NamedTuple):
    """How the mask of one dropout lies when a client trains alone."""

    order: tuple[int, ...]  # of its axes in memory, the outermost first
    rows_axis: int | None


@dataclass(frozen=True)
class Mapped:
    """What a stack needs to know to run the module's own `forward`."""

    linear: dict[str, int]  # weights that only linear layers use, and their rows for each row
    unreached: frozenset[str]  # the parameters that get no gradient
    masks: tuple[Mask, ...]  # in the order of the calls
    values_per_row: int = 1  # that autograd keeps
    pads: bool = False  # whether rows do not affect one another, so a short batch can be padded


@dataclass(frozen=True)
class ModelSpec:
    weights: bytes | None = None  # safetensors to start from, in place of the seeded ones
    frozen: dict[str, Frozen] = field(default_factory=dict)  # They are not among `weights`.
    has_other_frozen: bool = False  # whether some have another float type than those that train
    module: Any = None  # with no frozen values, if it is not to be made anew on each actor
    size: int | None = None  # bytes, of all but the frozen weights
    update_size: int | None = None  # bytes of the parameters that train
    flops: float | None = None  # of one row's forward pass, if a segment's speed needs it
    takes_tokens: bool = False  # whether whole numbers go in as they are, and not as floats
    takes_names: bool = False  # whether it is called as `module(**x)`
    pad_token: int | None = None  # for `input_ids`, which then come with an `attention_mask`
    labels: Labels | None = None  # if it takes them, and returns its own loss
    has_usual_loss: bool = False  # whether that is cross-entropy
    output_key: OutputKey | None = None
    output_size: int = 1  # values, for the longest row
    output: Output = "scores"
    is_multi_label: bool = False  # whether a row has several logits or probabilities
    classes_second: bool = False  # whether scores are [rows, classes, *positions]
    ranks_two: bool = True  # whether its output for a row is no more than two classes need
    target_formats: dict[str, TargetFormat] = field(default_factory=dict)  # by the function's key
    looped_because: str | None = None
    mapped: Mapped | None = None  # if it is stacked, and is not a plain chain of layers
    notes: tuple[str, ...] = ()

    @property
    def frozen_bytes(self) -> int:
        return sum(each.content.nbytes for each in self.frozen.values())

    @property
    def frozen_digest(self) -> str:
        each = [(name, w.kind, w.shape, w.checksum) for name, w in self.frozen.items()]
        return hashlib.sha256(repr(each).encode()).hexdigest()

    def is_binary(self, data_summary: DataSummary) -> bool:
        return (
            data_summary.task == "classification" and data_summary.outputs == 2 and self.ranks_two
        )

    def score_names(self, job: Job, data_summary: DataSummary) -> list[str]:
        """The scores besides loss and accuracy. A user's metric replaces one of the same name."""
        names = [*BINARY] if self.is_binary(data_summary) else []
        if self.is_multi_label:
            names.append("f1")
        names += job.model.metrics or {}
        return [name for name in dict.fromkeys(names) if name != "accuracy"]
