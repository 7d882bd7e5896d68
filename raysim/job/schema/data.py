"""The keys of `[data]`: which source takes which, and their defaults."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from raysim.job.schema.values import (
    Count,
    ExistingFiles,
    KeyProblem,
    NameOrFolder,
    Share,
    Table,
    Width,
    filled,
    is_reference,
    listed,
    one_of_or_reference,
)

Names = Annotated[list[str], BeforeValidator(listed)]

# The keys that each source takes, with their defaults. "python" is data handed to `raysim.run`.
_TESTED = {"test_fraction": 0.2}
_DEALT = {"partition": "iid", "label_skew": 1.0, "long_tail": None}
_FILES = {"path": None, "test_fraction": None, "augment": None}
_COLUMNS = (
    "target",
    "client_column",
    "segment_column",
    "columns",
    "drop",
    "categories",
    "no_client",
)
_CELLS = ("missing", "fill", "threshold", "task", "scale", "sheet", "decimal", "spelling")
_CLEANED = {"fill": "drop", "scale": True}
_TEXTS = dict.fromkeys(("text_column", "tokenizer", "context"))
_OBJECTS = _TEXTS | dict.fromkeys(
    ("test_fraction", "augment", "task", "in_memory", "target", "drop")
)
_OWNED = dict.fromkeys(("client_column", "segment_column"))
_SPOKEN = (
    _TESTED | dict.fromkeys(("path", "context", "vocabulary", "tokenizer")) | {"tokens": "words"}
)
_SOURCE_KEYS: dict[str, dict[str, Any]] = {
    "digits": _DEALT | _TESTED,
    "fashion-mnist": _DEALT | _FILES,
    "mnist": _DEALT | _FILES,
    "cifar10": _DEALT | _FILES,
    "images": _DEALT | _FILES | {"shape": None, "folders": "class"},
    "npz": _DEALT | _FILES | {"task": None},
    "python": _DEALT | _OBJECTS | _OWNED,
    "huggingface": _DEALT | _OBJECTS | _OWNED | {"path": None},
    "table": _DEALT | _TESTED | dict.fromkeys(("path", *_COLUMNS, *_CELLS)) | _CLEANED | _TEXTS,
    "leaf": _FILES | {"task": None, "shape": None},
    "text": _SPOKEN,
    "shakespeare": _SPOKEN,
    "synthetic": _TESTED | {"partition": None, "features": 60, "classes": 10},
    "quadratic": {"test_fraction": None},
}
_FUNCTION_KEYS: dict[str, Any] = _OBJECTS | {"args": None}
_PARTITION_KEYS: dict[str, dict[str, Any]] = {
    "iid": {},
    "dirichlet": {"alpha": 0.5},
    "labels": {"labels_per_client": 2},
    "sorted": {},
}
_TOKEN_KEYS: dict[str, dict[str, Any]] = {
    "words": {"context": 20, "vocabulary": 5000},
    "characters": {"context": 40, "vocabulary": 1000},
}
_NEEDS_PATH = {
    "npz": "the .npz file",
    "leaf": "the JSON files",
    "text": "the text file",
    "images": "the folder of images",
    "huggingface": "the folder that save_to_disk wrote",
}
_MOST_CONTEXT = 1000  # without a tokenizer, where every token begins a row


class Data(Table):
    source: Annotated[str, one_of_or_reference(*_SOURCE_KEYS)]
    path: ExistingFiles | None = None
    partition: Literal["iid", "dirichlet", "labels", "sorted"] | None = None
    alpha: Annotated[float, Field(ge=0, le=1e12)] | None = None
    beta: Annotated[float, Field(ge=0, le=1e12)] | None = None
    labels_per_client: Count | None = None
    label_skew: Share | None = None
    long_tail: Annotated[float, Field(gt=0, le=1)] | None = None
    test_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None
    features: Width | None = None
    classes: Annotated[int, Field(ge=2, le=10_000)] | None = None
    pooled: bool | None = None
    augment: bool | None = None
    args: dict[str, Any] | None = None
    in_memory: bool | None = None
    folders: Literal["class", "client/class"] | None = None

    target: str | None = None
    client_column: str | None = None
    segment_column: str | None = None
    text_column: str | None = None
    columns: Names | None = None
    drop: Names | None = None
    categories: Names | None = None
    missing: Names | None = None
    fill: Literal["drop", "mean", "zero"] | None = None
    threshold: float | None = None
    task: Literal["classification", "regression"] | None = None
    scale: bool | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    spelling: Literal["merge", "keep"] | None = None
    no_client: Literal["drop"] | None = None

    shape: Annotated[list[Width], Field(min_length=1, max_length=4)] | None = None
    tokens: Literal["words", "characters"] | None = None
    tokenizer: NameOrFolder | None = None
    context: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    vocabulary: Annotated[int, Field(ge=3, le=100_000)] | None = None

    @property
    def generated(self) -> bool:
        """Whether each client's rows are made up, rather than read."""
        return self.source in ("synthetic", "quadratic")

    @property
    def is_spoken(self) -> bool:
        """Whether it is text with a client for each speaker."""
        return self.source in ("text", "shakespeare")

    @property
    def may_name_clients(self) -> bool:
        """Whether the fleet's size may be known only once the data has been read."""
        named = ("table", "leaf", "npz", "python", "images", "huggingface")
        return self.is_spoken or self.source in named


