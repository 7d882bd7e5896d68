"""The kinds of value that keys take: durations, paths, and numbers that differ by client."""

import glob
import math
import os
import re
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    model_validator,
)

from raysim.util.arrays import Floats
from raysim.util.draws import Draws
from raysim.util.errors import suggest
from raysim.util.stores import check_url, is_url

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(ms|s|m|h|d)\s*")
MAX_SECONDS = 3650 * 86400
# Stands for an object that was passed to `raysim.run`, which a job file cannot hold.
GIVEN = "python"


class Table(BaseModel):
    """A TOML table: no unknown keys, and no guessing at types."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


T = TypeVar("T", bound=Table)


def filled(table: T, defaults: dict[str, Any]) -> T:
    """With defaults for the keys that have no value."""
    unset = {key: value for key, value in defaults.items() if getattr(table, key) is None}
    return table.model_copy(update=unset)


class KeyProblem(ValueError):
    """What is wrong with a key, named relative to the table that is being checked."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


def in_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := _DURATION.fullmatch(value):
        return float(match[1]) * _UNITS[match[2]]
    raise ValueError(
        f'{value!r} is not a duration. Give seconds as a number, or "90s", "2m", "1h" or "7d".'
    )


def _none(value: Any) -> Any:
    return None if value == "none" else value


def listed(value: Any) -> Any:
    """Let a lone value stand for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _existing(value: str, info: ValidationInfo) -> str:
    if is_url(value):
        return check_url(value)  # It is looked for when it is read.
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    try:
        path = (folder / Path(value).expanduser()).resolve()
        if path.exists():
            return str(path)
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot open {value!r}: {error}.") from None
    hint = suggest(path.name, beside)
    if not hint.startswith("Did"):
        hint = "Paths are relative to the job's file."
    raise ValueError(f"{path} does not exist. {hint}")


def _existing_files(value: str, info: ValidationInfo) -> str:
    """A file, a folder, or a glob that matches something."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    is_glob = glob.has_magic(value) and not is_url(value)
    if is_glob and not os.path.exists(folder / value):  # noqa: PTH110
        pattern = pattern_in(folder, value)
        if pattern is None:
            raise ValueError(f"nothing matches {folder.resolve() / value}.")
        return pattern
    return _existing(value, info)


def _name_or_folder(value: str, info: ValidationInfo) -> str:
    """A folder that exists, made absolute; or else a name on a model hub."""
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    if is_url(value):
        raise ValueError("must be a folder on this machine, or a name on the model hub.")
    is_path = value.startswith((".", "~", "/")) or value.count("/") > 1
    return _existing(value, info) if is_path or os.path.isdir(folder / value) else value  # noqa: PTH112


NameOrFolder = Annotated[str, Field(min_length=1), AfterValidator(_name_or_folder)]


def pattern_in(folder: Path, pattern: str) -> str | None:
    """The glob made absolute, if it matches anything."""
    whole = str(Path(glob.escape(str(folder.resolve())), os.path.expanduser(pattern)))  # noqa: PTH111
    return whole if next(glob.iglob(whole, recursive=True), None) else None  # noqa: PTH207


def is_reference(name: Any) -> bool:
    return isinstance(name, str) and ".py:" in name


def is_users_code(name: Any) -> bool:
    return name == GIVEN or is_reference(name)


class Choice(AfterValidator):
    """Marks a key whose value is one of raysim's own words, or a user's code."""


def one_of(*choices: str) -> AfterValidator:
    return Choice(lambda name: _chosen(name, choices))


def one_of_or_reference(*choices: str) -> AfterValidator:
    def check(name: str, info: ValidationInfo) -> str:
        if is_reference(name):
            path, _, own = name.rpartition(":")
            return f"{_existing(path, info)}:{own}"
        if name.endswith(".py"):
            raise ValueError(
                f'"{name}" is not a choice. Name what to use in it, as "file.py:Name".'
            )
        return _chosen(name, choices)

    return Choice(check)


def _chosen(name: str, choices: tuple[str, ...]) -> str:
    if name not in choices:
        raise ValueError(f'"{name}" is not a choice. {suggest(name, choices)}')
    return name


