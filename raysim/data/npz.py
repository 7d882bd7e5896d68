"""Arrays saved with `numpy.savez`: `x` and `y`, and optionally `x_test` and `y_test`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from raysim.arrays import Array
from raysim.data.shards import Dataset
from raysim.errors import InputError

MAX_BYTES = 16 * 2**30
MAX_CLASSES = 100_000


def read(path: Path) -> Dataset:
    arrays = _arrays(path)
    if set(arrays) not in ({"x", "y"}, {"x", "y", "x_test", "y_test"}):
        raise InputError(
            f"{path}: holds {', '.join(arrays) or 'nothing'}. "
            "It must hold x and y, and may add x_test and y_test."
        )
    x, y = _pair(path, arrays, "x", "y")
    if "x_test" not in arrays:
        return Dataset(x, y)
    test = _pair(path, arrays, "x_test", "y_test")
    for name, train, held_out in zip("xy", (x, y), test, strict=True):
        if (train.shape[1:], train.dtype) != (held_out.shape[1:], held_out.dtype):
            raise InputError(f"{path}: {name}_test differs from {name} in a row's shape or type.")
    return Dataset(x, y, test)


def _arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as file:
                return {name: np.asarray(file[name]) for name in file.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: is not an .npz file of numbers: {error}.") from None
    raise InputError(f"{path}: is past the limit of {MAX_BYTES // 2**30} GiB.")


def _pair(path: Path, arrays: dict[str, Array], x_name: str, y_name: str) -> tuple[Array, Array]:
    for name in (x_name, y_name):
        array = arrays[name]
        if array.dtype.kind not in "biuf" or array.ndim == 0 or array.size == 0:
            raise InputError(f"{path}: {name} must hold numbers, with a row for each example.")
        usable = np.abs(array.reshape(len(array), -1)) <= np.finfo(np.float32).max
        if not usable.all():
            row = np.flatnonzero(~usable.all(axis=1))[0]
            raise InputError(f"{path}: {name}[{row}] is not finite. Drop or fill such rows.")
    x, y = arrays[x_name], arrays[y_name]
    if len(x) != len(y):
        raise InputError(f"{path}: {x_name} has {len(x):,} rows and {y_name} has {len(y):,}.")
    x = np.ascontiguousarray(x[:, None] if x.ndim == 1 else x, np.float32)
    if y.dtype.kind == "f":
        return x, y.reshape(len(y), -1).astype(np.float32)
    if y.size != len(y) or y.min() < 0 or y.max() >= MAX_CLASSES:
        raise InputError(
            f"{path}: {y_name} holds integers, so it must be one label a row, from 0 to "
            f"{MAX_CLASSES - 1:,}. Save it as floats for regression."
        )
    return x, y.ravel().astype(np.int64)
