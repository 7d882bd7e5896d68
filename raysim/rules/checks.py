"""Slips in a rule's declarations, found before it runs."""

from raysim.job.checks.privacy import is_capped
from raysim.job.schema.job import Job
from raysim.rules.algorithms.ditto import Ditto
from raysim.rules.rule import Rule, is_built_in, overrides
from raysim.rules.uploads.compression import CompressWithFeedback
from raysim.util.errors import InputError, suggest

HOOKS = ("rows", "gradient", "upload", "weigh", "record", "combine", "step", "notes")


def check_rules(job: Job, rules: list[Rule]) -> None:
    for kind in ("server_state", "client_state"):
        names = [name for rule in rules for name in getattr(rule, kind)]
        for name in {name for name in names if names.count(name) > 1}:
            raise InputError(f"algorithm.name: two rules have the {kind} {name!r}. Rename one.")
    for rule in rules:
        if not is_built_in(rule) and (problem := _problem(job, rule)):
            raise InputError(f"algorithm.name: {type(rule).__name__} {problem}")
        if job.privacy:
            _check_is_private(job, rule)


def _check_is_private(job: Job, rule: Rule) -> None:
    name = type(rule).__name__
    if not is_built_in(rule) and (overrides(rule, "weigh", "combine") or rule.extra_uploads):
        raise InputError(
            f"algorithm.name: {name} cannot go with privacy: a rule that weighs, "
            "combines or sends more could get past the clip."
        )
    if not is_built_in(rule) and overrides(rule, "record") and overrides(rule, "step"):
        raise InputError(
            f"algorithm.name: {name} cannot go with privacy: its record sees who came, and its "
            "step could write that into the model after the noise."
        )
    # Ditto's state never reaches the server.
    if rule.client_state and is_capped(job) and not isinstance(rule, Ditto):
        is_feedback = isinstance(rule, CompressWithFeedback)
        key, what = (
            ("compression.top_k", "error feedback") if is_feedback else ("algorithm.name", name)
        )
        raise InputError(
            f"{key}: {what} cannot go with both privacy and round.clients: a client that was "
            "displaced once would send something else ever after. Use privacy.sampling_rate in "
            f"place of round.clients{', or set compression.error_feedback = false' * is_feedback}."
        )


def _problem(job: Job, rule: Rule) -> str | None:
    if not overrides(rule, *HOOKS):
        own = [
            name for name, value in vars(type(rule)).items() if callable(value) and name[0] != "_"
        ]
        return f"overrides no hook, so it would do nothing. {suggest(own[0] if own else '', HOOKS)}"
    if any(
        isinstance(names, str) for names in (rule.server_state, rule.client_state, rule.broadcast)
    ):
        return 'must declare its state as a tuple of names, such as ("mine",).'
    for name in set(rule.broadcast) - set(rule.server_state):
        return f"broadcasts {name!r}, which is not in its server_state."
    if rule.client_state and not overrides(rule, "gradient", "upload"):
        return "has client_state, and neither a gradient nor an upload hook to use it."
    chooses_rows = overrides(rule, "chooses_rows")
    if chooses_rows != overrides(rule, "rows"):
        return "needs both chooses_rows and rows, or neither."
    if chooses_rows and job.local.steps:
        return "chooses rows by epoch. Use local.epochs in place of local.steps."
    if "fedbuff" in job.algorithm.name and (rule.client_state or chooses_rows):
        return "keeps client state or chooses rows, so it cannot go with fedbuff."
    return None
