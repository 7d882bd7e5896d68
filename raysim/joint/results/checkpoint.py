"""A joint run's checkpoints. Each site writes its own file, and all appear together or none."""

import hashlib
import shutil
from pathlib import Path

from raysim.job.schema.joint import JointJob
from raysim.joint.results.history import History
from raysim.joint.sites.messages import Saved, Score
from raysim.joint.timeline import JointRoundLog
from raysim.results.checkpoint import latest, round_of
from raysim.results.folder import CHECKPOINT, sync, write_atomically
from raysim.results.state import packed, unpacked
from raysim.util.errors import InputError
from raysim.vertical.protocol import Sites

_CALLER, _DIGEST = "caller.safetensors", "caller.sha256"
# These names, and the classes' fields, are part of the format.
_CLASSES = {"History": History, "Log": JointRoundLog, "Score": Score, "Saved": Saved}


def save(folder: Path, job: JointJob, sites: Sites, history: History) -> None:
    """The earlier checkpoint is removed only once this one is safely on disk."""
    number = len(history.logs)
    if number == round_of(latest(folder)):
        return
    partial = folder / CHECKPOINT / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        files = _files(partial, job)
        saved = sites.open([sites.send(site, "save", file) for site, file in files.items()])
        content = packed((history, saved), _CLASSES)
        write_atomically(partial / _CALLER, content, durable=True)
        write_atomically(partial / _DIGEST, _digest(content), durable=True)
        whole = partial.rename(partial.with_name(f"round-{number:09}"))
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync(whole.parent)
    for older in whole.parent.glob("round-*"):
        if older != whole:
            shutil.rmtree(older)


def restore(folder: Path, job: JointJob, sites: Sites) -> History:
    """Take the sites back to the latest checkpoint, if there is one."""
    if not (checkpoint := latest(folder)):
        return History()
    fix = f"Delete {checkpoint} to resume from the start."
    try:
        content = (checkpoint / _CALLER).read_bytes()
        if _digest(content) != (checkpoint / _DIGEST).read_bytes():
            raise InputError(f"{checkpoint / _CALLER}: is damaged. {fix}")
    except OSError as error:
        raise InputError(f"{checkpoint}: cannot be read: {error}. {fix}") from None
    state: tuple[History, list[Saved]] = unpacked(content, _CLASSES)
    history, saved = state
    files = zip(_files(checkpoint, job).items(), saved, strict=True)
    sites.open([sites.send(site, "restore", file, own) for (site, file), own in files])
    return history


def _files(checkpoint: Path, job: JointJob) -> dict[str, Path]:
    return {site: checkpoint / f"site-{at}.safetensors" for at, site in enumerate(job.sites)}


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
