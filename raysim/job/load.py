"""From a file, a bundled name or a dictionary to a checked job."""

import contextlib
import copy
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from raysim.job.checks.resolve import resolve
from raysim.job.explain import explain
from raysim.job.overrides import apply, check_depth, from_here, plain, split_key
from raysim.job.schema.completion import CompletionJob
from raysim.job.schema.job import Job
from raysim.job.schema.joint import JointJob
from raysim.job.schema.values import KeyProblem, Table
from raysim.job.spelling import respelled, respelled_overrides
from raysim.job.user_code.objects import Objects, keys_saying_python
from raysim.job.variants import as_overrides
from raysim.tabular.text import read_text
from raysim.util.errors import InputError, suggest

JobLike = str | os.PathLike[str] | Mapping[str, Any]
MAX_FILE_BYTES = 64 * 2**20

T = TypeVar("T", bound=Table)


def bundled_jobs(pattern: str = "*.toml") -> dict[str, Path]:
    """The training jobs by name. A wheel has them inside the package, a checkout beside it."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "jobs" if (package / "jobs").is_dir() else package.parent / "jobs"
    return {path.stem: path for path in sorted(folder.glob(pattern))}


def examples() -> dict[str, Path]:
    """Every bundled job: those for `raysim run`, `raysim complete` and `raysim joint`."""
    return bundled_jobs() | bundled_jobs("complete/*.toml") | bundled_jobs("joint/*.toml")


def job_name(job: JobLike) -> str:
    return "job" if isinstance(job, Mapping) else Path(job).stem


def load_job(
    job: JobLike, overrides: Mapping[str, Any] | None = None, given: Objects | None = None
) -> Job:
    """The job, with `overrides` applied and every default filled in."""
    source = JobSource.read(job).changed(overrides or {})
    source = source.with_objects(given or Objects())
    checked = source.checked()
    # Overrides are meant for the job itself here, and may well contradict a variant.
    for name in () if overrides or (given and given.replaces_keys) else checked.variants:
        source.variant(name).checked()
    return checked


def load_completion(job: JobLike, overrides: Mapping[str, Any] | None = None) -> CompletionJob:
    source = JobSource.read(job, CompletionJob).changed(overrides or {})
    with source.blamed():
        return validate(CompletionJob, source.tables, source.folder)


def load_joint(job: JobLike, overrides: Mapping[str, Any] | None = None) -> JointJob:
    source = JobSource.read(job, JointJob).changed(overrides or {})
    with source.blamed():
        return validate(JointJob, source.tables, source.folder)


def is_joint(job: JobLike) -> bool:
    """A pipe is not looked into, as it can be read only once."""
    if isinstance(job, Mapping):
        return _kind_of(job) is JointJob
    return (path := _find(job)).is_file() and _kind_of(read_toml(path)) is JointJob


@dataclass(frozen=True)
class JobSource:
    """A job's keys before they are checked, and where they came from."""

    tables: dict[str, Any]
    origin: str
    folder: Path
    overridden: tuple[str, ...] = ()
    schema: type[Table] = Job
    objects: Objects = field(default_factory=Objects)

    @staticmethod
    def read(job: JobLike, schema: type[Table] = Job) -> "JobSource":
        if isinstance(job, Mapping):
            check_depth(job, "job")
            tables, origin, folder = plain(job), "job", Path.cwd()
        else:
            path = _find(job)
            tables, origin, folder = read_toml(path), os.fspath(job), path.parent
        try:
            _check_kind(tables, schema)
            return JobSource(respelled(tables, schema), origin, folder, schema=schema)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None

    def changed(self, overrides: Mapping[str, Any]) -> "JobSource":
        """With values from the user, whose paths are looked for in the current folder first."""
        check_depth(overrides, "overrides")
        overrides = respelled_overrides(
            {key: plain(value) for key, value in overrides.items()}, self.tables, self.schema
        )
        keys = tuple(".".join(split_key(key)) for key in overrides)
        tables = apply(self.tables, {key: from_here(key, overrides[key]) for key in overrides})
        return replace(self, tables=tables, overridden=self.overridden + keys)

    def variant(self, name: str | None) -> "JobSource":
        """One variant as a job of its own; `None` for the job without any."""
        tables = {key: value for key, value in self.tables.items() if key != "variants"}
        if name is None:
            return replace(self, tables=tables)
        origin = f"{self.origin}, variant {name}"
        try:
            tables = apply(tables, as_overrides(self.tables["variants"][name]))
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        return replace(self, tables=tables, origin=origin)

    def with_objects(self, objects: Objects, placed: Iterable[str] = ()) -> "JobSource":
        """With "python" where the objects go. `placed` are keys that others have said it for."""
        tables = objects.over(self.tables)
        changes = objects.method_overrides(tables, {*placed, *keys_saying_python(tables)})
        return replace(self, tables=apply(tables, changes), objects=objects)

    def checked(self) -> Job:
        with self.blamed():
            job = resolve(validate(Job, copy.deepcopy(self.tables), self.folder))
        job.given.update(self.objects.code())
        return job

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Say where a wrong key came from."""
        try:
            yield
        except KeyProblem as problem:
            nested = (f"{problem.key}.".startswith(f"{key}.") for key in self.overridden)
            where = f"{self.origin}, as overridden" if any(nested) else self.origin
            raise InputError(f"{where}: {problem.key}: {problem}") from None


def _kind_of(tables: Mapping[str, Any]) -> type[Table] | None:
    """The schema that a job's keys are meant for, if they show it."""
    keys = {str(key).lower() for key in tables}
    if not keys & {"id_column", "sites"}:
        return Job if keys & {"data", "segments", "rounds"} else None
    if keys & {"data", "segments"}:
        return None
    return JointJob if keys & {"target", "rounds"} else CompletionJob


