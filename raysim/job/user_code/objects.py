"""The Python objects that were passed to `raysim.run`, laid over the job's keys."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raysim.job.schema.data import keys_of_source
from raysim.job.schema.values import GIVEN, listed
from raysim.util.errors import InputError

METHOD_KEYS = ("algorithm.name", "round.selection", "round.schedule")


@dataclass(frozen=True)
class Objects:
    model: Any = None
    data: Any = None
    loss: Any = None
    metrics: Mapping[str, Any] | None = None
    rules: Any = None
    selector: Any = None
    schedule: Any = None

    @property
    def replaces_keys(self) -> bool:
        return self.model is not None or self.data is not None or bool(self.methods())

    def methods(self) -> dict[str, list[Any]]:
        """The rules, the selector and the schedule, by the key that stands for them."""
        methods = {
            "algorithm.name": [] if self.rules is None else listed(self.rules),
            "round.selection": [] if self.selector is None else [self.selector],
            "round.schedule": [] if self.schedule is None else [self.schedule],
        }
        return {key: each for key, each in methods.items() if each}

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
        return {key: each for key, each in objects.items() if each is not None} | self.methods()

    def over(self, tables: dict[str, Any]) -> dict[str, Any]:
        """The job's tables, with "python" for the model, data, loss and metrics that are given."""
        model, data = tables.get("model", {}), tables.get("data", {})
        if not (isinstance(model, dict) and isinstance(data, dict)):
            return tables  # The schema says what is wrong.
        if self.model is not None:
            replaced = ["hidden", "norm", "embedding", "pretrained", "head", "dtype", "lora"]
            if model.get("kind", GIVEN) != GIVEN:
                replaced.append("args")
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

    def method_overrides(self, tables: dict[str, Any], besides: set[str]) -> dict[str, Any]:
        """The overrides that put the methods into a job, but for the keys `besides`.

        Rules come after the job's own. A selector or a schedule takes the place of the job's.
        """
        changes: dict[str, Any] = {key: GIVEN for key in self.methods() if key not in besides}
        if "algorithm.name" in changes and isinstance(table := tables.get("algorithm", {}), dict):
            changes["algorithm.name"] = [*listed(table.get("name") or []), GIVEN]
        if "round.selection" in changes:
            changes["round.candidates"] = None
        return changes


def keys_saying_python(tables: dict[str, Any]) -> set[str]:
    """The keys that say already where a method from Python goes."""
    return {
        f"{name}.{key}"
        for name, key in (each.split(".") for each in METHOD_KEYS)
        if isinstance(table := tables.get(name), dict) and GIVEN in listed(table.get(key))
    }


def is_frame(data: Any) -> bool:
    """Whether it is a DataFrame, or one for each client, without pandas being loaded to ask."""
    parts = list(data.values()) if isinstance(data, Mapping) else [data]
    return bool(parts) and all(
        any(kind.__name__ == "DataFrame" for kind in type(part).__mro__) for part in parts
    )
