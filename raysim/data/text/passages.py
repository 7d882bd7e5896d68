"""Each speaker's text as passages of a tokenizer's tokens, for a language model."""

import numpy as np

from raysim.data.deal import held_out
from raysim.data.records.scan import scanned
from raysim.data.records.sources import Columns
from raysim.data.shards import Dataset, Owners
from raysim.data.text import speeches
from raysim.data.text.files import text_files
from raysim.data.text.tokenizer import Tokenizer, next_tokens
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.util.arrays import Array, Ints
from raysim.util.errors import InputError

_SHORTEST = 2  # tokens: one to read, and one to predict


def read(data: Data, model: Model) -> Dataset:
    spoken, notes = speeches.read_speeches(text_files(data.path))
    tokenizer = Tokenizer.of(data)
    tokens = tokenizer.whole([*spoken.values()])
    lengths = np.array([len(each) for each in tokens])
    cuts = lengths - held_out(np.maximum(lengths, 1), data.test_fraction or 0.0)
    halves = [np.split(each, [cut]) for each, cut in zip(tokens, cuts, strict=True)]
    train, owners = _passages([first for first, _ in halves], tokenizer.context)
    test, test_owners = _passages([last for _, last in halves], tokenizer.context)
    if not train:
        raise InputError(f"{data.path}: no speaker has the {_SHORTEST} tokens that make a row.")
    rows = [*train, *test]
    inputs = {"input_ids": rows, "attention_mask": [np.ones_like(row) for row in rows]}
    x, y = scanned(Columns(inputs, [next_tokens(row) for row in rows]), "data.source", model)
    cut = len(train)
    return Dataset(
        x[:cut], y[:cut], (x[cut:], y[cut:]), Owners([*spoken], owners, test_owners), notes
    )


def _passages(texts: list[Array], context: int) -> tuple[list[Array], Ints]:
    """Of each speaker's tokens; and the speaker of each."""
    passages, speakers = [], []
    for speaker, tokens in enumerate(texts):
        for passage in np.split(tokens, range(context, len(tokens), context)):
            if len(passage) >= _SHORTEST:
                passages.append(passage)
                speakers.append(speaker)
    return passages, np.array(speakers, np.int64)
