"""A model, a loss, metrics and data that were handed to `raysim.run`, laid over the job's keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raysim.job.schema.data import keys_of_source
from raysim.job.schema.model import GIVEN
from raysim.util.errors import InputError


@dataclass(frozen=True)
class Objects:
    model: Any = None
    data: Any = None
    loss: Any = None
    metrics: Mapping[str, Any] | None = None

    @property
    def replaces_keys(self) -> bool:
        return self.model is not None or self.data is not None

    def code(self) -> dict[str, Any]:
        """What the actors need, by key. Rows are not among it: each gets only its own."""
        if not isinstance(self.metrics, Mapping | None):
            raise InputError('metrics: must be a dictionary of functions, such as {"mae": mae}.')
        objects = {"model.kind": self.model, "model.loss": self.loss}
        objects |= {f"model.metrics.{name}": each for name, each in (self.metrics or {}).items()}
        for key, value in objects.items():
            if value is not None and not callable(value):
                wanted = "a torch.nn.Module or a function"
                raise InputError(f"{key}: must be {wanted}, not {type(value).__name__}.")
        objects["data.source"] = self.data if callable(self.data) else None
        return {key: value for key, value in objects.items() if value is not None}

    def over(self, tables: dict[str, Any]) -> dict[str, Any]:
        """The job's tables, less the keys that described what these objects replace."""
        model, data = tables.get("model", {}), tables.get("data", {})
        if not (isinstance(model, dict) and isinstance(data, dict)):
            return tables  # The schema says what is wrong.
        if self.model is not None:
            replaced = (
                "hidden",
                "norm",
                "embedding",
                *["args"] * (model.get("kind", GIVEN) != GIVEN),
            )
            model = {key: model[key] for key in model if key not in replaced} | {"kind": GIVEN}
        if self.loss is not None:
            model = model | {"loss": GIVEN}
        if self.metrics:
            metrics = model.get("metrics", {}) | dict.fromkeys(self.metrics, GIVEN)
            model = model | {"metrics": metrics}
        if self.data is not None:
            source = "table" if is_frame(self.data) else GIVEN
            replaced_keys = (keys_of_source(data.get("source")) - keys_of_source(source)) | {"path"}
            data = {key: data[key] for key in data if key not in replaced_keys} | {"source": source}
        return tables | {name: each for name, each in (("model", model), ("data", data)) if each}


def is_frame(data: Any) -> bool:
    """Whether it is a DataFrame, or one for each client, without pandas being loaded to ask."""
    parts = list(data.values()) if isinstance(data, Mapping) else [data]
    return bool(parts) and all(
        any(kind.__name__ == "DataFrame" for kind in type(part).__mro__) for part in parts
    )
