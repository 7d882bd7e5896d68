"""A run's checkpoints on disk. Each is a folder, which appears whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from raysim.results.folder import CHECKPOINT, sync, write_atomically
from raysim.util.errors import InputError

START = "start.safetensors"
_DIGESTS = "sha256.json"


def latest(run: Path) -> Path | None:
    return max((run / CHECKPOINT).glob("round-*"), key=round_of, default=None)


def round_of(checkpoint: Path | None) -> int:
    return int(checkpoint.name.removeprefix("round-")) if checkpoint else 0


def write(run: Path, number: int, parts: Iterable[bytes]) -> None:
    """The earlier checkpoint is removed only once this one is safely on disk."""
    partial = run / CHECKPOINT / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        digests = {}
        for at, content in enumerate(parts):
            name = f"part-{at:06}.safetensors"
            write_atomically(partial / name, content, durable=True)
            digests[name] = hashlib.sha256(content).hexdigest()
        write_atomically(partial / _DIGESTS, json.dumps(digests, indent=2).encode(), durable=True)
        whole = partial.rename(partial.with_name(f"round-{number:09}"))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync(whole.parent)
    for older in whole.parent.glob("round-*"):
        if older != whole:
            shutil.rmtree(older)


def read(checkpoint: Path) -> Iterator[bytes]:
    fix = f"Delete {checkpoint} to resume from the run's start."
    try:
        for name, digest in json.loads((checkpoint / _DIGESTS).read_bytes()).items():
            content = (checkpoint / Path(name).name).read_bytes()
            if hashlib.sha256(content).hexdigest() != digest:
                raise InputError(f"{checkpoint / name}: is damaged. {fix}")
            yield content
    except (OSError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{checkpoint}: cannot be read: {error}. {fix}") from None