def resolve_data(data: Data, pretrained: str | None) -> Data:
    """`pretrained` is the job's Hugging Face model, whose tokenizer is the default."""
    keys = _FUNCTION_KEYS if is_reference(data.source) else _SOURCE_KEYS[data.source]
    chosen, is_dealt = f'source "{data.source}"', "label_skew" in keys
    if is_dealt:
        keys = keys | _PARTITION_KEYS[data.partition or "iid"]
        chosen += f' with partition "{data.partition or "iid"}"'
    elif data.is_spoken and (data.tokenizer or pretrained):
        keys, chosen = _TESTED | {"path": None}, f"{chosen} with a tokenizer"
    elif data.is_spoken:
        keys = keys | _TOKEN_KEYS[data.tokens or "words"]
        if (data.context or 0) > _MOST_CONTEXT:
            raise KeyProblem("data.context", f"must be at most {_MOST_CONTEXT:,}.")
    elif data.source == "synthetic":
        if data.partition not in (None, "iid"):
            raise KeyProblem(
                "data.partition",
                'synthetic clients differ through data.alpha and data.beta. Remove it, or use "iid"'
                " to make them alike.",
            )
        keys = keys if data.partition else keys | {"alpha": 1.0, "beta": 1.0}
        chosen += ' with partition "iid"' if data.partition else ""
    if data.text_column or (data.is_spoken and "tokens" not in keys):
        keys = keys | {"tokenizer": pretrained, "context": 128}
    elif "text_column" in keys and (data.tokenizer or data.context):
        raise KeyProblem("data.text_column", "is missing. Name the column to tokenize.")
    for key in data.model_dump(exclude_none=True, exclude={"source", "pooled", *keys}):
        owners = [name for name, taken in _PARTITION_KEYS.items() if key in taken]
        fix = f', or set data.partition = "{owners[0]}"' if owners and is_dealt else ""
        raise KeyProblem(f"data.{key}", f"does not apply to {chosen}. Remove it{fix}.")
    if data.source in _NEEDS_PATH and data.path is None:
        raise KeyProblem("data.path", f"is missing. Name {_NEEDS_PATH[data.source]}.")
    if data.no_client and not data.client_column:
        raise KeyProblem("data.no_client", "needs data.client_column. Set that, or remove this.")
    if data.partition == "dirichlet" and data.alpha == 0:
        raise KeyProblem("data.alpha", "must be above 0 for a Dirichlet partition.")
    return filled(data, keys)


def keys_of_source(source: Any) -> set[str]:
    keys = {*(_FUNCTION_KEYS if is_reference(source) else _SOURCE_KEYS.get(str(source), ()))}
    if source == "synthetic":
        return keys | {"alpha", "beta"}
    return keys | {key for own in _PARTITION_KEYS.values() for key in own if "label_skew" in keys}
