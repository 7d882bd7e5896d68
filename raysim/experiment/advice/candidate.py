"""A setting that is tried: the job with some keys changed."""

from dataclasses import dataclass

from raysim.experiment.advice.controls import Changes
from raysim.job.load import JobSource
from raysim.job.overrides import as_assignments
from raysim.job.schema.job import Job
from raysim.job.schema.registry import RULES, algorithm_parameters, built_in
from raysim.job.schema.values import listed
from raysim.job.variants import as_overrides
from raysim.results.sweep import digest
from raysim.util.errors import InputError

ORIGINAL = "the job as it is"


@dataclass(frozen=True, eq=False)
class Candidate:
    changes: Changes
    job: Job

    @property
    def key(self) -> str:
        """The same for two ways to write one job."""
        return digest(self.job.as_dict())

    @property
    def name(self) -> str:
        return "; ".join(as_assignments(self.changes)) or ORIGINAL


def candidate_of(source: JobSource, own: Job, changes: Changes) -> Candidate | None:
    """`own` is the source's job. It is `None` if the changes cannot go with that job."""
    written, resolved = as_overrides(source.tables), as_overrides(own.as_dict())
    changes = changes | dict.fromkeys(_orphans(own, changes))
    changes = {
        key: value
        for key, value in changes.items()
        if (key in written if value is None else value != resolved.get(key))
    }
    try:
        return Candidate(changes, source.changed(changes).checked())
    except InputError:
        return None


def _orphans(own: Job, changes: Changes) -> list[str]:
    """The parameters of methods that the changes remove."""
    names = listed(changes.get("algorithm.name", own.algorithm.name))
    used = [*names, changes.get("algorithm.weighting", own.algorithm.weighting)]
    used += [built_in(RULES[name]).own_weighting for name in names if name in RULES]
    had = own.algorithm.parameters()
    return [
        f"algorithm.{key}"
        for key, each in algorithm_parameters().items()
        if key in had and not each.owners_in(used)
    ]
