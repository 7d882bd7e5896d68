"""How well the shared columns predict a block: a site hides its own values and estimates them."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.tabular.grid import Column, flags
from raysim.util.arrays import Floats
from raysim.vertical.messages import Check, Score
from raysim.vertical.neighbours.donors import Donors
from raysim.vertical.neighbours.space import as_floats, is_number, levels_in

MOST_HIDDEN = 2000  # people
FEWEST_HIDDEN = 10  # values, to judge by
_FOLDS = 5
_GAIN = 0.05  # of the baseline's error


def check(
    shared: pa.Table, block: pa.Table, asked: pa.Table, neighbours: int, scale: bool
) -> Check:
    """Score estimates of hidden values. The rows come shuffled.

    Hidden people leave the donors, and so the mean and the scaling.
    """
    people = shared.num_rows
    if people < 2:
        return Check([], math.nan)
    hidden, size = min(people, MOST_HIDDEN), math.ceil(people / _FOLDS)
    losses: dict[str, list[Floats]] = {name: [] for name in block.column_names}
    probes, distances = _with_gaps_of(asked, shared.slice(0, hidden)), []
    for start in range(0, hidden, size):
        count = min(size, hidden - start)
        rest = np.r_[:start, start + count : people]
        donors = Donors(shared.take(rest), block.take(rest), neighbours, scale)
        answer = donors.estimate(probes.slice(start, count))
        distances.append(answer.distances[~np.isnan(answer.distances)])
        for name, folds in losses.items():
            guesses = answer.values[name], donors.usual(name, count)
            folds.append(
                np.array([_loss(each, block[name][start : start + count]) for each in guesses])
            )
    scores = []
    for name, folds in losses.items():
        both = np.hstack(folds)
        if (both := both[:, ~np.isnan(both[0])]).size:
            scores.append(_score(name, both, block[name]))
    placed = np.concatenate(distances)
    return Check(scores, float(np.quantile(placed, 0.9)) if len(placed) else math.nan)


def _with_gaps_of(asked: pa.Table, hidden: pa.Table) -> pa.Table:
    """The hidden rows, blanked until their gaps match the question's in number and pattern."""
    if not asked.num_rows:
        return hidden
    gaps = np.array([flags(asked[name].is_null()) for name in hidden.column_names])
    # Sorted, as the question's order is not seeded.
    rng, gaps = np.random.default_rng(0), gaps[:, np.lexsort(gaps)]
    patterns = gaps[:, rng.integers(asked.num_rows, size=hidden.num_rows)]
    chance, columns = rng.random(hidden.num_rows), {}
    for name, wanted, pattern in zip(hidden.column_names, gaps.mean(axis=1), patterns, strict=True):
        own = hidden[name].null_count / hidden.num_rows
        is_blanked = pattern & (chance * wanted * (1 - own) < wanted - own)
        columns[name] = pc.if_else(is_blanked, None, hidden[name])
    return pa.table(columns)


def _loss(guess: Column, truth: Column) -> Floats:
    """The squared error, or 1 for a wrong category. NaN where nothing was known."""
    if is_number(truth):
        return np.square(as_floats(guess) - as_floats(truth))
    return as_floats(pc.not_equal(guess, truth).cast(pa.float64()))


def _score(name: str, losses: Floats, column: Column) -> Score:
    """A column's score. `losses` is [the neighbours' and the baseline's, hidden values]."""
    error, baseline = losses.mean(axis=1) ** (0.5 if is_number(column) else 1)
    gains = losses[1] - losses[0]
    is_beyond_chance = gains.mean() > 2 * gains.std() / math.sqrt(len(gains))
    helps = len(gains) >= FEWEST_HIDDEN and is_beyond_chance and error < (1 - _GAIN) * baseline
    binary = is_number(column) and {*levels_in(column)[:3].to_pylist()} == {0, 1}
    return Score(name, len(gains), float(error), float(baseline), bool(helps), binary)
