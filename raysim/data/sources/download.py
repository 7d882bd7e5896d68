"""A public data set's files, fetched once into the user's cache and checked every time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from raysim.util.errors import InputError


@dataclass(frozen=True)
class Mirror:
    url: str  # of the folder
    checksums: tuple[str, ...]  # in the order of the files' names


def download(source: str, mirror: Mirror, names: Sequence[str]) -> Path:
    """The folder that now holds these files."""
    import pooch

    folder = Path(pooch.os_cache("raysim")) / source
    for name, checksum in zip(names, mirror.checksums, strict=True):
        url = mirror.url + name
        try:
            pooch.retrieve(url, checksum, fname=name, path=folder)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise InputError(
                f"data.source: could not download {url} into {folder} ({cause}). "
                f"Put {', '.join(names)} in a folder, and name it in data.path."
            ) from None
    return folder
