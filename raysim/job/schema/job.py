"""The keys of a job, their types and their defaults. docs/jobs.md says what each means."""

import fractions
import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    create_model,
    model_validator,
)

from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.job.schema.segment import GateNames, Segment
from raysim.job.schema.values import (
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
    is_reference,
    listed,
    one_of_or_reference,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]
RuleName = Annotated[
    str,
    one_of_or_reference(
        *("fedavg", "fedsgd", "fedprox", "fednova", "scaffold", "fedbss"),
        *("mifa", "fedvarp", "fedstale", "fedbuff", "ditto", "fedper"),
    ),
]
SelectorName = Annotated[
    str,
    one_of_or_reference("uniform", "stratified", "least-represented", "power-of-choice", "oort"),
]
BatchSize = Annotated[
    Annotated[Count, Tag("<one>")] | Annotated[Literal["all"], Tag("<word>")],
    Discriminator(lambda value: "<word>" if isinstance(value, str) else "<one>"),
]


class Local(Table):
    lr: Positive = 0.05
    steps: Count | None = None
    epochs: Count | None = None
    batch_size: BatchSize = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    momentum: Fraction = 0.0
    weight_decay: NonNegative = 0.0
    lr_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    trainer: Literal["auto", "stacked", "loop"] | None = None

    def lr_in(self, number: int) -> float:
        """The rate in a round. It never quite reaches 0, as some rules divide by it."""
        return max(self.lr * self.lr_decay ** max(0, number - 1), min(self.lr, 1e-12))


# The parameters of each built-in algorithm and weighting, with their defaults.
ALGORITHM_KEYS: dict[str, dict[str, Any]] = {
    "fedprox": {"mu": 0.01},
    "scaffold": {"option": 2},
    "fedbss": {"warmup": 50},
    "fedstale": {"beta": 0.5},
    "fedbuff": {"buffer": 10},
    "ditto": {"lambda": 0.1},
    "fedper": {"layers": 1},
    "fedau": {"cutoff": None},
    "segments": {"cap": 4.0},
}


if TYPE_CHECKING:
    _WithLambda = Table
else:  # A class's body cannot have a field of this name.
    _WithLambda = create_model(
        "_WithLambda", __base__=Table, **{"lambda": (NonNegative | None, None)}
    )


class Algorithm(_WithLambda):
    name: Annotated[list[RuleName], Field(min_length=1), BeforeValidator(listed)] = Field(
        default=["fedavg"]
    )
    weighting: Literal["samples", "equal", "population", "fedau", "segments"] = "samples"
    mu: NonNegative | None = None
    option: Annotated[int, Field(ge=1, le=2)] | None = None
    warmup: Annotated[int, Field(ge=0)] | None = None
    beta: Share | None = None
    buffer: Annotated[int, Field(ge=1, le=100_000)] | None = None
    layers: Count | None = None
    cutoff: Count | None = None
    cap: Annotated[float, Field(ge=1)] | None = None
    args: dict[str, Any] | None = None  # The parameters of a user's rules; written beside the name.

    @model_validator(mode="before")
    @classmethod
    def _gather_args(cls, keys: Any) -> Any:
        if not (isinstance(keys, dict) and any(map(is_reference, listed(keys.get("name"))))):
            return keys
        used = [str(name) for name in (*listed(keys["name"]), keys.get("weighting"))]
        used += ["fedau"] * ("fedstale" in used)
        taken = {
            "name",
            "weighting",
            *(key for name in used for key in ALGORITHM_KEYS.get(name, {})),
        }
        own = {key: value for key, value in keys.items() if key not in taken}
        args = {key: value for key, value in own.items() if value is not None}
        return {key: keys[key] for key in keys if key not in own} | {"args": args}

    def own_parameters(self) -> dict[str, Any]:
        """Everything that a user's rule may ask for."""
        return self.model_dump(exclude_none=True, exclude={"name", "args"}) | (self.args or {})


class Server(Table):
    optimizer: Literal["sgd", "momentum", "adam", "yogi"] = "sgd"
    lr: Positive | None = None
    momentum: Fraction | None = None
    beta2: Fraction | None = None
    tau: Positive | None = None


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
    stragglers: Literal["drop", "partial"] = "drop"
    interval: Duration = 0.0
    require: GateNames | None = None
    selection: SelectorName = "uniform"
    candidates: Count | None = None
    slowed: Share = 0.0
    slowdown: Annotated[float, Field(ge=1, le=1e9)] | None = None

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


KEEPERS = ("ditto", "fedper")  # the algorithms that keep a model for each client


class Personalization(Table):
    method: Literal["finetune", "local"] | None = None
    lr: Positive | None = None
    steps: Count | None = None
    epochs: Count | None = None
    rows_of_others: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_no_algorithm(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and (name := str(keys.get("method")).lower()) in KEEPERS:
            raise KeyProblem("method", f'{name} changes the rounds. Set algorithm.name = "{name}".')
        return keys


class Evaluate(Table):
    every: Annotated[int, Field(ge=0)] = 10
    sample: Count | None = None
    target_accuracy: Share | None = None


class Audit(Table):
    curvature: Positive | None = None
    twins: Annotated[list[Literal["ideal", "pooled"]], BeforeValidator(listed)] = Field(default=[])


class Job(Table):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    rounds: Count | None = None
    duration: Limit = None
    clock: Literal["virtual", "wall"] = "virtual"
    time_scale: Positive = 1.0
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
        """The objects that were handed to `raysim.run`, by the key that says "python"."""
        return self._given

    @property
    def clients(self) -> int:
        return sum(segment.clients for segment in self.segments.values())

    @property
    def has_users_methods(self) -> bool:
        return any(map(is_reference, [*self.algorithm.name, self.round.selection]))

    def required_gates(self, segment: str) -> list[str] | None:
        """The gates that must be open for a segment; `None` for all that it has."""
        own = self.segments[segment].require
        return self.round.require if own is None else own

    def as_dict(self) -> dict[str, Any]:
        """The keys that have a value, as a job file would give them."""
        tables: dict[str, Any] = _without_empty(self.model_dump(exclude_none=True))
        tables["algorithm"] |= tables["algorithm"].pop("args", {})
        for segment in tables.get("segments", {}).values():
            if not segment["clients"]:
                del segment["clients"]
        if self.variants:
            tables["variants"] = self.variants  # An empty one stands for the job itself.
        if len(self.algorithm.name) == 1:
            tables["algorithm"]["name"] = self.algorithm.name[0]
        return tables

    def as_toml(self) -> str:
        return tomli_w.dumps(self.as_dict())


def _without_empty(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _without_empty(inner) for key, inner in value.items() if inner != {}}
