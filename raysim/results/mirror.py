"""Results in an object store: they are written to a folder on this machine, and sent from there.

Files are sent in such an order that whatever the store holds at any moment can be resumed.
"""

import contextlib
import enum
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from raysim.results.folder import (
    ADVICE,
    BEGINNING,
    CHECKPOINT,
    COMPLETION,
    INFO,
    JOB,
    JOINT,
    LOG_AUDIT,
    write_atomically,
)
from raysim.results.sweep import MANIFEST, set_aside
from raysim.util.errors import InputError, RunError
from raysim.util.stores import Store, cache_for, last_name

# A random word that changes with each command that writes, so that one can tell it was replaced.
_WRITER = ".writer"
_WITH_STATUS = (INFO, JOINT)
_DESCRIPTIONS = (*_WITH_STATUS, MANIFEST, ADVICE, COMPLETION, LOG_AUDIT)
_SEALS = ("sha256.json", "caller.sha256")  # A checkpoint counts once this file is there.

Stamp = list[int]


class _Turn(enum.IntEnum):
    """The order in which changes are sent."""

    KNOWN_DESCRIPTION = enum.auto()  # It stops saying "finished" before anything else changes.
    JOB = enum.auto()
    NEW_DESCRIPTION = enum.auto()
    REMOVED_FILE = enum.auto()
    FILE = enum.auto()
    CHECKPOINT = enum.auto()
    SEAL = enum.auto()
    REMOVED_SEAL = enum.auto()
    REMOVED_CHECKPOINT = enum.auto()


class TakenOver(RunError):
    """Another command has begun to write to the same address."""


class Mirror:
    def __init__(self, url: str) -> None:
        self.url, self.home = url, cache_for("results", url)
        self.folder = self.home / "copy" / last_name(url)
        self._store, self._record = Store.at(url), self.home / "sent.json"
        self._word = secrets.token_hex(16)
        self._sent: dict[str, Stamp] = {}
        #: What the store is like if nobody else has written to it: it has one of these words of
        #: ours, or else the files that it had when it was fetched.
        self._known: list[str] = []

    def fetch(self) -> Path | None:
        """Make the folder hold what the store does, unless it has newer files of the same run.

        Returns the place to which other work that it held has been moved, if it held any.
        """
        files, kept = self._store.files(), None
        if self._record.exists():
            record = json.loads(self._record.read_bytes())
            self._sent, self._known = record["sent"], record["known"]
            has_more = any(self._sent.get(n) != each for n, each in _stamps(self.folder).items())
            if has_more and self._is_as_known():
                return None
            kept = set_aside(self.folder) if has_more else None
            self._record.unlink()
        shutil.rmtree(self.folder, ignore_errors=True)
        if files and not {_WRITER, *_DESCRIPTIONS} & files.keys():
            raise InputError(
                f"{self.url}: holds files that are not raysim's. Choose another address."
            )
        download(self._store, [*files], self.folder)
        self._sent, self._known = _stamps(self.folder), [_digest(files)]
        self._save()
        return kept

    def send(self) -> None:
        """Bring the store up to date. After an `OSError`, a later call does what is left."""
        if self._sent == _stamps(self.folder):
            return
        with tempfile.TemporaryDirectory(dir=self.home) as scratch:
            still = Path(scratch, "still")
            now = _snapshot(self.folder, still)
            self._claim(Path(scratch))
            try:
                self._send(still, now)
            finally:
                self._save()

    def finish(self) -> None:
        """Send the rest. What happens to the folder after this never reaches the store."""
        self.send()
        self._known = []
        self._save()

    def _send(self, still: Path, now: dict[str, Stamp]) -> None:
        changed = [name for name in now if now[name] != self._sent.get(name)]
        gone = sorted(self._sent.keys() - now.keys(), reverse=True)
        finished = [name for name in changed if _says_finished(still / name)]
        for name in sorted([*changed, *gone], key=lambda name: self._turn(name, name not in now)):
            if name not in now:
                self._store.delete(name)
                del self._sent[name]
            elif name in finished:  # Until the rest is there, the store must not say so.
                info = json.loads((still / name).read_bytes()) | {"status": "running"}
                still.with_name("unfinished").write_text(json.dumps(info, indent=2))
                self._store.upload(still.with_name("unfinished"), name)
                self._sent[name] = []
            else:
                self._store.upload(still / name, name)
                self._sent[name] = now[name]
        for name in sorted(finished, key=lambda name: -name.count("/")):
            self._store.upload(still / name, name)
            self._sent[name] = now[name]

    def _turn(self, name: str, is_gone: bool) -> _Turn:
        path = PurePosixPath(name)
        if _is_checkpoint(path) and path.name in _SEALS:
            return _Turn.REMOVED_SEAL if is_gone else _Turn.SEAL
        if _is_checkpoint(path):
            return _Turn.REMOVED_CHECKPOINT if is_gone else _Turn.CHECKPOINT
        if is_gone:
            return _Turn.REMOVED_FILE
        if path.name in _DESCRIPTIONS:
            return _Turn.KNOWN_DESCRIPTION if name in self._sent else _Turn.NEW_DESCRIPTION
        return _Turn.JOB if path.name == JOB else _Turn.FILE

    def _claim(self, scratch: Path) -> None:
        if not self._is_as_known():
            raise TakenOver(
                f"{self.url}: another command has written there since this one began, so nothing "
                f"more is sent. This one's results are in {self.folder}"
            )
        if self._known != [self._word]:
            self._known = [*self._known, self._word]
            self._save()
            (scratch / _WRITER).write_text(self._word)
            self._store.upload(scratch / _WRITER, _WRITER)
            self._known = [self._word]

    def _is_as_known(self) -> bool:
        word = (self._store.read(_WRITER) or b"").decode(errors="replace")
        return word in self._known or _digest(self._store.files()) in self._known

    def _save(self) -> None:
        record = {"known": self._known, "sent": self._sent}
        write_atomically(self._record, json.dumps(record).encode())


