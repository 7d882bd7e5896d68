"""The keys of `[segments.NAME]`."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from raysim.errors import suggest
from raysim.job.values import (
    Count,
    CountEach,
    DurationEach,
    KeyProblem,
    NumberEach,
    PositiveDuration,
    Share,
    Table,
    listed,
)

GateNames = Annotated[list[str], BeforeValidator(listed)]
Labels = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1), BeforeValidator(listed)]


class Gate(Table):
    """An on/off condition, such as charging, that a client needs in order to take part."""

    share: Share
    spell: Annotated[PositiveDuration, Field(ge=0.01)] = 3600.0
    burstiness: Annotated[float, Field(ge=0, le=3)] = 1.0
    peak_hour: Annotated[float, Field(ge=0, le=24)] | None = None
    peak_share: Share | None = None
    spread: Annotated[float, Field(ge=0, le=10)] = 0.0
    never: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        most = 1 - self.never
        if self.share > most + 1e-12:
            raise KeyProblem("share", f"must be at most {most:g}, as never is {self.never:g}.")
        if self.peak_share is None:
            return self
        if self.peak_hour is None:
            raise KeyProblem("peak_share", "needs a peak_hour.")
        most = min(most, 4 * self.share)
        if not (self.share <= self.peak_share < most or self.share == self.peak_share):
            raise KeyProblem(
                "peak_share",
                f"must be from share, {self.share:g}, to below {most:g}, not {self.peak_share:g}.",
            )
        return self


class Segment(Table):
    """A named group of clients with its own data, devices and habits."""

    clients: Count
    rows: CountEach | None = None
    target: NumberEach | None = None
    labels: Labels | None = None
    seconds_per_step: DurationEach = 1.0
    availability: Share = 1.0
    dropout: Share = 0.0
    time_zone: Annotated[float, Field(ge=-24, le=24)] = 0.0
    require: GateNames | None = None
    gates: dict[str, Gate] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key in ("rows", "target", "seconds_per_step"):
            value = getattr(self, key)
            if isinstance(value, list) and len(value) != self.clients:
                raise KeyProblem(
                    key,
                    f"lists {len(value)} values for {self.clients} clients. "
                    "Give one per client, or a single number.",
                )
        for gate in self.require or []:
            if gate not in self.gates:
                hint = suggest(gate, self.gates) if self.gates else "It has no gates."
                raise KeyProblem("require", f"this segment has no gate {gate!r}. {hint}")
        return self
