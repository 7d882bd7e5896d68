"""A run's folder on a worker's node, kept level with the one on the caller's node."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from raysim.results.folder import CHECKPOINT, sync, write_atomically

Stamps = dict[Path, tuple[int, int, int]]  # by path within the folder


@dataclass(frozen=True)
class Changes:
    written: dict[Path, bytes] = field(default_factory=dict)
    removed: list[Path] = field(default_factory=list)

    def apply(self, folder: Path) -> None:
        """In such an order that a caller killed halfway leaves a run that can be resumed."""
        new: dict[Path, Path] = {}  # A folder appears with all its files, as a checkpoint must.
        for name in sorted(self.written, key=_order):
            parent = folder / name.parent
            if parent not in new and not parent.exists():
                _reveal(new)
                new[parent] = parent.with_name(f".{parent.name}.partial")
                shutil.rmtree(new[parent], ignore_errors=True)
                new[parent].mkdir(parents=True)
            elif parent not in new:
                _reveal(new)
            write_atomically(new.get(parent, parent) / name.name, self.written[name], durable=True)
        _reveal(new)
        for name in sorted(self.removed, reverse=True):
            (folder / name).unlink(missing_ok=True)
            if not any((folder / name.parent).iterdir()):
                (folder / name.parent).rmdir()


class Mirror:
    """Watches a folder that another thread may be writing."""

    def __init__(self, folder: Path, skipped: str | None = None) -> None:
        """Files with the suffix `skipped` are left out."""
        self._folder, self._skipped = folder, skipped
        self._sent: Stamps = {}

    def take_as_sent(self) -> None:
        """The other side has what the folder holds now."""
        self._sent = self._stamps()

    def changes(self) -> Changes:
        """Since the last ones. They give the folder as it was at one moment."""
        read: dict[Path, tuple[tuple[int, int, int], bytes]] = {}
        before = None
        while True:
            try:
                if (stamps := self._stamps()) == before:
                    break
                for name, stamp in stamps.items():
                    if stamp != (read[name][0] if name in read else self._sent.get(name)):
                        read[name] = stamp, (self._folder / name).read_bytes()
                before = stamps
            except FileNotFoundError:
                before = None
        removed, self._sent = [name for name in self._sent if name not in stamps], stamps
        return Changes({name: read[name][1] for name in read if name in stamps}, removed)

    def _stamps(self) -> Stamps:
        """Hidden files are left out: they are locks, or half written."""
        stamps = {}
        for file in self._folder.rglob("*"):
            name = file.relative_to(self._folder)
            is_hidden = any(part.startswith(".") for part in name.parts)
            if not is_hidden and name.suffix != self._skipped and file.is_file():
                stat = file.stat()
                stamps[name] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        return stamps


def _order(name: Path) -> tuple[int, Path]:
    """As the run writes them: no round without its updates, and no checkpoint without its round."""
    later = {"rounds.parquet": 1, CHECKPOINT: 3}
    return later.get(name.parts[0], 0 if len(name.parts) > 1 else 2), name


def _reveal(new: dict[Path, Path]) -> None:
    for folder, hidden in new.items():
        hidden.rename(folder)
        sync(folder.parent)
    new.clear()
