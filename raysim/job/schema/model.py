"""The keys of `[model]`, and which kind takes which."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from raysim.job.schema.values import (
    GIVEN,
    ExistingPath,
    KeyProblem,
    NameOrFolder,
    Table,
    Width,
    filled,
    is_users_code,
    listed,
    one_of_or_reference,
)

_KIND_KEYS: dict[str, dict[str, Any]] = {
    "linear": {},
    "mlp": {"hidden": [200, 200]},
    "lenet": {},
    "resnet18": {"norm": "batch"},
    "lstm": {"hidden": [128], "embedding": 64},
    "huggingface": dict.fromkeys(("pretrained", "head", "dtype", "lora", "output", "save_base")),
    GIVEN: dict.fromkeys(("args", "output", "save_base")),
}
Code = Annotated[str, one_of_or_reference(GIVEN)]


_KEYS_OF_KINDS = {key for keys in _KIND_KEYS.values() for key in keys}


class Lora(Table):
    """The arguments of peft's `LoraConfig`."""

    rank: Width = 8
    alpha: Annotated[float, Field(gt=0, le=1e6)] = 8.0
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    modules: Annotated[list[str], Field(min_length=1), BeforeValidator(listed)] | None = None


class Model(Table):
    kind: Annotated[str, one_of_or_reference(*_KIND_KEYS)] | None = None
    hidden: Annotated[list[Width], Field(min_length=1), BeforeValidator(listed)] | None = None
    norm: Literal["batch", "group"] | None = None
    embedding: Width | None = None
    args: dict[str, Any] | None = None
    pretrained: NameOrFolder | None = None
    head: Literal["classifier", "image-classifier", "token-classifier", "causal-lm"] | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    lora: Lora | None = None
    output: int | str | None = None
    save_base: bool | None = None
    loss: Code | None = None
    metrics: dict[str, Code] | None = None
    weights: ExistingPath | None = None
    cost: Annotated[float, Field(gt=0, le=1e9)] = 1.0

    @property
    def is_users(self) -> bool:
        return is_users_code(self.kind)

    @property
    def is_external(self) -> bool:
        """Whether raysim knows nothing of it until it has tried it."""
        return self.is_users or self.kind == "huggingface"

    @property
    def takes_integers(self) -> bool:
        return self.is_external or self.kind == "lstm"

    @property
    def always_stacks(self) -> bool:
        """Whether it is known to stack, without torch being loaded to look at it."""
        return self.kind in (None, "linear", "mlp", "lenet") and not self.loss


def resolve_model(model: Model, source: str) -> Model:
    model = filled(model, {"kind": "huggingface"}) if model.pretrained else model
    keys = _KIND_KEYS[GIVEN if model.is_users else model.kind or "linear"]
    for key in sorted(_KEYS_OF_KINDS - keys.keys()):
        if getattr(model, key) is not None:
            kinds = [kind for kind, taken in _KIND_KEYS.items() if key in taken]
            owners = " or ".join(f'"{kind}"' for kind in kinds).replace(GIVEN, "file.py:function")
            raise KeyProblem(f"model.{key}", f"applies only to model.kind = {owners}. Remove it.")
    if model.kind == "huggingface":
        if not model.pretrained:
            raise KeyProblem("model.pretrained", "is missing. Name the model, or its folder.")
        model = filled(model, {"save_base": False})
    for name in model.metrics or {}:
        if not name.isidentifier() or name in ("loss", "rows"):
            raise KeyProblem(
                f"model.metrics.{name}", f"cannot name the column test_{name}. Rename it."
            )
    if source == "quadratic":
        for key in ("kind", "loss"):
            if getattr(model, key):
                raise KeyProblem(f"model.{key}", "quadratic data has its own model, w. Remove it.")
        return model
    if model.kind in ("lenet", "resnet18") and source in ("digits", "synthetic"):
        raise KeyProblem(
            "model.kind",
            f'{model.kind} needs images, and {source} rows are flat. Use "mlp" or "linear".',
        )
    if model.kind is None and source in ("text", "shakespeare"):
        return filled(model, {"kind": "lstm"} | _KIND_KEYS["lstm"])
    return filled(model, {"kind": "linear"} | keys)
