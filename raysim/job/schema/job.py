"""The keys of a job, their types and their defaults. docs/jobs.md says what each means."""

import fractions
import math
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    model_validator,
)

from raysim.job.schema.algorithm import Algorithm
from raysim.job.schema.by_label import ByLabel
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.job.schema.rates import LearningRate, peak_of, rate_in
from raysim.job.schema.registry import ALGORITHMS, SELECTORS, SERVER_OPTIMIZERS
from raysim.job.schema.segment import GateNames, Segment
from raysim.job.schema.values import (
    GIVEN,
    Count,
    Duration,
    KeyProblem,
    Limit,
    NonNegative,
    Positive,
    PositiveDuration,
    Share,
    Table,
    form_of,
    is_users_code,
    listed,
    one_of,
    one_of_or_reference,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]
SelectorName = Annotated[str, one_of_or_reference(*SELECTORS, GIVEN)]
Trackers = Annotated[list[Literal["tensorboard", "mlflow", "wandb"]], BeforeValidator(listed)]
Twins = Annotated[list[Literal["ideal", "pooled", "causes"]], BeforeValidator(listed)]
BatchSize = Annotated[
    Annotated[Count, Tag("<one>")] | Annotated[Literal["all"], Tag("<word>")],
    Discriminator(lambda value: "<word>" if isinstance(value, str) else "<one>"),
]


class Local(Table):
    lr: LearningRate = 0.05
    steps: Count | None = None
    epochs: Count | None = None
    batch_size: BatchSize = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    momentum: Fraction = 0.0
    weight_decay: NonNegative = 0.0
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    trainer: Literal["auto", "stacked", "loop"] | None = None
    autocast: Literal["bfloat16"] | None = None

    def lr_in(self, number: int) -> float:
        return rate_in(self.lr, number, self.lr_decay)


class Server(Table):
    optimizer: Annotated[str, one_of(*SERVER_OPTIMIZERS)] = "sgd"
    lr: LearningRate | None = None
    momentum: Fraction | None = None
    beta2: Fraction | None = None
    tau: Positive | None = None

    def scale_in(self, number: int) -> float:
        """The rate in a round, as a share of its peak."""
        assert self.lr
        return rate_in(self.lr, number) / peak_of(self.lr)


Stage = Annotated[
    Annotated[PositiveDuration, Tag("<one>")] | Annotated[Literal["none"], Tag("<word>")],
    Discriminator(lambda value: "<word>" if value == "none" else "<one>"),
]


class DeadlineRule(Table):
    percentile: Annotated[float, Field(gt=0, le=100)] | None = None
    from_round: dict[str, Stage] | None = None

    @model_validator(mode="after")
    def _is_one_rule(self) -> Self:
        if (self.percentile is None) == (self.from_round is None):
            raise KeyProblem("percentile", "give either this or from_round.")
        rounds = ["1"] if self.from_round is None else list(self.from_round)
        if "1" not in rounds or not all(key.isdecimal() and key[0] != "0" for key in rounds):
            raise KeyProblem("from_round", 'needs rounds from 1 as keys: { 1 = 30, 50 = "2m" }.')
        return self


Deadline = Annotated[
    Annotated[Limit, Tag("<one>")] | Annotated[DeadlineRule, Tag("<table>")],
    Discriminator(lambda value: form_of(value).replace("<list>", "<one>")),
]


class Round(Table):
    clients: Count | None = None
    over_select: Annotated[float, Field(ge=1, le=1000)] = 1.0
    min_clients: Count = 1
    deadline: Deadline = None
    stragglers: Literal["drop", "partial", "carry"] = "drop"
    max_staleness: Count | None = None
    interval: Duration = 0.0
    require: GateNames | None = None
    selection: SelectorName = "uniform"
    candidates: Count | None = None
    slowed: Share = 0.0
    slowdown: Annotated[float, Field(ge=1, le=1e9)] | None = None
    schedule: Annotated[str, one_of_or_reference(GIVEN)] | None = None
    ignore_schedule_deadline: bool | None = None

    @property
    def carries(self) -> bool:
        return self.stragglers == "carry"

    @property
    def places(self) -> int:
        """How many are invited. From the decimal as written: in floats 1.1 × 50 is above 55."""
        return math.ceil(fractions.Fraction(str(self.over_select)) * (self.clients or 2**62))


