"""A run's twins. One that several runs share is trained once, and copied to the rest."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from raysim.experiment.prepare import Prepared
from raysim.job.causes import twins_by_cause, without
from raysim.job.schema.job import Job
from raysim.job.variants import ideal_twin, pooled_twin
from raysim.results.folder import COSTS, INFO, JOB, TWINS, RunFolder, read_info
from raysim.util.errors import InputError

Key = tuple[str, str]  # the text of a twin's job.toml, and the digest of its inputs


def twin_jobs(job: Job, rounds: int) -> dict[str, Job]:
    """Those that `audit.twins` asks for, by the names of their folders."""
    twins = {}
    for asked in job.audit.twins:
        by_name = {name: lifted for lifted, name in twins_by_cause(job)}
        for name in by_name if asked == "causes" else [asked]:
            if name in ("ideal", "pooled"):
                twins[name] = (ideal_twin if name == "ideal" else pooled_twin)(job, rounds)
            else:
                twins[name] = without(job, by_name[name], rounds)
    return twins


def write_costs(folder: RunFolder, job: Job, lacking: list[str]) -> None:
    """`lacking` are the twins that could not be trained."""
    import pyarrow as pa

    from raysim.audit.costs import costs_of
    from raysim.results import tables
    from raysim.results.run import RunTables

    names = dict(twins_by_cause(job))
    if set(lacking) & set(names.values()):
        folder.add_notes(["The causes' costs are not known, as they need every one of the twins."])
        return
    paths = {frozenset[str](): folder.path} | {
        lifted: folder.path / TWINS / name for lifted, name in names.items()
    }
    costs = costs_of({lifted: RunTables(path).audit for lifted, path in paths.items()})
    table = pa.Table.from_pandas(costs, tables.COSTS, preserve_index=False)
    tables.write_parquet(folder.path / COSTS, table)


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
