"""Data in LEAF's format (Caldas et al. 2018), with a client for each user."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from raysim.data.arrays import checked_pair, numbers_in
from raysim.data.records.scan import MAX_CLASSES
from raysim.data.shards import Dataset, Owners
from raysim.data.sources.leaf_files import User, train_and_test_files, users_of
from raysim.data.text import vocabulary
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.util.arrays import Array, Ints
from raysim.util.errors import InputError

MAX_CONTEXT = 1000


@dataclass(frozen=True)
class _Shard:
    """One user's training or test rows: arrays of numbers, or lists of strings."""

    name: str
    where: str
    x: Any
    y: Any

    @property
    def form(self) -> str:
        if isinstance(self.x, list):
            return "text"
        return f"x of shape {list(self.x.shape[1:])} and y of {list(self.y.shape[1:])}"


def read(data: Data, model: Model) -> Dataset:
    assert data.path
    train_files, test_files = train_and_test_files(data.path)
    (train, empty), (test, _) = _shards(train_files, model), _shards(test_files, model)
    if not train:
        raise InputError(f"{data.path}: no user has a row to train on.")
    notes = [f"Users left out, with no training rows: {empty:,}."] if empty else []
    numbers = {shard.name: number for number, shard in enumerate(train)}
    strangers = sum(shard.name not in numbers for shard in test)
    is_owned = strangers < len(test)
    if strangers and is_owned:
        notes.append(
            f"Users whose test rows are left out, as they have no training rows: {strangers:,}."
        )
        test = [shard for shard in test if shard.name in numbers]
    elif strangers:
        notes.append(
            "The test set is other users' rows, so it is split among the clients by label."
        )
    elif test_files and not test:
        raise InputError(f"{test_files[0].parent}: no user has a row. Name the train folder alone.")

    shards = train + test
    for shard in shards:
        if shard.form != train[0].form:
            raise InputError(
                f"{shard.where} has rows of {shard.form}, and user {train[0].name!r} has rows of "
                f"{train[0].form}. They must be alike."
            )
    counts = np.array([len(shard.y) for shard in shards])
    owners = np.repeat([numbers.get(shard.name, -1) for shard in shards], counts)
    cut, classes = int(counts[: len(train)].sum()), None
    tested: slice | Ints = slice(cut, None)
    if train[0].form == "text":
        x, y, classes = _tokens(shards, cut, data)
        tested = cut + np.flatnonzero(y[cut:] != vocabulary.UNKNOWN)
        notes += _text_notes(len(y) - cut, len(tested))
    else:
        x, y = _features(shards, data), _targets(shards, data)
    named = Owners(list(numbers), owners[:cut], owners[tested] if is_owned else None)
    dataset = Dataset(x[:cut], y[:cut], None, named, tuple(notes), classes)
    return replace(dataset, test=(x[tested], y[tested])) if test else dataset


def _shards(files: list[Path], model: Model) -> tuple[list[_Shard], int]:
    """The shards of the users that have rows, and how many have none."""
    shards = [_shard(user, model) if user.y else None for user in users_of(files)]
    return [shard for shard in shards if shard], shards.count(None)


def _shard(user: User, model: Model) -> _Shard:
    first = user.x[0]
    if isinstance(first, str) and isinstance(user.y[0], str):
        for row, (x, y) in enumerate(zip(user.x, user.y, strict=True)):
            is_text = isinstance(x, str) and isinstance(y, str)
            if not (is_text and len(x) <= MAX_CONTEXT and len(y) == 1):
                raise InputError(
                    f"{user.where}: x[{row}] must be text of at most {MAX_CONTEXT:,} characters, "
                    f"and y[{row}] the one character that follows it."
                )
        return _Shard(user.name, user.where, user.x, user.y)
    beside = user.x
    while isinstance(first, list) and first:
        beside, first = first, first[0]
    # Text among numbers, such as "n/a", is a bad value and not another form of data.
    if isinstance(first, str) and not any(isinstance(each, int | float) for each in beside):
        raise InputError(
            f"{user.where}: x holds text, {first[:40]!r}. raysim reads rows of numbers, or text "
            "with its next character. For file names, tweets or sentences, as in CelebA, Sent140 "
            'and Reddit, make the arrays in a function: data.source = "file.py:function".'
        )
    # As floats, whatever the JSON says: whether they are labels is decided over all users.
    values = numbers_in(user.y, f"{user.where}: y").astype(np.float32)
    return _Shard(user.name, user.where, *checked_pair(user.x, values, user.where, model))


def _features(shards: list[_Shard], data: Data) -> Array:
    is_whole = all(shard.x.dtype.kind == "i" for shard in shards)
    x = np.concatenate([shard.x for shard in shards], dtype=None if is_whole else np.float32)
    if data.shape and math.prod(data.shape) != x[0].size:
        raise InputError(
            f"data.shape: {data.shape} takes {math.prod(data.shape):,} values, and a row of "
            f"{data.path} has {x[0].size:,}."
        )
    return x.reshape(len(x), *data.shape) if data.shape else x


def _targets(shards: list[_Shard], data: Data) -> Array:
    y = np.concatenate([shard.y for shard in shards])
    if data.task == "regression" or (data.task is None and (y % 1).any()):
        return y
    for shard in shards:
        wrong = (shard.y % 1 != 0) | (shard.y < 0) | (shard.y >= MAX_CLASSES) | (y.shape[1] > 1)
        wrong_rows = wrong.any(axis=1)
        if wrong_rows.any():
            row = np.argmax(wrong_rows)
            shown = ", ".join(f"{value:g}" for value in shard.y[row, :10])
            raise InputError(
                f"{shard.where}: y[{row}] is {shown}, and a label is one whole number from 0 to "
                f'{MAX_CLASSES - 1:,}. To predict it as a value, set data.task = "regression".'
            )
    return y.ravel().astype(np.int64)


def _tokens(shards: list[_Shard], training_rows: int, data: Data) -> tuple[Array, Array, list[str]]:
    if data.shape or data.task == "regression":
        key = "shape" if data.shape else "task"
        raise InputError(f"data.{key}: does not apply to the text in {data.path}. Remove it.")
    symbols = vocabulary.characters(
        [x + y for shard in shards for x, y in zip(shard.x, shard.y, strict=True)]
    )
    lengths = symbols.lengths
    training = symbols.values[: lengths[:training_rows].sum()]
    tokens, classes = vocabulary.tokenise(symbols, training, MAX_CLASSES)
    width = max(2, int(lengths.max()))
    table = np.full((len(lengths), width), vocabulary.PADDING, tokens.dtype)
    table[np.arange(width) >= width - lengths[:, None]] = tokens
    return table[:, :-1], table[:, -1].astype(np.int64), classes


def _text_notes(test_rows: int, kept: int) -> list[str]:
    if not test_rows:
        return [
            "Test rows are drawn at random. If rows overlap, as in LEAF's Shakespeare, that "
            "flatters accuracy: name a folder with train/ and test/."
        ]
    note = f"Test rows left out, since no training row has their character: {test_rows - kept:,}."
    return [note] if kept < test_rows else []
