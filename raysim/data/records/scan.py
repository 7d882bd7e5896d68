"""Read a source once through, to check its rows and learn their form. Only the labels are kept."""

import pickle
import random
import sys
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from raysim.data.records.form import IGNORED, PLAIN, Form, Row, Targets, typed
from raysim.data.records.records import ENTRY, Records
from raysim.data.records.sources import Source
from raysim.job.schema.model import Model
from raysim.job.user_code.tracebacks import described
from raysim.util.arrays import Array
from raysim.util.errors import InputError

MAX_LABELS = 1_000_000  # where each position has one: a tokenizer's vocabulary
MAX_CLASSES = 100_000


def scanned(source: Source, where: str, model: Model) -> tuple[Records, Array]:
    """The records, and their `y`. With a label for each position, that is each row's highest."""
    entries, keeps_integers = np.zeros(len(source), ENTRY), model.takes_integers
    entries["number"], entries["scale"] = np.arange(len(source)), 1
    before, targets, has_positions = generator_states(), [], False
    first = form = None
    for number in range(len(source)):
        try:
            x, y = row = typed(*source[number], keeps_integers)
            own = _form_of(row)
            first = first or (own, y.size)
            if own.shapes != first[0].shapes or own.kinds != first[0].kinds or y.size != first[1]:
                _check_alike(own, y, *first)
        except InputError:
            raise
        except Exception as error:
            told = error if isinstance(error, _BadRow) else described(error)
            raise InputError(f"{where}: row {number:,} cannot be read: {told}") from None
        if form and own.targets != form.targets:
            raise InputError(f"{where}: row {number:,} has {own}; row 0 has {form}.")
        form = form.beside(own) if form else own
        has_positions |= own.targets == "label" and y.size != 1
        targets.append(y.ravel() if own.targets == "values" else y.max(initial=0))
        content = b"".join(np.ascontiguousarray(each).tobytes() for each in (*x.values(), y))
        entries["key"][number] = zlib.crc32(content) << 31 | number % 2**31
        entries["bytes"][number] = len(content)
    assert form
    form = replace(form, is_random=generator_states() != before)
    if form.targets == "values":
        y = np.stack(targets).astype(np.float32)
    else:
        y = _labels(np.array(targets, np.int64), has_positions, where)
        form = replace(form, targets="positions" if has_positions else "label")
    check_model_takes(form, where, model)
    return Records((source,), entries, form, keeps_integers), y


def check_model_takes(form: Form, where: str, model: Model) -> None:
    if model.is_external:
        return
    if PLAIN not in form.shapes and len(form.shapes) > 1:
        raise InputError(
            f"{where}: a row has the inputs {', '.join(form.shapes)}, and a built-in model takes "
            "one. Use a model of your own."
        )
    if form.is_uneven:
        raise InputError(
            f"{where}: x has rows of different shapes. Pad them to one, or use a model of your own."
        )
    if form.targets == "positions":
        raise InputError(f"{where}: a label for each position needs a model of your own.")


def generator_states() -> list[Any]:
    """They change whenever something draws from a global generator."""
    torch = sys.modules.get("torch")
    numpy = pickle.dumps(np.random.get_state(legacy=False))  # noqa: NPY002
    return [random.getstate(), numpy, torch and torch.get_rng_state().numpy().tobytes()]


class _BadRow(Exception):
    """The message says all, with no traceback."""


def _form_of(row: Row) -> Form:
    x, y = row
    for name, each in (*x.items(), ("its target", y)):
        if not each.size:
            raise _BadRow(f"{name or 'x'} is empty. Drop such rows.")
        if each.dtype.kind == "f" and not np.isfinite(each).all():
            raise _BadRow(f"{name or 'x'} is not finite. Drop or fill such rows.")
    targets: Targets = "values" if y.dtype.kind == "f" else "label"
    if y.dtype.kind == "i" and y.min() < 0 and (y.size == 1 or (y[y < 0] != IGNORED).any()):
        raise _BadRow(
            f"it has the label {y[y < 0].max()}. Classes count from 0, and {IGNORED} marks a "
            "position to ignore."
        )
    form = Form(
        {name: each.shape for name, each in x.items()},
        {name: each.dtype.kind for name, each in x.items()},
        targets,
    )
    return replace(form, largest=int(x[form.main].max())) if form.kinds[form.main] == "i" else form


def _check_alike(own: Form, y: Array, first: Form, size: int) -> None:
    if str(own) != str(first):
        raise _BadRow(f"it has {own}; row 0 has {first}.")
    if own.targets == "values" and y.size != size:
        raise _BadRow(f"it has {y.size:,} float targets; row 0 has {size:,}.")


def _labels(highest: Array, has_positions: bool, where: str) -> Array:
    limit = MAX_LABELS if has_positions else MAX_CLASSES
    if highest.max() >= limit:
        raise InputError(
            f"{where}: row {highest.argmax():,} has the label {highest.max():,}, past the limit, "
            f"{limit - 1:,}. Give values to predict as floats."
        )
    return highest[:, None] if has_positions else highest
