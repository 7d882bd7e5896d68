"""The twins of many runs: one that several runs share is trained once, and copied to the rest."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from raysim.experiment.prepare import Prepared
from raysim.results.folder import INFO, JOB, TWINS, read_info
from raysim.util.errors import InputError

Key = tuple[str, str]  # the text of a twin's job.toml, and the digest of its inputs


def key_of(twin: Prepared) -> Key:
    """Two twins with one key give the same results."""
    inputs = json.dumps(twin.digests(), sort_keys=True).encode() + (twin.model_spec.weights or b"")
    return twin.written.as_toml(), hashlib.sha256(inputs).hexdigest()


class SharedTwins:
    def __init__(self, runs: Iterable[Path] = ()) -> None:
        """The finished twins in these runs' folders are shared too."""
        self._finished: dict[Key, Path] = {}
        self._training: set[Key] = set()
        for info in (each for run in runs for each in run.glob(f"{TWINS}/[!.]*/{INFO}")):
            if key := _finished_key(info.parent):
                self._finished[key] = info.parent

    def is_training(self, key: Key) -> bool:
        return key in self._training

    @contextlib.contextmanager
    def training(self, key: Key, path: Path) -> Iterator[None]:
        self._training.add(key)
        try:
            yield
            self._finished[key] = path
        finally:
            self._training.remove(key)

    def copy_to(self, key: Key, path: Path) -> bool:
        """Whether a finished one was there to copy. It appears whole or not at all."""
        source = self._finished.get(key)
        if source is None or _finished_key(source) != key:  # Its run may have been set aside.
            return False
        if _finished_key(path) != key:
            partial = path.parent.with_name(f".{path.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(source, partial, ignore=shutil.ignore_patterns(".*"))
            shutil.rmtree(path, ignore_errors=True)
            path.parent.mkdir(exist_ok=True)
            partial.rename(path)
        return True


def _finished_key(twin: Path) -> Key | None:
    with contextlib.suppress(InputError, OSError):
        info = read_info(twin / INFO)
        if info["status"] == "finished" and "twin_inputs" in info:
            return (twin / JOB).read_text(encoding="utf-8"), info["twin_inputs"]
    return None
