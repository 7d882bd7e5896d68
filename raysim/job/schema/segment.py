"""The keys of `[segments.NAME]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raysim.job.schema.by_label import (
    ByLabel,
    TiedDuration,
    TiedHour,
    TiedRate,
    TiedShare,
    middle_of,
    stated_values,
)
from raysim.job.schema.presets import COMPUTE_KEYS, PRESETS, expanded
from raysim.job.schema.registry import ATTACKS
from raysim.job.schema.values import (
    Count,
    CountEach,
    Distribution,
    ExistingPath,
    KeyProblem,
    Limit,
    NumberEach,
    PositiveDuration,
    PositiveEach,
    Share,
    Table,
    listed,
    one_of,
)
from raysim.util.errors import suggest

GateNames = Annotated[list[str], BeforeValidator(listed)]
Labels = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), BeforeValidator(listed)]


class Gate(Table):
    """An on/off condition, such as charging, that a client needs in order to take part."""

    share: TiedShare
    spell: Annotated[PositiveDuration, Field(ge=0.01)] = 3600.0
    burstiness: Annotated[float, Field(ge=0, le=3)] = 1.0
    peak_hour: TiedHour | None = None
    peak_share: Share | None = None
    spread: Annotated[float, Field(ge=0, le=10)] = 0.0
    correlation: Share = 0.0
    never: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        most = 1 - self.never
        if max(stated_values(self.share)) > most + 1e-12:
            raise KeyProblem("share", f"must be at most {most:g}, since never = {self.never:g}.")
        if self.peak_share is None:
            return self
        if self.peak_hour is None:
            raise KeyProblem("peak_share", "needs a peak_hour.")
        share = middle_of(self.share)
        most = min(most, 4 * share)
        if not (share <= self.peak_share < most or share == self.peak_share):
            called = "share" if isinstance(self.share, float) else "the middle share"
            raise KeyProblem(
                "peak_share",
                f"must be from {called}, {share:g}, to below {most:g}, not {self.peak_share:g}.",
            )
        return self


ColumnName = Annotated[str, Field(min_length=1)]


class TraceColumns(Table):
    """The file's own names for its columns."""

    client: ColumnName | None = None
    start: ColumnName | None = None
    end: ColumnName | None = None
    gate: ColumnName | None = None


class TraceFile(Table):
    path: ExistingPath
    format: Literal["intervals", "flash", "fedscale"] = "intervals"
    period: Annotated[PositiveDuration, Field(ge=0.001)] | None = None
    columns: TraceColumns | None = None
    no_client: Literal["drop"] | None = None
    unlisted: Literal["absent"] | None = None
    devices: Annotated[int, Field(ge=1, le=10**7)] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.unlisted and self.devices:
            raise KeyProblem(
                "devices",
                "cannot go with unlisted, as both say how many devices are absent. Keep one.",
            )
        for key in ("columns", "no_client"):
            if getattr(self, key) and self.format != "intervals":
                raise KeyProblem(key, f"a {self.format} trace is not a table. Remove it.")
        if self.period and self.format != "intervals":
            raise KeyProblem("period", f"{self.format} traces repeat by themselves. Remove it.")
        return self


class CapacityColumns(Table):
    client: ColumnName | None = None
    computation: ColumnName | None = None
    communication: ColumnName | None = None


class CapacityFile(Table):
    path: ExistingPath
    columns: CapacityColumns | None = None


class Relax(Table):
    gates: Annotated[GateNames, Field(min_length=1)]
    when: Literal["always", "off-peak", "lagging"] = "always"
    hours: list[Annotated[float, Field(ge=0, le=24)]] | None = None

    @model_validator(mode="after")
    def _has_hours_if_off_peak(self) -> Self:
        if self.when != "off-peak" and self.hours is not None:
            raise KeyProblem("hours", 'applies only to when = "off-peak". Remove it.')
        hours = self.hours or []
        if self.when == "off-peak" and (len(hours) != 2 or (hours[1] - hours[0]) % 24 == 0):
            raise KeyProblem("hours", "needs two different local hours, such as [22, 6].")
        return self


class Dedicated(Table):
    every: Annotated[int, Field(ge=2)] | None = None
    when: Literal["lagging"] | None = None
    deadline: Limit = None

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if (self.every is None) == (self.when is None):
            raise KeyProblem("every", 'give either this or when = "lagging".')
        return self


class Segment(Table):
    """A named group of clients with its own data, devices and availability."""

    clients: Count = 0  # until data that names its clients has been read
    members: Annotated[list[str], Field(min_length=1), BeforeValidator(listed)] | None = None
    preset: Literal["phone", "hospital"] | None = None  # Replaced by its keys when it is read.

    rows: CountEach | None = None
    target: NumberEach | None = None
    labels: Labels | None = None
    amount: PositiveEach | None = None
    shift: Annotated[float, Field(ge=-1e9, le=1e9)] | None = None
    scale: Annotated[float, Field(ge=-1e9, le=1e9)] | None = None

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

    width: Annotated[float, Field(ge=1e-6, le=1)] | None = None
    region: Annotated[str, Field(min_length=1)] | None = None
    attack: Annotated[str, one_of(*ATTACKS)] | None = None
    relax: Relax | None = None
    dedicated: Dedicated | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, keys: Any) -> Any:
        if not (isinstance(keys, dict) and keys.get("preset") in tuple(PRESETS)):
            return keys
        return expanded(keys["preset"], {key: keys[key] for key in keys if key != "preset"})

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = [key for key in COMPUTE_KEYS if getattr(self, key) is not None]
        if len(given) > 1:
            raise KeyProblem(given[1], f"contradicts {given[0]}. Keep one of them.")
        for key, gate in self.named_gates():
            if gate not in self.gates and not self.trace:
                hint = suggest(gate, self.gates) if self.gates else "It has no gates."
                raise KeyProblem(key, f"this segment has no gate {gate!r}. {hint}")
        return self

    def instant_speed(self) -> str | None:
        """The key of its speed, if by that a client's step can take no time."""
        key = "seconds_per_step" if self.seconds_per_row is None else "seconds_per_row"
        speed = getattr(self, key)
        if isinstance(speed, Distribution):
            speed = speed.median or speed.high or 0.0
        elif isinstance(speed, ByLabel):
            speed = stated_values(speed)
        return key if (min(speed) if isinstance(speed, list) else speed) == 0 else None

    def keys_with_gates(self) -> dict[str, Any]:
        """Its own keys and values, and those of its gates under dotted keys."""
        of_gates = {
            f"gates.{name}.{key}": value for name, gate in self.gates.items() for key, value in gate
        }
        return dict(iter(self)) | of_gates

    def named_gates(self) -> list[tuple[str, str]]:
        """The gates that its keys refer to, each with the key."""
        relaxed = [("relax.gates", gate) for gate in self.relax.gates] if self.relax else []
        return [("require", gate) for gate in self.require or []] + relaxed


def is_listed_by_client(key: str, value: Any) -> bool:
    """Whether a key of a segment, or of one of its gates, has a list with each client's value."""
    return isinstance(value, list) and key not in ("labels", "require")


def client_names(segments: dict[str, Segment]) -> list[str]:
    """Where the data names none: a lone client is named after its segment, and others numbered."""
    return [
        member
        for name, each in segments.items()
        for member in each.members
        or ([name] if each.clients == 1 else [f"{name}-{at}" for at in range(each.clients)])
    ]
