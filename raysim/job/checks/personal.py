"""The keys of `[personalization]`, and their defaults."""

from raysim.job.schema.job import Job, Personalization
from raysim.job.schema.rates import peak_of
from raysim.job.schema.values import KeyProblem, filled

# By default a client does this many rounds' work on its own model.
_ROUNDS_WORTH = {"finetune": 1, "local": 10}


def resolve_personalization(job: Job, keepers: list[str], is_whole: bool) -> Personalization | None:
    """`keepers` are the rules that keep a model for each client; all of them, if `is_whole`.

    `job.local` is resolved already.
    """
    keys = job.personalization or Personalization()
    given = {key for key, value in keys if value}
    if not (keepers or given):
        return None
    if keys.method is None:
        if given - {"rows_of_others", "save"} or (is_whole and not keepers):
            raise KeyProblem("personalization.method", 'is missing. Give "finetune" or "local".')
    elif keys.method == "local" and keepers:
        raise KeyProblem(
            "personalization.method",
            f'"local" starts afresh, and would throw away what {keepers[0]} keeps. Remove one.',
        )
    elif keys.steps and keys.epochs:
        raise KeyProblem("personalization.steps", "contradicts personalization.epochs. Keep one.")
    else:
        keys = filled(keys, {"lr": peak_of(job.local.lr)})
        if not (keys.steps or keys.epochs):
            unit = "steps" if job.local.steps else "epochs"
            keys = filled(keys, {unit: _ROUNDS_WORTH[str(keys.method)] * getattr(job.local, unit)})
    return filled(keys, {"rows_of_others": 2000})
