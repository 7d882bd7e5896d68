"""Values per client that may also be tied to the labels that the client holds."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from raysim.job.schema.values import (
    MAX_SECONDS,
    Distribution,
    Duration,
    KeyProblem,
    Rate,
    Share,
    Table,
    at_least,
    form_of,
    in_seconds,
)
from raysim.util.arrays import Floats
from raysim.util.errors import some_of, suggest


class ByLabel(Table):
    """A value for each class. A client's value is the mean over its training rows."""

    by_label: Annotated[
        Annotated[list[float], Field(min_length=1), Tag("<list>")]
        | Annotated[dict[str, float], Tag("<table>")],
        Discriminator(form_of),
    ]
    otherwise: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_one_form(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        values = keys.get("by_label")
        if "distribution" in keys:
            raise KeyProblem("distribution", "cannot go with by_label or otherwise. Keep one.")
        if not (values and isinstance(values, list | dict)):
            raise KeyProblem(
                "by_label",
                "needs a value for each class, as [0.9, 0.1], or for some, as { 7 = 0.1 }.",
            )
        if isinstance(values, dict):
            return keys | {"by_label": {str(name): each for name, each in values.items()}}
        if keys.get("otherwise") is not None:
            raise KeyProblem(
                "otherwise", "does not apply, as a list covers every class. Remove it."
            )
        return keys

    def stated(self) -> list[tuple[str, float]]:
        """Every value that it gives, each with its key."""
        if isinstance(self.by_label, list):
            return [("by_label", each) for each in self.by_label]
        named = [(f"by_label.{name}", each) for name, each in self.by_label.items()]
        return named if self.otherwise is None else [*named, ("otherwise", self.otherwise)]

    def of_classes(self, classes: int, names: list[str] | None) -> Floats:
        """[classes] Raises `KeyProblem` if it does not suit data with these classes."""
        if isinstance(self.by_label, list):
            if len(self.by_label) != classes:
                raise KeyProblem(
                    "by_label",
                    f"lists {len(self.by_label):,} values for {classes:,} classes. Give one for "
                    "each class, or name some: { by_label = { 0 = ... }, otherwise = ... }.",
                )
            return np.array(self.by_label)
        values, known = np.full(classes, np.nan), _labels_by_key(classes, names or [])
        for key, value in self.by_label.items():
            if key not in known:
                hint = suggest(key, names)[:300] if names else f"They are 0 to {classes - 1}."
                raise KeyProblem(f"by_label.{key}", f"the data has no such class. {hint}")
            if not np.isnan(values[known[key]]):
                raise KeyProblem(f"by_label.{key}", "is a class that is given twice. Keep one.")
            values[known[key]] = value
        left = np.flatnonzero(np.isnan(values))
        if self.otherwise is None and len(left):
            called = dict(enumerate(names or []))
            raise KeyProblem(
                "otherwise",
                "is missing. It is the value of the classes that by_label leaves out: "
                f"{some_of([called.get(label, str(label)) for label in left.tolist()])}.",
            )
        values[left] = self.otherwise
        return values


def _labels_by_key(classes: int, names: list[str]) -> dict[str, int]:
    """A class goes by its name or its number. Where any name is a number, only names count."""
    named = {name: label for label, name in enumerate(names)}
    if any(name.isdecimal() for name in names):
        return named
    return {str(label): label for label in range(classes)} | named


def _form_of(value: Any) -> str:
    is_tied = isinstance(value, dict) and value.keys() & {"by_label", "otherwise"}
    return "<by label>" if is_tied or isinstance(value, ByLabel) else form_of(value)


def _in_seconds(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return keys
    values = keys.get("by_label")
    if isinstance(values, list):
        keys = keys | {"by_label": [in_seconds(each) for each in values]}
    elif isinstance(values, dict):
        keys = keys | {"by_label": {name: in_seconds(each) for name, each in values.items()}}
    return keys | {"otherwise": in_seconds(keys.get("otherwise"))}


def _within(low: float, high: float) -> AfterValidator:
    """Checks the values that a table states. What a distribution draws may lie beyond them."""

    def check(table: ByLabel | Distribution) -> ByLabel | Distribution:
        for key, value in table.stated():
            if not low <= value <= high:
                bound = f"at least {low:g}" if value < low else f"at most {high:,.15g}"
                raise KeyProblem(key, f"must be {bound}, not {value:g}.")
        return table

    return AfterValidator(check)


Hour = Annotated[float, Field(ge=0, le=24)]
PerClient = float | list[float] | Distribution | ByLabel

TiedShare = Annotated[
    Annotated[Share, Tag("<one>")]
    | Annotated[list[Share], Field(min_length=1), Tag("<list>")]
    | Annotated[Distribution, at_least(0), _within(0, 1), Tag("<table>")]
    | Annotated[ByLabel, _within(0, 1), Tag("<by label>")],
    Discriminator(_form_of),
]
TiedHour = Annotated[
    Annotated[Hour, Tag("<one>")]
    | Annotated[list[Hour], Tag("<list>")]
    | Annotated[Distribution, _within(-24, 48), Tag("<table>")]  # Its draws wrap round the day.
    | Annotated[ByLabel, _within(0, 24), Tag("<by label>")],
    Discriminator(_form_of),
]
TiedDuration = Annotated[
    Annotated[Duration, Tag("<one>")]
    | Annotated[list[Duration], Tag("<list>")]
    | Annotated[Distribution, at_least(0), Tag("<table>")]
    | Annotated[ByLabel, BeforeValidator(_in_seconds), _within(0, MAX_SECONDS), Tag("<by label>")],
    Discriminator(_form_of),
]
TiedRate = Annotated[
    Annotated[Rate, Tag("<one>")]
    | Annotated[list[Rate], Tag("<list>")]
    | Annotated[Distribution, at_least(1e-9), Tag("<table>")]
    | Annotated[ByLabel, _within(1e-9, 1e30), Tag("<by label>")],
    Discriminator(_form_of),
]


def stated_values(value: PerClient) -> list[float]:
    """The numbers that the job gives for a key, in any of its forms."""
    if isinstance(value, ByLabel | Distribution):
        return [each for _, each in value.stated()]
    return value if isinstance(value, list) else [value]


def middle_of(value: PerClient) -> float:
    """A distribution's median, or else the mean of the numbers that are given."""
    if isinstance(value, Distribution) and value.median:
        return value.median
    values = stated_values(value)
    return min(max(math.fsum(values) / len(values), min(values)), max(values))
