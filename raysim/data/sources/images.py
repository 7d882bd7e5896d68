"""A folder of images, with a subfolder for each class. The images stay on disk."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from raysim.data.files import in_natural_order
from raysim.data.records.scan import scanned
from raysim.data.records.sources import Source
from raysim.data.shards import Dataset, Owners
from raysim.job.schema.data import Data
from raysim.job.schema.model import Model
from raysim.util.arrays import Array, Ints
from raysim.util.errors import InputError, some_of

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
MAX_IMAGES = 10_000_000
_TESTS = ("test", "val", "valid", "validation")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


@dataclass(frozen=True)
class Images(Source):
    paths: list[str]
    labels: Ints
    shape: tuple[int, ...]
    resizes: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[Any, Any]:
        path = self.paths[number]
        try:
            with Image.open(path) as image:
                x = pixels(image, self.shape[0], self.shape[1:] if self.resizes else None)
        except _UNREADABLE as error:
            raise _unreadable(path, error) from None
        if x.shape != self.shape:
            raise InputError(
                f"{path}: is {x.shape[1]} × {x.shape[2]}, and the first image is {self.shape[1]} "
                f"× {self.shape[2]}. To resize all of them, set data.shape = {list(self.shape)}."
            )
        return x, self.labels[number]

    def only(self, numbers: Ints) -> tuple[Source, Ints]:
        paths = [self.paths[at] for at in numbers]
        return Images(paths, self.labels[numbers], self.shape, self.resizes), np.arange(len(paths))


def read(data: Data, model: Model) -> Dataset:
    assert data.path
    if not (root := Path(data.path)).is_dir():
        raise InputError(f"data.path: {root} must be a folder, with a subfolder for each class.")
    depth = 2 if data.folders == "client/class" else 1
    folders, notes = _train_and_test(root)
    parts = [_images_in(folder, depth) for folder in folders]
    paths, places = (
        [str(path) for part in parts for path in part],
        [place for part in parts for place in part.values()],
    )
    classes, labels = _numbered([place[-1] for place in places])
    if len(classes) < 2:
        raise InputError(
            f"data.path: {root} has one class, {classes[0]!r}. At least two are needed."
        )
    source = Images(paths, labels, _shape(data, paths), bool(data.shape))
    (x, y), cut, owners = scanned(source, str(root), model), len(parts[0]), None
    if depth == 2:
        there = [each.name for each in folders[0].iterdir() if each.is_dir() and _counts(each.name)]
        names, clients = _numbered([place[0] for place in places], there)
        owners = Owners(names, clients[:cut], clients[cut:] if len(parts) > 1 else None)
    test = (x[cut:], y[cut:]) if len(parts) > 1 else None
    return Dataset(x[:cut], y[:cut], test, owners, notes, classes)


def pixels(
    image: Image.Image, channels: int | None = None, size: tuple[int, ...] | None = None
) -> Array:
    """[channels, height, width] in [0, 1], turned as its camera says."""
    image, channels = ImageOps.exif_transpose(image), channels or _channels(image)
    is_deep = image.mode.startswith("I")  # 16 bits, which a conversion to 8 would clip
    image = image.convert("F" if is_deep else "L" if channels == 1 else "RGB")
    if size:
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR)
    values = np.atleast_3d(np.asarray(image, np.float32)) / (65535 if is_deep else 255)
    return np.broadcast_to(values.transpose(2, 0, 1), (channels, *values.shape[:2]))


def _channels(image: Image.Image) -> int:
    return 1 if Image.getmodebase(image.mode) == "L" else 3


def _train_and_test(root: Path) -> tuple[list[Path], tuple[str, ...]]:
    folders = {each.name.lower(): each for each in root.iterdir() if _counts(each.name)}
    folders = {name: each for name, each in folders.items() if each.is_dir()}
    if "train" not in folders or not (len(folders) == 1 or folders.keys() & _TESTS):
        return [root], ()  # Among vehicles, a train is a class.
    used = ["train", *[name for name in _TESTS if name in folders][:1]]
    others = sorted(folders.keys() - used)
    return [folders[name] for name in used], (
        (f"The images in {some_of(others)} are not used.",) if others else ()
    )


def _images_in(folder: Path, depth: int) -> dict[Path, tuple[str, ...]]:
    """Each image, with the names of this many leading folders on the way to it."""
    found = {}
    for path in folder.glob("*/**/*"):
        way = path.relative_to(folder).parts
        if path.suffix.lower() in SUFFIXES and all(map(_counts, way)):
            if len(way) <= depth:
                raise InputError(f"{path}: lies in no class's folder. Move it into one.")
            found[path] = way[:depth]
        if len(found) > MAX_IMAGES:
            raise InputError(f"data.path: {folder} is past the limit of {MAX_IMAGES:,} images.")
    if not found:
        raise InputError(
            f"data.path: {folder} holds no subfolder with images. Give each class one."
        )
    return {path: found[path] for path in sorted(found, key=lambda p: in_natural_order(str(p)))}


def _counts(name: str) -> bool:
    """An archive from macOS has a hidden twin of each file."""
    return not name.startswith((".", "__MACOSX"))


def _numbered(names: list[str], others: Iterable[str] = ()) -> tuple[list[str], Ints]:
    distinct = sorted({*names, *others}, key=in_natural_order)
    numbers = {name: at for at, name in enumerate(distinct)}
    return distinct, np.array([numbers[name] for name in names])


def _shape(data: Data, paths: list[str]) -> tuple[int, ...]:
    if data.shape:
        if len(data.shape) != 3 or data.shape[0] not in (1, 3):
            raise InputError("data.shape: must be [channels, height, width], with 1 or 3 channels.")
        return tuple(data.shape)
    size: tuple[int, ...] = ()
    for path in paths:
        try:
            with Image.open(path) as image:
                size = size or pixels(image).shape[1:]
                if _channels(image) == 3:
                    return 3, *size
        except _UNREADABLE as error:
            raise _unreadable(path, error) from None
    return 1, *size


def _unreadable(path: str, error: Exception) -> InputError:
    return InputError(f"{path}: cannot be read as an image: {error}")
