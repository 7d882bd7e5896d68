"""A learning rate: one number, or a schedule over the rounds."""

import math
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from raysim.job.schema.values import Count, KeyProblem, NonNegative, Positive, Table, form_of

_LEAST = 1e-12  # A rate never quite reaches 0, as some rules divide by it.


class RateSchedule(Table):
    schedule: Literal["step", "cosine"]
    peak: Positive
    warmup: Annotated[int, Field(ge=0, le=10**9)] = 0
    every: Count | None = None
    factor: Annotated[float, Field(gt=0, le=1)] | None = None
    length: Count | None = None
    final: NonNegative | None = None

    @model_validator(mode="after")
    def _has_its_parameters(self) -> Self:
        for key in ("length", "final") if self.schedule == "step" else ("every", "factor"):
            if getattr(self, key) is not None:
                raise KeyProblem(key, f"does not apply to a {self.schedule} schedule. Remove it.")
        if self.schedule == "step" and not self.every:
            raise KeyProblem("every", "is missing. Give the rounds between two cuts of the rate.")
        if (self.final or 0) > self.peak:
            raise KeyProblem("final", f"must be at most peak, {self.peak:g}.")
        return self

    def at(self, number: int) -> float:
        """In a round, from 1. The job's checks have filled in the defaults."""
        if number <= self.warmup:
            return self.peak * number / self.warmup
        since = number - self.warmup - 1
        if self.every and self.factor:
            return self.peak * self.factor ** (since // self.every)
        assert self.length
        along, final = min(1, since / (self.length - self.warmup)), self.final or 0
        return final + (self.peak - final) * (1 + math.cos(math.pi * along)) / 2


LearningRate = Annotated[
    Annotated[Positive, Tag("<one>")] | Annotated[RateSchedule, Tag("<table>")],
    Discriminator(lambda value: form_of(value).replace("<list>", "<one>")),
]


def peak_of(rate: float | RateSchedule) -> float:
    return rate.peak if isinstance(rate, RateSchedule) else rate


def rate_in(rate: float | RateSchedule, number: int, decay: float = 1.0) -> float:
    """The rate in a round. One number shrinks by the factor `decay` with each round."""
    number = max(1, number)
    value = rate.at(number) if isinstance(rate, RateSchedule) else rate * decay ** (number - 1)
    return max(value, min(peak_of(rate), _LEAST))
