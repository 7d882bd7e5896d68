"""Arrays saved with `numpy.savez`: `x` and `y`, and optionally a test set and owners."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from raysim.data.arrays import from_arrays
from raysim.data.files import files_of
from raysim.data.shards import Dataset
from raysim.job.schema.model import Model
from raysim.util.arrays import Array
from raysim.util.errors import InputError

MAX_BYTES = 16 * 2**30


def read(data_path: str, model: Model) -> Dataset:
    path, *others = files_of(data_path, [".npz"])
    if others:
        raise InputError(
            f"data.path: {data_path} stands for {len(others) + 1:,} files. Name one; an array "
            "named client in it can assign each row to a client."
        )
    return from_arrays(_arrays(path), str(path), model)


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
