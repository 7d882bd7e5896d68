"""The keys of `[personalization]`, and their defaults."""

from typing import Any

from raysim.job.schema.job import KEEPERS, Job, Personalization
from raysim.job.schema.values import KeyProblem, filled

# By default a client does so many rounds' work on its own model.
_ROUNDS_WORTH = {"finetune": 1, "local": 10}


def resolve_personalization(job: Job) -> dict[str, Any]:
    """`job.local` is resolved already."""
    keepers = [name for name in job.algorithm.name if name in KEEPERS]
    keys = job.personalization or Personalization()
    given = keys.model_dump(exclude_none=True)
    if not (keepers or given):
        return {"personalization": None}
    if keys.method is None:
        if given.keys() - {"rows_of_others"} or not keepers:
            raise KeyProblem("personalization.method", 'is missing. Give "finetune" or "local".')
    elif keys.method == "local" and keepers:
        raise KeyProblem(
            "personalization.method",
            f'"local" starts afresh, and would throw away what {keepers[0]} keeps. Remove one.',
        )
    elif keys.steps and keys.epochs:
        raise KeyProblem("personalization.steps", "contradicts personalization.epochs. Keep one.")
    else:
        keys = filled(keys, {"lr": job.local.lr})
        if not (keys.steps or keys.epochs):
            unit = "steps" if job.local.steps else "epochs"
            keys = filled(keys, {unit: _ROUNDS_WORTH[str(keys.method)] * getattr(job.local, unit)})
    return {"personalization": filled(keys, {"rows_of_others": 2000})}
