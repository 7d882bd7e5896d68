"""Where records are read from. A source gives `(x, y)` by a row's number."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysim.util.arrays import Array, Ints


class Source:
    """By default it is sent whole to each actor that has some of its rows."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        raise NotImplementedError

    @property
    def is_in_memory(self) -> bool:
        return False

    @property
    def has_lists(self) -> bool:
        """Whether `only` leaves out rows that are held as Python objects."""
        return False

    def only(self, numbers: Ints) -> tuple["Source", Ints]:
        """A source that has at least these rows, and their numbers in it."""
        return self, numbers


@dataclass(frozen=True)
class Pairs(Source):
    """A torch Dataset of `(x, y)` rows."""

    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        x, y = self.dataset[number]
        return x, y


@dataclass(frozen=True)
class Columns(Source):
    """`y`, and `x` or each of its values, is an array, a list of rows or a `Mapped` file."""

    x: Any
    y: Any

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        return self._each(lambda column: column[number])

    @property
    def is_in_memory(self) -> bool:
        return not any(isinstance(each, Mapped) for each in self._columns)

    @property
    def has_lists(self) -> bool:
        return self.is_in_memory and not all(isinstance(each, np.ndarray) for each in self._columns)

    @property
    def _columns(self) -> list[Any]:
        return [*(self.x.values() if isinstance(self.x, Mapping) else [self.x]), self.y]

    def only(self, numbers: Ints) -> tuple[Source, Ints]:
        if not self.is_in_memory:
            return self, numbers

        def some(column: Any) -> Any:
            is_array = isinstance(column, np.ndarray)
            return column[numbers] if is_array else [column[at] for at in numbers]

        return Columns(*self._each(some)), np.arange(len(numbers))

    def _each(self, change: Any) -> tuple[Any, Any]:
        if isinstance(self.x, Mapping):
            return {name: change(column) for name, column in self.x.items()}, change(self.y)
        return change(self.x), change(self.y)


@dataclass(frozen=True)
class Mapped:
    """A `numpy.memmap`, or a view of one, that travels as its file's name and not as its values."""

    path: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @staticmethod
    def of(array: Any) -> "Mapped | None":
        """`None` unless the file holds its values, which a copy-on-write map's need not."""
        if not (isinstance(array, np.memmap) and array.filename and array.mode != "c"):
            return None
        whole = array
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return Mapped(str(array.filename), offset, array.shape, array.strides, array.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, number: int) -> Array:
        return np.asarray(self._array[number])

    def __getstate__(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if name != "_array"}

    @functools.cached_property
    def _array(self) -> Array:
        file = np.memmap(self.path, mode="r")
        return np.ndarray(self.shape, self.dtype, file, self.offset, self.strides)
