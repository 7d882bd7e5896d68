"""CIFAR-10's binary version: six files of records, from a folder, their archive or a download."""

import math
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from raysim.data.shards import Dataset
from raysim.data.sources.download import Mirror, download
from raysim.tabular.text import read_bytes
from raysim.util.arrays import Array
from raysim.util.errors import InputError

NAMES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
ARCHIVE = "cifar-10-binary.tar.gz"
MIRROR = Mirror(
    "https://www.cs.toronto.edu/~kriz/",
    ("sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",),
)
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
SHAPE = (3, 32, 32)
RECORD_BYTES = 1 + math.prod(SHAPE)  # the label comes first
ROWS_PER_FILE = 10_000
MAX_BYTES = 2**30  # of one file, or of an archive's contents
_PICKLED = {"data_batch_1", "cifar-10-batches-py", "cifar-10-python.tar.gz"}


def read(path: Path | None) -> Dataset:
    path = path or download("cifar10", MIRROR, [ARCHIVE]) / ARCHIVE
    files = _from_folder(path) if path.is_dir() else _from_archive(path)
    *train, test = batches = [_records(where, raw) for where, raw in files]
    notes = tuple(
        f"{name} holds {len(records):,} images, where CIFAR-10's holds {ROWS_PER_FILE:,}."
        for name, records in zip(NAMES, batches, strict=True)
        if len(records) != ROWS_PER_FILE
    )
    return Dataset(*_labelled(train), _labelled([test]), notes=notes, classes=list(CLASSES))


def _from_folder(folder: Path) -> list[tuple[str, bytes]]:
    unpacked = folder / "cifar-10-batches-bin"
    place = unpacked if unpacked.is_dir() else folder
    if not all((place / name).exists() for name in NAMES) and (folder / ARCHIVE).is_file():
        return _from_archive(folder / ARCHIVE)
    _require(place, (name for name in (*NAMES, *_PICKLED) if (place / name).exists()))
    return [(str(place / name), read_bytes(place / name, MAX_BYTES)) for name in NAMES]


def _from_archive(path: Path) -> list[tuple[str, bytes]]:
    """The archive's records, read in memory so that none of it is ever written to disk."""
    if path.name in _PICKLED:
        _require(path, [path.name])
    found: dict[str, bytes] = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.offset_data + member.size > MAX_BYTES:
                    raise InputError(f"{path}: unpacks to more than the limit of 1 GiB.")
                name = PurePosixPath(member.name).name
                if name in _PICKLED:
                    found[name] = b""
                elif name in NAMES and member.isfile() and (file := archive.extractfile(member)):
                    found[name] = file.read()
            # gzip compares its checksum only at the very end, which tar has no need to reach.
            assert archive.fileobj
            archive.fileobj.read(2**20)
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        raise InputError(
            f"{path}: is not a whole tar archive. Name {ARCHIVE}, fetched again if need be, or "
            "the folder that has the six .bin files."
        ) from None
    _require(path, found)
    return [(f"{path}: {name}", found[name]) for name in NAMES]


def _require(path: Path, present: Iterable[str]) -> None:
    names = set(present)
    if names & _PICKLED and not names & set(NAMES):
        raise InputError(
            f'{path}: is the "python version" of CIFAR-10. Its files are pickles, which can run '
            f"code, so raysim does not open them. Use {MIRROR.url}{ARCHIVE}, or remove data.path "
            "to have that downloaded."
        )
    for name in NAMES:
        if name not in names:
            raise InputError(
                f"{path}: holds no {name}. Name {ARCHIVE}, or the folder that has its six "
                ".bin files."
            )


def _records(where: str, raw: bytes) -> Array:
    """A file's checked records, as [images, RECORD_BYTES]."""
    if not raw or len(raw) % RECORD_BYTES:
        raise InputError(
            f"{where}: its {len(raw):,} bytes are not one or more whole records of "
            f"{RECORD_BYTES:,}. It is cut short, or not CIFAR-10's binary version. Fetch it again."
        )
    records = np.frombuffer(raw, np.uint8).reshape(-1, RECORD_BYTES)
    unknown = records[:, 0] >= len(CLASSES)
    if unknown.any():
        row = np.argmax(unknown)
        raise InputError(
            f"{where}: image {row + 1:,} has the label {records[row, 0]}, and CIFAR-10's are "
            "0 to 9. Fetch it again."
        )
    return records


def _labelled(batches: list[Array]) -> tuple[Array, Array]:
    x = np.concatenate([records[:, 1:] for records in batches]).reshape(-1, *SHAPE)
    return x, np.concatenate([records[:, 0] for records in batches]).astype(np.int64)
