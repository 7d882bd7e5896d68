"""Numbers for names, so that a long table is held as integers."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.logs.reading.pieces import Piece
from raysim.tabular.grid import Column
from raysim.util.arrays import Array, Ints
from raysim.util.errors import InputError


class Numbering:
    """Each new name gets the next number."""

    def __init__(self, known: Column | None = None) -> None:
        self.names: Column = pa.array([], pa.large_string()) if known is None else known
        self.known = len(self.names)
        self.first_new = ""  # where the first name that was not known stands

    def of(self, piece: Piece, name: str, column: Column | None = None) -> Array:
        """[rows] For the piece's column of this name."""
        encoded = pc.dictionary_encode(piece.names(name) if column is None else column)
        places, distinct = encoded.indices.to_numpy(), encoded.dictionary
        # The piece's few names are hashed, and not all the names so far.
        found = pc.index_in(self.names, distinct)
        numbers = np.full(len(distinct), -1, np.int32)
        numbers[found.drop_null().to_numpy()] = pc.indices_nonzero(found.is_valid()).to_numpy()
        if (is_new := numbers < 0).any():
            self.first_new = self.first_new or piece.place(int(np.argmax(is_new[places])))
            numbers[is_new] = len(self.names) + np.arange(is_new.sum())
            self.names = pa.concat_arrays([self.names, distinct.filter(is_new)])
        return np.asarray(numbers[places])


def natural_order(names: Column) -> Ints:
    """The indices that sort names as people do, with 2 before 10."""
    stems = pc.replace_substring_regex(names, r"\d+$", "")
    keys = pa.table({"stem": stems, "length": pc.binary_length(names), "name": names})
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
    return np.asarray(order.to_numpy(), np.int64)


def check_spelt_alike(names: Column, what: str, fix: str = "Spell them alike.") -> None:
    """Refuses different names that differ only in letter case or in spaces."""
    plain = pc.replace_substring_regex(pc.utf8_lower(names), r"\s+", " ")
    if pc.count_distinct(plain).as_py() == len(names):
        return
    seen: dict[str, Any] = {}
    for key, name in zip(plain.to_pylist(), names.to_pylist(), strict=True):
        if seen.setdefault(key, name) != name:
            raise InputError(
                f"The {what} {seen[key]!r} and {name!r} look like two spellings of one name. {fix}"
            )


def likeness(name: str) -> str:
    """What is left of a name without the changes that spreadsheets and people make."""
    return re.sub(r"^0+(?=\d)|\.0+$", "", name.casefold())
