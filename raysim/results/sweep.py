"""A sweep's folder: a run in each subfolder, and a list of them in sweep.json."""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysim.job.overrides import plain
from raysim.job.schema.job import Job
from raysim.results.folder import FORMAT_VERSION, INFO, check_free, read_info, write_atomically
from raysim.util.errors import InputError

MANIFEST = "sweep.json"


@dataclass(frozen=True)
class Point:
    """One run of a sweep."""

    values: dict[str, Any]  # by column: the variant, each varied key, and the seed
    job: Job
    variant_digest: str  # of its variant's overrides

    @property
    def label(self) -> str:
        return label_of(self.values)

    @property
    def folder(self) -> str:
        """Readable, safe whatever the values, and different for any other job."""
        words = "_".join(
            f"seed{value}" if key == "seed" else as_text(value)
            for key, value in self.values.items()
        )
        safe = re.sub(r"[^A-Za-z0-9_.]+", "-", words)[-80:].strip("-._")
        return f"{safe}-{digest(self.values, self.job.as_dict(), *self.job.sources.values())}"


def label_of(values: dict[str, Any]) -> str:
    return ", ".join(
        value if key == "variant" else f"{key.removeprefix('round.')}={as_text(plain(value))}"
        for key, value in values.items()
    )


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return "none" if value is None else value
    return json.dumps(value, ensure_ascii=False)


def digest(*contents: Any) -> str:
    return hashlib.sha256(json.dumps(contents, default=str).encode()).hexdigest()[:8]


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_info(folder / MANIFEST)


def record(folder: Path, identity: str, points: list[Point]) -> None:
    """List the points in sweep.json, beside those of earlier sweeps of the same job and keys."""
    runs, earlier = [], {}
    if (folder / MANIFEST).exists():
        earlier = read_manifest(folder)
        if earlier.get("identity") != identity:
            raise InputError(
                f"--out: {folder} holds a sweep of another job, over other keys or with other "
                "Python objects. Choose another folder."
            )
        runs = earlier["runs"]
    else:
        check_free(folder)
    # Once a variant has been edited, its earlier runs no longer belong, whatever their seed.
    now = {point.values.get("variant"): point.variant_digest for point in points}
    runs = [
        run
        for run in runs
        if now.get(run["values"].get("variant"), run["variant"]) == run["variant"]
    ]
    by_values = {json.dumps(run["values"]): run for run in runs}
    for point in points:
        entry = {"folder": point.folder, "values": point.values, "variant": point.variant_digest}
        by_values[json.dumps(point.values)] = entry
    manifest = earlier | {
        "format_version": FORMAT_VERSION,
        "identity": identity,
        "runs": [*by_values.values()],
    }
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder, manifest)


def worker_cpus(folder: Path, command: str) -> float | None:
    """What `record_worker_cpus` was last given, if that was for this command."""
    found: float | None = read_manifest(folder).get("worker_cpus", {}).get(command)
    return found


def record_worker_cpus(folder: Path, command: str, cpus: float) -> None:
    _write(folder, read_manifest(folder) | {"worker_cpus": {command: cpus}})


def _write(folder: Path, manifest: dict[str, Any]) -> None:
    write_atomically(folder / MANIFEST, f"{json.dumps(manifest, indent=2)}\n".encode())


def is_finished(folder: Path) -> bool:
    return (folder / INFO).exists() and read_info(folder / INFO).get("status") == "finished"


def set_aside(folder: Path) -> Path | None:
    """Make room for another attempt, and keep what an unfinished one wrote."""
    names = (folder.with_name(f"{folder.name}.unfinished-{n}") for n in itertools.count(1))
    return folder.rename(next(n for n in names if not n.exists())) if folder.exists() else None