def download(store: Store, names: list[str], folder: Path) -> None:
    """Leaves out the checkpoints that are not whole, and frees a folder that was half begun."""
    paths = [PurePosixPath(name) for name in names if name and not _is_hidden(name)]
    sealed = {path.parent for path in paths if path.name in _SEALS}
    described = {path.parent for path in paths if path.name in _DESCRIPTIONS}
    for path in paths:
        if not _is_checkpoint(path) or path.parent in sealed:
            with contextlib.suppress(FileNotFoundError):  # Its run is still going on.
                store.download(str(path), folder / path)
        if path.name == JOB and path.parent not in described:
            (folder / path.parent / BEGINNING).touch()


def _digest(files: dict[str, Any]) -> str:
    stamps = sorted((name, each.size, each.mtime_ns) for name, each in files.items())
    return hashlib.sha256(str(stamps).encode()).hexdigest()


def _snapshot(folder: Path, still: Path) -> dict[str, Stamp]:
    """Links to the files as they are. raysim replaces files whole, so a link keeps its content.

    Each file is taken after those that vouch for it: a status first, then checkpoints, then tables.
    """
    turns = (
        lambda path: path.name in _WITH_STATUS,
        _is_checkpoint,
        lambda path: path.name not in _WITH_STATUS and not _is_checkpoint(path),
    )
    for is_its_turn in turns:
        for name in _names(folder):
            if is_its_turn(PurePosixPath(name)):
                (still / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(folder / name, still / name)  # If it has just gone, the next call is due.
    return _stamps(still)


def _names(folder: Path) -> Iterator[str]:
    for parent, _, files in os.walk(folder):
        names = (Path(parent, each).relative_to(folder).as_posix() for each in files)
        yield from (name for name in names if not _is_hidden(name))


def _stamps(folder: Path) -> dict[str, Stamp]:
    stats = {name: (folder / name).stat() for name in _names(folder)}
    return {name: [each.st_size, each.st_mtime_ns, each.st_ino] for name, each in stats.items()}


def _says_finished(file: Path) -> bool:
    return file.name in _WITH_STATUS and json.loads(file.read_bytes())["status"] == "finished"


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def _is_checkpoint(path: PurePosixPath) -> bool:
    return path.match(f"{CHECKPOINT}/round-*/*")
