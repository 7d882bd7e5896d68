"""The keys of a job for `raysim joint`. docs/joint.md says what each means."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raysim.job.schema.by_label import ByLabel, TiedDuration, TiedRate, TiedShare
from raysim.job.schema.completion import CompletionJob, SiteKeys
from raysim.job.schema.job import BatchSize, Deadline, Fraction
from raysim.job.schema.presets import COMPUTE_KEYS, PRESETS, expanded
from raysim.job.schema.segment import (
    CapacityFile,
    Gate,
    GateNames,
    Segment,
    TraceFile,
    is_listed_by_client,
)
from raysim.job.schema.values import (
    Count,
    Duration,
    KeyProblem,
    Limit,
    NonNegative,
    Positive,
    Table,
    Width,
    listed,
)
from raysim.tabular.grid import folded
from raysim.util.errors import suggest

Task = Literal["classification", "regression"]
Widths = Annotated[list[Width], BeforeValidator(listed)]
Comparisons = Annotated[
    list[Literal["absences", "alone", "completion", "pooled"]], BeforeValidator(listed)
]
# The tables of a job for `raysim run` that have no meaning here, and why.
_NO_UPDATES = "as it acts on clients' updates to one model, and sites here send none"
_NOT_TAKEN = {
    "algorithm": _NO_UPDATES,
    "server": _NO_UPDATES,
    "compression": _NO_UPDATES,
    "privacy": "as its ε hides a client's update, and not the outputs and gradients sent here",
    "personalization": "as the sites' models are parts of one model",
    "local": "where a site takes one step a round. Its keys are under [training]",
}


class SegmentKeys(Table):
    """The keys of a segment that a site takes too."""

    preset: Literal["phone", "hospital"] | None = None  # Replaced by its keys when it is read.
    seconds_per_step: TiedDuration | None = None
    seconds_per_row: TiedDuration | None = None
    flops_per_second: TiedRate | None = None
    capacity: CapacityFile | None = None
    noise: Annotated[float, Field(ge=0, le=10)] = 0.0
    bandwidth: TiedRate | None = None
    upload_bandwidth: TiedRate | None = None
    latency: TiedDuration = 0.0
    availability: TiedShare = 1.0
    dropout: TiedShare = 0.0
    time_zone: Annotated[float, Field(ge=-24, le=24)] = 0.0
    require: GateNames | None = None
    gates: dict[str, Gate] = Field(default_factory=dict)
    trace: TraceFile | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, keys: Any) -> Any:
        if not (isinstance(keys, dict) and keys.get("preset") in tuple(PRESETS)):
            return keys
        return expanded(keys["preset"], {key: keys[key] for key in keys if key != "preset"})

    @model_validator(mode="after")
    def _describes_one_machine(self) -> Self:
        for key, value in self.as_segment().keys_with_gates().items():
            if isinstance(value, ByLabel) or is_listed_by_client(key, value):
                raise KeyProblem(key, "a site is one machine. Give a number or a distribution.")
        return self

    def as_segment(self) -> Segment:
        """A segment whose one client is the site."""
        keys = {key: getattr(self, key) for key in SegmentKeys.model_fields}
        if all(keys[key] is None for key in COMPUTE_KEYS):
            keys["seconds_per_step"] = 1.0
        return Segment(clients=1, **keys)


class JointSiteKeys(SegmentKeys, SiteKeys):
    """A site's table, and its speed and availability."""


class JointModel(Table):
    bottom: Widths = Field(default=[16])
    outputs: Width = 4
    top: Widths = Field(default=[16])


class Training(Table):
    optimizer: Literal["sgd", "adam"] = "adam"
    lr: Annotated[float, Field(gt=0, le=1e6)] = 0.01
    batch_size: BatchSize = 32
    momentum: Fraction = 0.0
    weight_decay: Annotated[NonNegative, Field(le=1e6)] = 0.0

    @model_validator(mode="after")
    def _momentum_is_sgds(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise KeyProblem("momentum", 'applies only to optimizer = "sgd". Remove one.')
        return self


class JointRound(Table):
    deadline: Deadline = None
    absent: Literal["zeros", "stale", "skip", "wait"] = "zeros"
    interval: Duration = 0.0

    @property
    def needs_every_site(self) -> bool:
        return self.absent in ("skip", "wait")


class JointEvaluate(Table):
    every: Annotated[int, Field(ge=0)] = 10


class JointJob(CompletionJob):
    """The keys that it inherits read and match the tables, and set up the compared completion."""

    target: str = ""
    label_site: str | None = None
    task: Task | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count = 0
    duration: Limit = None
    clock: Literal["virtual", "wall"] = "virtual"
    time_scale: Positive = 1.0
    checkpoint_every: Duration = 30.0
    compare: Comparisons = Field(default=["absences"])
    model: JointModel = JointModel()
    training: Training = Training()
    round: JointRound = JointRound()
    evaluate: JointEvaluate = JointEvaluate()
    sites: Annotated[dict[str, JointSiteKeys], Field(default_factory=dict)]  # type: ignore[assignment]

    @model_validator(mode="before")
    @classmethod
    def _has_no_horizontal_method(cls, keys: Any) -> Any:
        for key in keys:
            if reason := _NOT_TAKEN.get(str(key).lower()):
                raise KeyProblem(key, f"does not go with joint training, {reason}. Remove it.")
        return keys

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if not self.target.strip():
            raise KeyProblem(
                "target",
                "is missing. Name the column to predict. To fill in columns and train nothing, "
                "use raysim complete.",
            )
        if folded(self.target) == folded(self.id_column):
            raise KeyProblem("target", "is the identifier. Name the column to predict.")
        if not self.rounds:
            raise KeyProblem("rounds", "is missing. Give rounds = 300, say. A round is one batch.")
        if self.label_site is not None and self.label_site not in self.sites:
            hint = suggest(self.label_site, self.sites)
            raise KeyProblem("label_site", f"there is no site {self.label_site!r}. {hint}")
        return self

    @property
    def label(self) -> str:
        """The label site, once the tables have been read."""
        assert self.label_site
        return self.label_site

    @property
    def others(self) -> list[str]:
        """The sites that send their outputs to the label site."""
        return [name for name in self.sites if name != self.label]
