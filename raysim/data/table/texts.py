"""A table whose input is one column of text."""

from dataclasses import replace

import numpy as np

from raysim.data.records.scan import scanned
from raysim.data.records.sources import Columns
from raysim.data.shards import Dataset
from raysim.data.table.clients import owners_of
from raysim.data.table.inputs import gaps_in
from raysim.data.table.parts import Parts
from raysim.data.table.target import read_target, target_of
from raysim.data.text.tokenizer import Tokenizer, next_tokens
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.tabular.grid import is_empty
from raysim.util.errors import InputError


def of_texts(data: Data, model: Model, parts: Parts, names: list[str] | None) -> Dataset:
    """With no target, each token's label is the next one."""
    assert data.text_column
    owners, name = owners_of(parts, names), parts.called(data.text_column)
    tokenizer, texts = Tokenizer.of(data), parts.text(name)
    rows = tokenizer.rows([each or "" for each in texts.to_pylist()])
    lengths = np.array([len(row["input_ids"]) for row in rows])
    column = read_target(data, parts) if data.target else None
    kept = ~is_empty(texts) & (lengths >= (1 if column else 2))
    kept &= ~gaps_in(column) if column else True
    if not kept.any():
        raise InputError(f"data.text_column: no row has both text in {name} and a target.")
    rows = [row for row, stays in zip(rows, kept, strict=True) if stays]
    target = target_of(data, parts, column, kept) if column else None
    labels = target.y if target else [next_tokens(row["input_ids"]) for row in rows]
    x, y = scanned(Columns(rows, labels), "data.text_column", model)

    notes = [target.note if target else "There is no data.target, so each next token is predicted."]
    notes += [f"The input is the text in {name}.", *parts.notes]
    if not kept.all():
        lacking = "no text or no target" if target else "under two tokens"
        notes.append(f"Dropped {(~kept).sum():,} of {parts.rows:,} rows with {lacking}.")
    if full := int((lengths[kept] == tokenizer.context).sum()):
        notes.append(
            f"{full:,} of {len(rows):,} texts fill all {tokenizer.context:,} tokens of "
            "data.context, and are cut there."
        )
    owners = owners and replace(owners, train=owners.train[kept])
    return Dataset(x, y, None, owners, tuple(notes), target.classes if target else None)
