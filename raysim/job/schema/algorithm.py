"""The keys of `[algorithm]`: the rules' names, and beside them their parameters."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, create_model, model_validator

from raysim.job.schema.registry import (
    ALGORITHMS,
    RULES,
    WEIGHTINGS,
    algorithm_parameters,
    built_in,
)
from raysim.job.schema.values import GIVEN, Table, is_reference, listed, one_of, one_of_or_reference

RuleName = Annotated[str, one_of_or_reference(*ALGORITHMS, GIVEN)]

if TYPE_CHECKING:
    _BuiltInParameters = Table
else:
    _BuiltInParameters = create_model(
        "_BuiltInParameters",
        __base__=Table,
        **{key: (each.kind | None, None) for key, each in algorithm_parameters().items()},
    )


class Algorithm(_BuiltInParameters):
    name: Annotated[list[RuleName], Field(min_length=1), BeforeValidator(listed)] = Field(
        default=["fedavg"]
    )
    weighting: Annotated[str, one_of(*WEIGHTINGS)] = "samples"
    args: dict[str, Any] | None = None  # The parameters of a user's rules; written beside the name.

    @model_validator(mode="before")
    @classmethod
    def _gather_args(cls, keys: Any) -> Any:
        if not (isinstance(keys, dict) and any(map(is_reference, listed(keys.get("name"))))):
            return keys
        used = [str(name) for name in (*listed(keys["name"]), keys.get("weighting"))]
        used += [built_in(RULES[name]).own_weighting for name in used if name in RULES]
        taken = {key for key, each in algorithm_parameters().items() if each.owners_in(used)}
        own = {key: keys[key] for key in keys if key not in (*taken, "name", "weighting")}
        args = {key: value for key, value in own.items() if value is not None}
        return {key: keys[key] for key in keys if key not in own} | {"args": args}

    def parameters(self) -> dict[str, Any]:
        """The weighting, and the parameters of the built-in rules that are in use."""
        return self.model_dump(exclude_none=True, exclude={"name", "args"})

    def as_dict(self) -> dict[str, Any]:
        """As a job file gives it. Sweeps name their folders by this, so the order is fixed."""
        given = self.parameters() | {"name": self.name if len(self.name) > 1 else self.name[0]}
        first = {key: given[key] for key in ("lambda", "name", "weighting") if key in given}
        return first | given | (self.args or {})
