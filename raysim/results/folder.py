"""Claiming a run's folder, and keeping its run.json."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import platform
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from raysim.job.load import read_toml
from raysim.job.schema.job import Job
from raysim.results.locks import sole_caller
from raysim.util.errors import InputError, RunError

FORMAT_VERSION = 3
INFO, JOB, MODEL = "run.json", "job.toml", "model.safetensors"
REPORT, TWINS, DATA = "report.html", "twins", "data.json"
CHECKPOINT, ADAPTER, FROZEN, PERSONAL = "checkpoint", "adapter", "frozen.safetensors", "personal"
COMPLETION, COSTS = "completion.json", "costs.parquet"
ADVICE, ADVICE_TABLE, BEST = "advice.json", "advice.parquet", "best.toml"
LOG_AUDIT, FITTED = "log.json", "fitted.toml"
JOINT = "joint.json"
# Room that is given up when a run ends, so that even a full disk can be recorded.
_BALLAST, _BALLAST_BYTES = ".ballast", 2**16
# It is there from before job.toml is written until run.json is, so a kill between them shows.
BEGINNING = ".beginning"
_READER_SECONDS = 60
_IN_USE = (5, 32)  # Windows: access denied, and a sharing violation
_CODE_CHANGED = "Your Python code changed between the run's start and a resume."
_TABLES = (
    "rounds",
    "updates",
    "segments",
    "clients",
    "audit",
    "eligibility",
    "labels",
    "client_labels",
)
_OURS = (
    INFO,
    "sweep.json",
    COMPLETION,
    JOINT,
    ADVICE,
    LOG_AUDIT,
    COSTS,
    JOB,
    MODEL,
    REPORT,
    TWINS,
    DATA,
    CHECKPOINT,
    ADAPTER,
    FROZEN,
    PERSONAL,
    "tensorboard",
    *(f"{table}.parquet" for table in _TABLES),
)


def write_atomically(path: Path, content: Any, durable: bool = False) -> None:
    """Readers see the old file or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    if path.match("*.parquet/part-*"):  # Polars refuses a table's folder with any other file in it.
        partial = path.parent.with_name(f".{path.parent.name}{partial.name}")
    try:
        partial.write_bytes(content)
        if durable:
            sync(partial)
        _replace(partial, path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def _replace(new: Path, path: Path) -> None:
    """Windows replaces no file that a reader has open, so wait for the reader."""
    until = time.monotonic() + _READER_SECONDS
    while True:
        try:
            new.replace(path)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > until:
                raise
        time.sleep(0.05)


def sync(path: Path) -> None:
    """Have a file or a folder's entries survive a loss of power, where the system can."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_info(file: Path, newest: int = FORMAT_VERSION) -> dict[str, Any]:
    """run.json, sweep.json or joint.json, if this release can read its format."""
    try:
        info = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        if (file.parent / COMPLETION).exists():
            raise InputError(
                f"{file.parent}: holds completed tables, not a run. Train on one with "
                'data.source = "table", or open it with pandas.read_parquet.'
            ) from None
        refuse_joint(file.parent)
        if (file.parent / LOG_AUDIT).exists():
            raise InputError(
                f"{file.parent}: holds the audit of a log, not a run. Its job is {FITTED}."
            ) from None
        if (file.parent / BEGINNING).exists():
            raise InputError(
                f"{file.parent}: its command was stopped before the run began. Repeat that command."
            ) from None
        raise InputError(f"{file.parent}: is not a run's folder: no {file.name}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{file}: cannot be read: {error}.") from None
    if not (isinstance(info, dict) and isinstance(info.get("format_version"), int)):
        raise InputError(f"{file}: was not written by raysim.")
    if info["format_version"] > newest:
        raise InputError(
            f"{file}: has format version {info['format_version']}, and this raysim reads up to "
            f"{newest}. Upgrade raysim."
        )
    return info


def refuse_joint(folder: Path) -> None:
    """For the commands that read a run of clients, or a log of one."""
    if os.path.exists(folder / JOINT):  # noqa: PTH110 (no error for a long name)
        raise InputError(
            f"{folder}: holds joint vertical training, which only raysim resume and raysim.load "
            "take. Its audit is sites.parquet."
        ) from None


def write_info(file: Path, info: dict[str, Any]) -> None:
    """NaN is written as null."""
    without_nan = json.loads(json.dumps(info), parse_constant=lambda _: None)
    write_atomically(file, f"{json.dumps(without_nan, indent=2)}\n".encode())


@contextlib.contextmanager
def all_or_nothing(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder, from which these files then move to `folder`. None is replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out: cannot make {folder}: {error.strerror}.") from None
    try:
        with sole_caller(folder), tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            check_free(folder, names)
            yield Path(scratch).resolve()
            for name in names:
                Path(scratch, name).rename(folder / name)
    except OSError as error:
        raise RunError(f"{folder}: cannot be written to: {error.strerror or error}.") from None


def check_free(folder: Path, also: Iterable[str] = ()) -> None:
    """Refuse a folder in which a run would replace anything, or could not write."""
    try:
        taken = [name for name in (*_OURS, *also) if (folder / name).exists()]
        if taken == [JOB] and (folder / BEGINNING).exists():
            taken = []
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    except OSError as error:
        raise InputError(f"--out: cannot use {folder}: {error.strerror}.") from None
    if taken:
        what = "a run" if {INFO, JOINT} & {*taken} else taken[0]
        raise InputError(f"--out: {folder} already holds {what}. Choose another folder.")
    if not nearest.is_dir():
        raise InputError(f"--out: {nearest} is a file. Choose a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"--out: {nearest} cannot be written to. Choose another folder.")


@contextlib.contextmanager
def beginning(folder: Path, info: str) -> Iterator[None]:
    """Write job.toml and then `info` in this block. A folder that is left half begun is free."""
    (folder / BEGINNING).touch()
    try:
        yield
    except BaseException:
        for name in (info, JOB, BEGINNING):
            (folder / name).unlink(missing_ok=True)
        raise
    (folder / BEGINNING).unlink()


def fresh_folder(name: str) -> Path:
    """Make and return `runs/NAME`, or else the first of `runs/NAME-2`, ... that is not there."""
    for number in itertools.count(1):
        folder = Path("runs") / (name if number == 1 else f"{name}-{number}")
        try:
            folder.parent.mkdir(exist_ok=True)
            if not folder.exists():
                folder.mkdir()
                return folder
        except OSError as error:
            if not folder.is_dir():
                raise InputError(f"Cannot make {folder}: {error.strerror}. Give --out.") from None
    raise AssertionError


def job_digest(file: Path) -> str:
    """Of a job.toml, but for what `resume` may change."""

    def fixed(table: dict[str, Any]) -> dict[str, Any]:
        kept = (key for key in table if key not in ("rounds", "duration", "path"))
        return {k: fixed(table[k]) if isinstance(table[k], dict) else table[k] for k in kept}

    text = json.dumps(fixed(read_toml(file)), default=str)
    return hashlib.sha256(text.encode()).hexdigest()


class RunFolder(contextlib.ExitStack):
    """A folder that this process holds until it is closed. It alone writes run.json."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.info: dict[str, Any] = {}

    @classmethod
    def new(cls, path: Path, job: Job, trained: bool, name: str | None = None) -> Self:
        check_free(path)
        folder = cls(path)
        folder.info = {
            "format_version": FORMAT_VERSION,
            "status": "starting",
            "name": name,
            "trainer": job.local.trainer if trained else None,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "versions": dict(_versions()),
            "actors": [],
            "notes": [],
        }
        try:
            path.mkdir(parents=True, exist_ok=True)
            # Of two runs that were given one folder, only one gets it.
            with contextlib.ExitStack() as held:
                held.enter_context(sole_caller(path))
                check_free(path)
                with beginning(path, INFO):
                    write_atomically(path / JOB, job.as_toml().encode())
                    folder.update()
                folder.push(held.pop_all())
        except OSError as error:
            raise InputError(f"--out: cannot start a run in {path}: {error.strerror}.") from error
        return folder

    @classmethod
    def again(cls, path: Path) -> Self:
        if (path / "sweep.json").exists():
            raise InputError(
                f"{path}: is a sweep. To continue it, run the command that started it again."
            )
        if (path / ADVICE).exists():
            raise InputError(
                f"{path}: holds advice. To continue it, run the command that started it again."
            )
        read_info(path / INFO)
        folder = cls(path)
        try:
            folder.enter_context(sole_caller(path))
        except OSError as error:
            raise InputError(f"{path}: cannot be written to: {error.strerror}.") from None
        folder.info = read_info(path / INFO)
        return folder

    def begin(self, job: Job, digests: dict[str, str]) -> None:
        """Say that the run is under way, for the first time or again."""
        had = self.info.get("digests", {}).get("code", digests.get("code"))
        notes = [_CODE_CHANGED] * (
            had != digests.get("code") or _CODE_CHANGED in self.info["notes"]
        )
        self.info = {key: self.info[key] for key in self.info if key not in ("error", "digests")}
        self.update(format_version=FORMAT_VERSION, status="starting", notes=notes, digests=digests)
        for outdated in (REPORT, COSTS):
            (self.path / outdated).unlink(missing_ok=True)
        write_atomically(self.path / JOB, job.as_toml().encode(), durable=True)
        self.update(digests=digests | {"job": job_digest(self.path / JOB)})
        (self.path / _BALLAST).write_bytes(os.urandom(_BALLAST_BYTES))

    def end(self, status: str, **info: Any) -> None:
        (self.path / _BALLAST).unlink(missing_ok=True)
        with contextlib.suppress(*[OSError] * (status != "finished")):
            self.update(status=status, **info)

    def update(self, **info: Any) -> None:
        self.info |= info
        write_atomically(
            self.path / INFO, f"{json.dumps(self.info, indent=2)}\n".encode(), durable=True
        )

    def describe_data(self, classes: list[str] | None, features: list[str] | None) -> None:
        """What the model's inputs and outputs stand for, where the data says."""
        if classes or features:
            text = json.dumps({"classes": classes, "features": features}, indent=2)
            write_atomically(self.path / DATA, f"{text}\n".encode())

    def add_notes(self, notes: list[str]) -> None:
        self.update(notes=self.info["notes"] + notes)


@functools.cache
def _versions() -> dict[str, str]:
    packages = ("raysim-fl", "ray", "torch", "numpy", "pandas", "pyarrow")
    found = {name.removesuffix("-fl"): metadata.version(name) for name in packages}
    return found | {"python": platform.python_version()}
