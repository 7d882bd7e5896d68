"""Next-word or next-character rows, with a client for each speaker."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from raysim.data.deal import held_out
from raysim.data.shards import Dataset, Owners
from raysim.data.text import speeches, vocabulary
from raysim.data.text.files import text_files
from raysim.job.schema.data import Data
from raysim.util.arrays import Array, Bools, offsets, ranges
from raysim.util.errors import InputError

MAX_VALUES = 2**31  # rows × context


def read(data: Data) -> Dataset:
    assert data.context
    assert data.vocabulary
    spoken, notes = speeches.read_speeches(text_files(data.path))
    split = vocabulary.words if data.tokens == "words" else vocabulary.characters
    symbols = split(list(spoken.values()))
    _check_size(data, int(symbols.lengths.sum()), int(symbols.lengths.max()))

    # Arrays from here are [symbols]. Each but a speaker's first is the label of one row.
    lengths = symbols.lengths
    speaker = np.repeat(np.arange(len(lengths)), lengths)
    place = ranges(np.zeros_like(lengths), lengths)
    # Neighbouring rows overlap, so test rows drawn at random would have been trained on.
    tested = held_out(np.maximum(lengths - 1, 1), data.test_fraction or 0.0)
    is_test = place >= (lengths - tested)[speaker]
    tokens, classes = vocabulary.tokenise(symbols, symbols.values[~is_test], data.vocabulary)

    # A model could score by answering "unknown", so that is never a label.
    is_row, is_known = place > 0, tokens != vocabulary.UNKNOWN
    train = is_row & is_known & ~is_test
    is_client = np.bincount(speaker[train], minlength=len(lengths)) > 0
    if not is_client.any():
        raise InputError(
            f"{data.path}: no row's label is in the vocabulary. Raise data.vocabulary."
        )
    is_row &= is_client[speaker]
    test = is_row & is_known & is_test
    notes += _left_out(is_client, is_known[is_row & ~is_test], is_known[is_row & is_test])
    if test.any():
        commonest = np.bincount(tokens[train]).argmax()
        notes += (
            f'Always answering the commonest of the {data.tokens}, "{classes[commonest]}", has an '
            f"accuracy of {np.mean(tokens[test] == commonest):.3f}.",
        )

    # Padding goes before each speaker, so that no context reaches back to another's text.
    firsts = offsets(np.where(is_client, lengths + data.context, 0))[speaker] + place
    kept = is_client[speaker]
    padded = np.full(firsts[kept][-1] + data.context + 1, vocabulary.PADDING, tokens.dtype)
    padded[firsts[kept] + data.context] = tokens[kept]
    contexts = sliding_window_view(padded, data.context)

    def rows(chosen: Bools) -> tuple[Array, Array]:
        return contexts[firsts[chosen]], tokens[chosen].astype(np.int64)

    client = (np.cumsum(is_client) - 1)[speaker]
    names = [name for name, stays in zip(spoken, is_client, strict=True) if stays]
    owners = Owners(names, client[train], client[test])
    return Dataset(*rows(train), rows(test), owners, notes, classes)


def _check_size(data: Data, symbols: int, longest: int) -> None:
    assert data.context
    if longest < 2:
        raise InputError(f"{data.path}: no speaker has the two {data.tokens} that make a row.")
    if symbols * data.context > MAX_VALUES:
        raise InputError(
            f"{data.path}: {symbols:,} {data.tokens} with a context of {data.context:,} is past "
            f"the limit of {MAX_VALUES:,} values. Lower data.context to {MAX_VALUES // symbols:,}."
        )


def _left_out(is_client: Bools, train: Bools, test: Bools) -> tuple[str, ...]:
    """Notes on the rows left out. `train` and `test` mark labels that are in the vocabulary."""
    notes = []
    if not is_client.all():
        notes.append(
            f"Speakers left out, with too little text for a training row: {(~is_client).sum():,} "
            f"of {len(is_client):,}."
        )
    if not (train.all() and test.all()):
        notes.append(
            "Rows left out, since their label is not in the vocabulary: "
            f"{(~train).sum():,} of {len(train):,} for training, and {(~test).sum():,} of "
            f"{len(test):,} for testing. Accuracy is over the others."
        )
    return tuple(notes)