class Privacy(Table):
    clip: Annotated[float, Field(gt=0, le=1e30)]
    noise_multiplier: Annotated[float, Field(ge=0, le=1e6)] | None = None
    epsilon: Annotated[float, Field(gt=0, le=1e6)] | None = None
    delta: Annotated[float, Field(ge=1e-10, lt=1)] | None = None
    sampling_rate: Annotated[float, Field(ge=1e-9, le=1)] | None = None


class Compression(Table):
    bits: Annotated[int, Field(ge=1, le=16)] | None = None
    top_k: Annotated[float, Field(gt=0, le=1)] | None = None
    error_feedback: bool | None = None


class Personalization(Table):
    method: Literal["finetune", "local"] | None = None
    lr: Positive | None = None
    steps: Count | None = None
    epochs: Count | None = None
    rows_of_others: Count | None = None
    save: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_no_algorithm(cls, keys: Any) -> Any:
        name = str(keys.get("method")).lower() if isinstance(keys, dict) else None
        if name in ALGORITHMS:
            raise KeyProblem("method", f'{name} changes the rounds. Set algorithm.name = "{name}".')
        return keys


class Evaluate(Table):
    every: Annotated[int, Field(ge=0)] = 10
    sample: Count | None = None
    target_accuracy: Share | None = None
    stop_at_target: bool | None = None

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        if self.stop_at_target and self.target_accuracy is None:
            raise KeyProblem("stop_at_target", "needs evaluate.target_accuracy.")
        if self.stop_at_target and not self.every:
            raise KeyProblem(
                "stop_at_target", "needs evaluations. Set evaluate.every to 1 or more."
            )
        return self


class Audit(Table):
    curvature: Positive | None = None
    twins: Twins = Field(default=[])


class Job(Table):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count | None = None
    duration: Limit = None
    clock: Literal["virtual", "wall"] = "virtual"
    time_scale: Positive = 1.0
    tracking: Trackers | None = None
    data: Data
    model: Model = Model()
    local: Local = Local()
    algorithm: Algorithm = Algorithm()
    server: Server = Server()
    round: Round = Round()
    privacy: Privacy | None = None
    compression: Compression | None = None
    personalization: Personalization | None = None
    evaluate: Evaluate = Evaluate()
    audit: Audit = Audit()
    segments: dict[str, Segment] = Field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = Field(default_factory=dict)

    _sources: dict[str, str] = PrivateAttr(default_factory=dict)
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def sources(self) -> dict[str, str]:
        """The text of the user's files that the job names, by path."""
        return self._sources

    @property
    def given(self) -> dict[str, Any]:
        """The objects that were passed to `raysim.run`, by the key that says "python"."""
        return self._given

    @property
    def clients(self) -> int:
        return sum(segment.clients for segment in self.segments.values())

    @property
    def has_users_methods(self) -> bool:
        return any(map(is_users_code, self.method_names))

    @property
    def method_names(self) -> list[str]:
        return [*self.algorithm.name, self.round.selection, *filter(None, [self.round.schedule])]

    def required_gates(self, segment: str) -> list[str] | None:
        """The gates that must be open for a segment; `None` for all that it has."""
        own = self.segments[segment].require
        return self.round.require if own is None else own

    def tied_to_labels(self) -> dict[str, ByLabel]:
        """The values that go by the labels that a client holds, under their dotted keys."""
        return {
            f"segments.{name}.{key}": value
            for name, segment in self.segments.items()
            for key, value in segment.keys_with_gates().items()
            if isinstance(value, ByLabel)
        }

    def as_dict(self) -> dict[str, Any]:
        """The keys that have a value, as a job file would give them."""
        tables: dict[str, Any] = _without_empty(self.model_dump(exclude_none=True))
        tables["algorithm"] = _without_empty(self.algorithm.as_dict())
        for segment in tables.get("segments", {}).values():
            if not segment["clients"]:
                del segment["clients"]
        if self.variants:
            tables["variants"] = self.variants  # An empty one stands for the job itself.
        return tables

    def as_toml(self) -> str:
        return tomli_w.dumps(self.as_dict())


def _without_empty(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_empty(inner) for key, inner in value.items() if inner != {}}
