"""Runs are compared only if they read the same files, so a sweep refuses one that has changed."""

import glob
from pathlib import Path

from raysim.experiment.batch.batch import BatchRefused
from raysim.experiment.inputs import Surveyor, data_digest, read_data, trace_files, traces_digest
from raysim.job.load import load_job
from raysim.job.schema.job import Job
from raysim.job.schema.values import is_reference
from raysim.results.folder import INFO, JOB, read_info
from raysim.results.sweep import MANIFEST, Point, read_manifest
from raysim.util.errors import InputError
from raysim.util.stores import local_copy


class InputWatch:
    def __init__(self, folder: Path, points: list[Point], survey: Surveyor) -> None:
        self._folder, self._survey = folder, survey
        self._paths = {path for point in points for path in _paths_of(point.job)}
        self._checked: list[tuple[str, int, int]] | None = None

    def check(self) -> None:
        """Against the runs so far. Files are read again only if their sizes or times differ."""
        stamps = [stamp for path in sorted(self._paths) for stamp in _stamps(local_copy(path))]
        if stamps == self._checked:
            return
        is_first, self._checked, seen = self._checked is None, stamps, set[tuple[str, ...]]()
        listed = read_manifest(self._folder)["runs"] if (self._folder / MANIFEST).exists() else []
        for run in (self._folder / each["folder"] for each in listed):
            if not ((run / INFO).exists() and (had := read_info(run / INFO).get("digests"))):
                continue
            try:
                job = load_job(run / JOB)
            except InputError:
                continue  # Its files are gone, so no run of this sweep reads them.
            if (reads := (job.data.source, *_paths_of(job))) not in seen:
                seen.add(reads)
                self._compare(job, had, is_first)

    def _compare(self, job: Job, had: dict[str, str], is_first: bool) -> None:
        changed = "traces" if had["traces"] != traces_digest(job) else None
        # Objects from Python are part of what makes two sweeps one study. A data function has no
        # files to watch, so it is surveyed only before the workers take the actors' place.
        if job.data.path or (is_first and is_reference(job.data.source)):
            try:
                now = data_digest(*read_data(job, None, self._survey)[1:])
            except InputError:
                now = None
            changed = "data" if now != had["data"] else changed
        if changed:
            raise BatchRefused(
                f"{self._folder}: the {changed} that its job names has changed since its earlier "
                "runs, so new ones could not be compared with them. Put the files back, or give "
                "another --out."
            )


def _paths_of(job: Job) -> list[str]:
    return [*filter(None, [job.data.path]), *trace_files(job)]


def _stamps(path: str) -> list[tuple[str, int, int]]:
    """Of a file, of all that a folder holds, or of a glob's matches."""
    found = [path] if Path(path).exists() else glob.glob(path, recursive=True)  # noqa: PTH207
    files = [file for each in map(Path, found) for file in (each, *each.rglob("*"))]
    stats = {str(file): file.stat() for file in files if file.is_file()}
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items())
