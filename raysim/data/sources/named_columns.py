"""Data sets whose rows are dictionaries of columns, as Hugging Face's are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from raysim.data.records.form import IGNORED, as_array
from raysim.data.records.sources import Source
from raysim.data.sources.images import pixels
from raysim.data.text.tokenizer import Tokenizer, next_tokens
from raysim.job.schema.data import Data
from raysim.util.arrays import Array
from raysim.util.errors import InputError, some_of, suggest
from raysim.util.hugging_face import library, loading

_READ_BY_ROW = ("target", "text_column")  # A transform may hide the other columns.
_USUAL_TARGETS = ("labels", "label", "y")


@dataclass(frozen=True)
class NamedColumns(Source):
    dataset: Any
    inputs: list[str]
    target: str | None  # With none, each token's label is the next one.
    tokenizer: Tokenizer | None  # for the only input, which is then text

    @staticmethod
    def of(dataset: Any, data: Data, where: str) -> "NamedColumns":
        features = _features_of(dataset)
        has_images = any(type(each).__name__ == "Image" for each in features.values())
        if has_images and dataset.format["type"] != "custom":  # A format would give them as bytes.
            dataset = dataset.with_format(None, dataset.format["columns"])
        row = dataset[0]
        roles = {key: getattr(data, key) for key in ("target", "client_column", "segment_column")}
        for key, name in [*roles.items(), ("text_column", data.text_column)] + [
            ("drop", each) for each in data.drop or []
        ]:
            if name and name not in row and (name not in features or key in _READ_BY_ROW):
                raise InputError(
                    f"{where}: has no column {name!r} for data.{key}. {suggest(name, row)}"
                )
        target = data.target or next((name for name in _USUAL_TARGETS if name in row), None)
        if target and isinstance(row[target], str):
            raise InputError(
                f"{where}: {target} holds words. Number its classes first, before the rows are "
                f"split: class_encode_column({target!r}) does that for a Hugging Face dataset."
            )
        if data.text_column:
            return NamedColumns(dataset, [data.text_column], target, Tokenizer.of(data))
        if target is None and "input_ids" not in row:
            raise InputError(f"data.target: is missing. {where} has {some_of([*row])}.")
        others = {target, *roles.values(), *(data.drop or [])}
        inputs = [name for name in row if name not in others and _is_numeric(row[name])]
        if not inputs:
            raise InputError(
                f"{where}: has no input that holds numbers. For text, set data.text_column."
            )
        return NamedColumns(dataset, inputs, target, None)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        row = self.dataset[number]
        if self.tokenizer:
            x = self.tokenizer.rows([row[self.inputs[0]] or ""])[0]
        else:
            x = {name: _numbers(row[name]) for name in self.inputs}
        return x, row[self.target] if self.target else _next_tokens(x)

    @property
    def classes(self) -> list[str] | None:
        return getattr(_features_of(self.dataset).get(self.target or ""), "names", None)

    @property
    def note(self) -> str:
        return f"The inputs are {', '.join(self.inputs)}, and the target is " + (
            f"{self.target}." if self.target else "each next token."
        )

    def column(self, name: str) -> list[Any]:
        if hasattr(self.dataset, "with_format"):
            values = list(self.dataset.with_format(None)[name])
            names = getattr(self.dataset.features[name], "names", None)
            return [names[each] for each in values] if names else values
        return [self.dataset[at][name] for at in range(len(self))]


def saved_in(path: str) -> Any:
    """What `save_to_disk` wrote. Its rows stay there, memory-mapped."""
    datasets = library("datasets", "data.source")
    with loading("data.path", path):
        return datasets.load_from_disk(path)


def _features_of(dataset: Any) -> Mapping[str, Any]:
    """What a Hugging Face dataset says of its columns."""
    return dataset.features if hasattr(dataset, "with_format") else {}


def _next_tokens(x: Mapping[str, Any]) -> Array:
    """Rows may come padded already, and padding neither has a next token nor is one."""
    tokens = as_array(x["input_ids"]).astype(np.int64)
    is_real = as_array(x.get("attention_mask", np.ones_like(tokens))) != 0
    return np.where(is_real, next_tokens(np.where(is_real, tokens, IGNORED)), IGNORED)


def _numbers(value: Any) -> Any:
    return pixels(value) if isinstance(value, Image.Image) else value


def _is_numeric(value: Any) -> bool:
    return not isinstance(value, Mapping) and as_array(_numbers(value)).dtype.kind in "biuf"
