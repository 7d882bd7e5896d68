"""What was learnt by trying a model on a few rows. The defaults are those of the built-in ones."""

from dataclasses import dataclass, field
from typing import Literal

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job

# A score for each class or a value for each target; or one number for the second of two classes.
Output = Literal["scores", "logit", "probability"]
# How a user's function is handed the targets.
TargetFormat = Literal["stored", "like the output", "flat", "flat floats"]
BINARY = ("auc", "sensitivity", "specificity")


@dataclass(frozen=True)
class ModelSpec:
    weights: bytes | None = None  # safetensors to start from, in place of the seeded ones
    size: int | None = None  # bytes
    update_size: int | None = None  # bytes of the parameters that train
    flops: float | None = None  # of one row's forward pass, if a segment's speed needs it
    takes_tokens: bool = False  # whether whole numbers go in as they are, and not as floats
    output: Output = "scores"
    ranks_two: bool = True  # whether its output for a row is no more than two classes need
    target_formats: dict[str, TargetFormat] = field(default_factory=dict)  # by the function's key
    looped_because: str | None = None
    notes: tuple[str, ...] = ()

    def is_binary(self, data_summary: DataSummary) -> bool:
        return (
            data_summary.task == "classification" and data_summary.outputs == 2 and self.ranks_two
        )

    def score_names(self, job: Job, data_summary: DataSummary) -> list[str]:
        """The scores besides loss and accuracy. A user's metric replaces one of the same name."""
        names = [*BINARY * self.is_binary(data_summary), *(job.model.metrics or {})]
        return [name for name in dict.fromkeys(names) if name != "accuracy"]
