"""The cluster file, which says where a job runs."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raysim.job.load import read_toml, validate
from raysim.job.overrides import plain
from raysim.job.schema.values import Count, Duration, KeyProblem, Limit, Table
from raysim.job.spelling import respelled
from raysim.util.errors import InputError, suggest


def _actors(value: Any) -> Any:
    if value in ("auto", "per-client") or (type(value) is int and value >= 0):
        return value
    hint = suggest(str(value), ["auto", "per-client"])
    raise ValueError(
        f'must be a whole number from 0, "per-client" or "auto", not {value!r}.'
        + (f" {hint}" if hint.startswith("Did") else "")
    )


class Resources(Table):
    actors: Annotated[int | Literal["auto", "per-client"], BeforeValidator(_actors)] = "auto"
    cpus: Count | None = None
    cpus_per_actor: Annotated[float, Field(ge=0.001)] | None = None
    gpus_per_actor: Annotated[float, Field(ge=0, le=1)] = 0.0
    address: str | None = None
    pin: dict[str, Annotated[dict[str, str], Field(min_length=1)]] = Field(default_factory=dict)
    wait: Duration = 60.0
    autoscaling: bool = False
    checkpoint_every: Limit = 30.0
    hang_timeout: Annotated[Duration, Field(ge=1)] = 600.0

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True) | (
            {} if self.checkpoint_every else {"checkpoint_every": "none"}
        )

    @model_validator(mode="after")
    def _ray_can_grant(self) -> Self:
        if self.cpus_per_actor and self.cpus_per_actor > 1 and self.cpus_per_actor % 1:
            raise KeyProblem("cpus_per_actor", "must be a whole number when it is above 1.")
        if 0 < self.gpus_per_actor < 0.001:
            raise KeyProblem("gpus_per_actor", "must be 0 or at least 0.001.")
        for key in ("address", "pin") if self.actors == 0 else ():
            if getattr(self, key) and getattr(self, key) != "local":
                raise KeyProblem(key, "needs Ray, and 0 actors means this process. Remove one.")
        return self


def load_resources(
    file: str | os.PathLike[str] | None,
    actors: int | str | None,
    address: str | None = None,
    otherwise: dict[str, Any] | None = None,
) -> Resources:
    """The cluster file's keys, or else `otherwise`. `actors` and `address` take precedence."""
    tables = respelled(read_toml(Path(file)), Resources) if file else dict(otherwise or {})
    if address is not None:
        tables["address"] = address
    if actors is not None:
        is_number = isinstance(actors, str) and actors.isdecimal()
        tables["actors"] = int(actors) if is_number else plain(actors)
    try:
        return validate(Resources, tables, Path.cwd())
    except KeyProblem as problem:
        is_flag = problem.key == "actors" and actors is not None
        raise InputError(f"{'--' if is_flag else f'{file}: '}{problem.key}: {problem}") from None