def _check_kind(tables: Mapping[str, Any], schema: type[Table]) -> None:
    """A completion's job passes for a joint one, as overrides can give it a target."""
    kind = _kind_of(tables)
    if kind is JointJob and schema is not JointJob:
        raise InputError(
            "is a job for joint vertical training, as it has sites with a target or rounds. Use "
            "raysim joint or raysim plan."
        )
    if kind is CompletionJob and schema is Job:
        raise InputError("is a job for vertical completion. Use raysim complete.")
    if kind is Job and schema is not Job:
        raise InputError(
            "is a training job. Use raysim run. A job for raysim "
            f"{'joint' if schema is JointJob else 'complete'} has id_column and [sites.NAME]."
        )


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Text needs straight quotes, and numbers a decimal point."
        about_a_value = str(error).startswith(("Invalid value", "Expected newline"))
        raise InputError(
            f"{path}: is not valid TOML: {error}.{hint if about_a_value else ''}"
        ) from None
    check_depth(tables, str(path))
    return tables


def validate(schema: type[T], tables: dict[str, Any], folder: Path) -> T:
    while True:
        try:
            return schema.model_validate(tables, context={"folder": folder})
        except ValidationError as error:
            if not _drop_cleared(error, tables):
                raise KeyProblem(*explain(error, schema)) from None


def _drop_cleared(error: ValidationError, tables: dict[str, Any]) -> bool:
    """Remove a known key that an override cleared, so that its default applies."""
    for details in error.errors():
        if details["input"] is None and details["type"] != "extra_forbidden":
            table = tables
            for part in map(str, details["loc"]):
                if part in table and table[part] is None:
                    del table[part]
                    return True
                table = table[part] if isinstance(table.get(part), dict) else table
    return False


def _find(job: str | os.PathLike[str]) -> Path:
    path, bundled = Path(job), examples()
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (no error for a long name)
        return path
    if os.fspath(job) in bundled:
        return bundled[os.fspath(job)]
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{path}: is a folder. Name a job file, such as {path / 'job.toml'}.")
    beside = [str(other) for other in path.parent.glob("*.toml")]
    hint = suggest(os.fspath(job), [*bundled, *beside])
    raise InputError(f"{os.fspath(job)}: no such job file or bundled job. {hint}")
