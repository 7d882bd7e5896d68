"""What `raysim advise` was asked, checked before anything heavy is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from raysim.experiment.advice.limits import Limit, checked_limits
from raysim.job.load import JobLike, JobSource, job_name
from raysim.job.overrides import plain
from raysim.job.schema.values import listed
from raysim.job.user_code.fingerprint import fingerprint
from raysim.job.user_code.objects import Objects
from raysim.results.folder import ADVICE, ADVICE_TABLE, BEST, JOB, check_free, read_info
from raysim.results.sweep import digest
from raysim.util.errors import InputError, suggest

TRIALS, SEEDS = 60, 8
STAGES = ("plans", "search", "confirmation")
_ALLOWABLE = ("gates", "compression")
_MOST_TRIALS, _MOST_SEEDS = 2000, 1000


@dataclass(frozen=True)
class Request:
    source: JobSource  # with its objects, and with no variants
    limits: dict[str, Limit]
    allow: list[str]
    trials: int
    seeds: int

    @classmethod
    def of(
        cls,
        source: JobSource,
        limits: Mapping[str, Any] | None,
        allow: Any,
        trials: Any,
        seeds: Any,
    ) -> Self:
        source.checked()
        allowed = [*allow] if isinstance(allow, set | frozenset) else listed(plain(allow or []))
        for name in allowed:
            if name not in _ALLOWABLE:
                raise InputError(f"--allow {name}: is unknown. {suggest(str(name), _ALLOWABLE)}")
        return cls(
            source,
            checked_limits(limits),
            sorted(set(allowed)),
            _whole("--trials", plain(trials), 1, _MOST_TRIALS),
            _whole("--seeds", plain(seeds), 2, _MOST_SEEDS),
        )

    def identity(self) -> str:
        """What an interrupted search shares with the one that goes on. It may have more trials."""
        objects: Objects = self.source.objects
        given = {name: each for name, each in vars(objects).items() if each is not None}
        job = self.source.checked()
        code = [*job.sources.values(), *([fingerprint(given)] if given else [])]
        return digest(job.as_dict(), self.limits, self.allow, *code)


def folder_for(job: JobLike, out: Path | None, identity: str) -> Path:
    """Refuses a folder that holds anything else."""
    name = job_name(job)
    if not isinstance(job, Mapping) and Path(job).name == JOB:  # It is a run's.
        name = Path(job).resolve().parent.name[:80] or name
    folder = out or Path(f"runs/{name}-advice-{identity}")
    if not folder.is_dir() or not (folder / ADVICE).exists():
        check_free(folder, (BEST, ADVICE_TABLE, *STAGES))
    elif read_info(folder / ADVICE).get("identity") != identity:
        raise InputError(
            f"--out: {folder} holds advice for another job, or with other --limit or --allow. "
            "Choose another folder."
        )
    return folder


def _whole(flag: str, value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise InputError(f"{flag}: must be a whole number from {least} to {most:,}, not {value!r}.")
    return value
