"""Claiming a joint run's folder, and keeping its joint.json."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raysim.job.schema.joint import JointJob
from raysim.joint.results.tables import PREDICTIONS, SCHEMAS, file_of
from raysim.results.folder import (
    JOB,
    JOINT,
    beginning,
    check_free,
    job_digest,
    read_info,
    write_atomically,
    write_info,
)
from raysim.results.locks import sole_caller
from raysim.util.errors import InputError
from raysim.util.stores import local_copy

FORMAT_VERSION = 1
MODELS = "models"


def check_room(path: Path) -> None:
    check_free(path, [MODELS, *map(file_of, (*SCHEMAS, PREDICTIONS))])


def info_in(path: Path) -> dict[str, Any]:
    return read_info(path / JOINT, FORMAT_VERSION)


class JointFolder:
    """A folder that this process holds."""

    def __init__(self, path: Path, info: dict[str, Any]) -> None:
        self.path, self.info = path.resolve(), info

    def begin(self, job: JointJob, **info: Any) -> None:
        """Say that the run is under way, for the first time or again."""
        for outdated in ("comparison", PREDICTIONS):
            (self.path / file_of(outdated)).unlink(missing_ok=True)
        with contextlib.nullcontext() if self.info else beginning(self.path, JOINT):
            write_atomically(self.path / JOB, job.as_toml().encode(), durable=True)
            digests = {"job": job_digest(self.path / JOB), "devices": _devices_digest(job)}
            self.info = {"format_version": FORMAT_VERSION, "status": "running", "notes": []}
            self.update(**info, digests=digests)

    def update(self, **info: Any) -> None:
        self.info |= info
        write_info(self.path / JOINT, self.info)

    def check_unchanged(self, job: JointJob) -> None:
        """The sites check their own tables."""
        if job_digest(self.path / JOB) != self.info["digests"]["job"]:
            raise InputError(
                f"{self.path / JOB}: has been edited since the run began. Put it back."
            )
        if _devices_digest(job) != self.info["digests"]["devices"]:
            raise InputError(
                "sites: a trace or a capacity table has changed since the run began. Put it back."
            )


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[JointFolder]:
    with contextlib.ExitStack() as held:
        try:
            path.mkdir(parents=True, exist_ok=True)
            held.enter_context(sole_caller(path))
        except OSError as error:
            raise InputError(f"--out: cannot start a run in {path}: {error.strerror}.") from None
        check_room(path)  # Of two runs that were given one folder, only one gets it.
        yield JointFolder(path, {})


@contextlib.contextmanager
def folder_again(path: Path) -> Iterator[JointFolder]:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(sole_caller(path))
        except OSError as error:
            raise InputError(f"{path}: cannot be written to: {error.strerror}.") from None
        yield JointFolder(path, info_in(path))


def _devices_digest(job: JointJob) -> str:
    digest = hashlib.sha256()
    for site in job.sites.values():
        for path in (file.path for file in (site.trace, site.capacity) if file):
            with Path(local_copy(path)).open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()