Count = Annotated[int, Field(ge=1, le=10**9)]
Width = Annotated[int, Field(ge=1, le=100_000)]
Positive = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(gt=0, le=1e30)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Duration = Annotated[float, Field(ge=0, le=MAX_SECONDS), BeforeValidator(in_seconds)]
PositiveDuration = Annotated[float, Field(gt=0, le=MAX_SECONDS), BeforeValidator(in_seconds)]
Limit = Annotated[PositiveDuration | None, BeforeValidator(_none)]
ExistingPath = Annotated[str, AfterValidator(_existing)]
ExistingFiles = Annotated[str, AfterValidator(_existing_files)]

_PARAMETERS = {
    "uniform": ("low", "high"),
    "lognormal": ("median", "sigma"),
    "normal": ("mean", "deviation"),
    "percentiles": ("low", "median", "high"),
}
_NINETIETH = NormalDist().inv_cdf(0.9)


class Distribution(Table):
    """A number drawn once per client."""

    distribution: Literal["uniform", "lognormal", "normal", "percentiles"]
    low: float | None = None
    high: float | None = None
    median: Positive | None = None
    sigma: Annotated[float, Field(ge=0, le=10)] | None = None
    mean: float | None = None
    deviation: NonNegative | None = None

    @model_validator(mode="after")
    def _has_its_parameters(self) -> Self:
        wanted = _PARAMETERS[self.distribution]
        takes = f"A {self.distribution} distribution takes {' and '.join(wanted)}."
        for key in self.model_dump(exclude_none=True, exclude={"distribution", *wanted}):
            raise KeyProblem(key, f"does not apply. {takes}")
        for key in wanted:
            if getattr(self, key) is None:
                raise KeyProblem(key, f"is missing. {takes}")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise KeyProblem("low", f"must be at most high, {self.high:g}.")
        if (
            self.median
            and self.high is not None
            and not 0 < (self.low or 0) <= self.median <= self.high
        ):
            raise KeyProblem("median", "must lie between low and high, and low above 0.")
        return self

    def stated(self) -> list[tuple[str, float]]:
        """The parameters that are values of the number itself, each with its key."""
        keys = (key for key in _PARAMETERS[self.distribution] if key not in ("sigma", "deviation"))
        return [(key, getattr(self, key)) for key in keys]

    def draw(self, count: int, draws: Draws) -> Floats:
        first, second, *rest = (float(getattr(self, key)) for key in _PARAMETERS[self.distribution])
        members = np.arange(count)
        if self.distribution == "uniform":
            return first + (second - first) * draws.uniform(members)
        if self.distribution == "lognormal":
            return first * np.exp(second * draws.normal(members))
        if self.distribution == "percentiles":
            # Lognormal on each side of the median, through the 10th and the 90th percentile.
            along = draws.normal(members) / _NINETIETH
            return second * np.where(along < 0, second / first, rest[0] / second) ** along
        return first + second * draws.normal(members)


def at_least(least: float) -> AfterValidator:
    def check(value: Distribution) -> Distribution:
        if value.distribution == "normal":
            raise KeyProblem(
                "distribution", "a normal distribution can be negative. Use lognormal or uniform."
            )
        if (math.inf if value.low is None else value.low) < least:
            raise KeyProblem("low", f"must be at least {least:g}, not {value.low:g}.")
        return value

    return AfterValidator(check)


def form_of(value: Any) -> str:
    """Which branch of a key's type a value is meant for, so that one error is reported."""
    if isinstance(value, list):
        return "<list>"
    return "<table>" if isinstance(value, dict | BaseModel) else "<one>"


NumberEach = Annotated[
    Annotated[float, Tag("<one>")]
    | Annotated[list[float], Tag("<list>")]
    | Annotated[Distribution, Tag("<table>")],
    Discriminator(form_of),
]
PositiveEach = Annotated[
    Annotated[Rate, Tag("<one>")]
    | Annotated[list[Rate], Tag("<list>")]
    | Annotated[Distribution, at_least(1e-9), Tag("<table>")],
    Discriminator(form_of),
]
CountEach = Annotated[
    Annotated[Count, Tag("<one>")]
    | Annotated[list[Count], Tag("<list>")]
    | Annotated[Distribution, at_least(1), Tag("<table>")],
    Discriminator(form_of),
]


def per_client(
    value: float | list[float] | list[int] | Distribution, count: int, draws: Draws
) -> Floats:
    """One number for each of a segment's clients, from any of the three forms."""
    if isinstance(value, Distribution):
        return value.draw(count, draws)
    return np.broadcast_to(np.asarray(value, np.float64), count).copy()
