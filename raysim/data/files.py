"""The files that `data.path` stands for."""

import glob
import re
from collections.abc import Collection
from pathlib import Path

from raysim.util.errors import InputError

MAX_FILES = 100_000


def in_natural_order(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key under which site2 comes before site10."""
    parts = re.split(r"([0-9]+)", name)
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if at % 2 else part
        for at, part in enumerate(parts)
    ], name


def files_of(path: str, suffixes: Collection[str]) -> list[Path]:
    """One file, a glob's matches, or a folder's files with these suffixes, in natural order."""
    if Path(path).is_file():
        return [Path(path)]
    if Path(path).is_dir():
        found = [each for each in Path(path).iterdir() if each.suffix.lower() in suffixes]
    else:
        found = [Path(each) for each in glob.glob(path, recursive=True)]  # noqa: PTH207
    # Office leaves a lock file beside an open one, and macOS a dotted twin.
    found = [each for each in found if each.is_file() and not each.name.startswith((".", "~$"))]
    if not found:
        raise InputError(f"data.path: {path} holds no {' or '.join(suffixes)} file.")
    if len(found) > MAX_FILES:
        raise InputError(f"data.path: {len(found):,} files is past the limit, {MAX_FILES:,}.")
    return sorted(found, key=lambda each: in_natural_order(str(each)))


def check_total_size(files: list[Path], limit: int) -> None:
    """Refuse files that are too large together, before any of them is read."""
    total = 0
    for file in files:
        total += file.stat().st_size
        if total > limit:
            raise InputError(f"{file}: takes the data past the limit of {limit / 2**20:,.0f} MiB.")
