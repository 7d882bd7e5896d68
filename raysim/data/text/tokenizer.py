"""Text as the tokens of a Hugging Face tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.data.records.form import IGNORED
from raysim.job.schema.data import Data
from raysim.util.arrays import Array
from raysim.util.errors import InputError
from raysim.util.hugging_face import library, loading


@dataclass(frozen=True)
class Tokenizer:
    encode: Any
    context: int  # the most tokens in a row

    @staticmethod
    def of(data: Data) -> "Tokenizer":
        if not data.tokenizer:
            raise InputError("data.tokenizer: is missing. Name a Hugging Face model or its folder.")
        assert data.context
        transformers = library("transformers", "data.tokenizer")
        with loading("data.tokenizer", data.tokenizer):
            encode = transformers.AutoTokenizer.from_pretrained(data.tokenizer)
        if len(encode) <= len(encode.all_special_tokens):
            raise InputError(f"data.tokenizer: {data.tokenizer} has no tokenizer's files.")
        return Tokenizer(encode, min(data.context, encode.model_max_length))

    def rows(self, texts: Sequence[str]) -> list[dict[str, Array]]:
        """Each text as one row, with the tokenizer's special tokens, and cut to the context."""
        made = self.encode(list(texts), truncation=True, max_length=self.context)
        return [
            {name: np.array(values[at], np.int32) for name, values in made.items()}
            for at in range(len(texts))
        ]

    def whole(self, texts: Sequence[str]) -> list[Array]:
        """All the tokens of each text, with no special ones."""
        made = self.encode(list(texts), add_special_tokens=False, verbose=False)
        return [np.array(each, np.int32) for each in made["input_ids"]]


def next_tokens(tokens: Array) -> Array:
    """The label of each position. Nothing follows the last."""
    return np.append(tokens[1:], IGNORED)
