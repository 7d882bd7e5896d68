"""MNIST and Fashion-MNIST: four IDX files from a folder, Debian's package or a download."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from raysim.data.shards import Dataset
from raysim.data.sources.download import Mirror, download
from raysim.util.arrays import Array
from raysim.util.errors import InputError

NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
MAX_BYTES = 4 * 2**30
SYSTEM_FOLDER = Path("/usr/share/datasets")
MIRRORS = {
    "mnist": Mirror(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": Mirror(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        (
            "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "md5:25c81989df183df01b3e8a0aad5dffbe",
            "md5:bef4ecab320f06d8554ea6380940ec79",
            "md5:bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def read(source: str, folder: Path | None) -> Dataset:
    if folder is None:
        folder = SYSTEM_FOLDER / source
        if not all(_find(folder, name) for name in NAMES):
            folder = download(source, MIRRORS[source], [f"{name}.gz" for name in NAMES])
    files = []
    for name in NAMES:
        if (file := _find(folder, name)) is None:
            raise InputError(
                f"data.path: {folder} holds no {name} or {name}.gz. "
                f"Name the folder that has the four IDX files of {source}."
            )
        files.append(file)
    train, test = _labelled_images(*files[:2]), _labelled_images(*files[2:])
    if train[0].shape[1:] != test[0].shape[1:]:
        raise InputError(f"{files[2]}: its images differ in size from those of {files[0].name}.")
    return Dataset(*train, test)


def _find(folder: Path, name: str) -> Path | None:
    """The file, zipped or not, under the names that torchvision and unzipping tools give it."""
    names = (name, f"{name}.gz", name.replace("-idx", ".idx"))
    paths = (place / each for place in (folder, folder / "raw") for each in names)
    return next((path for path in paths if path.is_file()), None)


def _labelled_images(images_file: Path, labels_file: Path) -> tuple[Array, Array]:
    images, labels = _read_idx(images_file, 3), _read_idx(labels_file, 1)
    if len(images) != len(labels):
        raise InputError(
            f"{labels_file}: has {len(labels):,} labels for the {len(images):,} images of "
            f"{images_file.name}."
        )
    return images[:, None], labels.astype(np.int64)


def _read_idx(path: Path, dimensions: int) -> Array:
    try:
        with path.open("rb") as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
        with gzip.open(path) if zipped else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, 8, dimensions]):
                raise InputError(f"{path}: is not an IDX file of {dimensions}-dimensional bytes.")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise InputError(f"{path}: must hold from 1 byte to 4 GiB, not {size:,} bytes.")
            values = file.read(size + 1)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path}: cannot be read: {error}. Fetch it again.") from None
    if len(values) != size:
        raise InputError(f"{path}: does not hold the {size:,} values that its header promises.")
    return np.frombuffer(values, np.uint8).reshape(shape)
