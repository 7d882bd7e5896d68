"""Slips in a rule's declarations, and rules that cannot go together, found before they run."""

from raysim.job.checks.privacy import is_capped
from raysim.job.schema.job import Job
from raysim.job.schema.method import declares_privacy, overrides
from raysim.job.user_code.methods import Named, key_of
from raysim.results.tables import UPDATES
from raysim.rules.rule import HOOKS, Rule, having
from raysim.util.errors import InputError, suggest

# The hooks that cannot void ε. Most act on a client before the clip, and `step` acts after the
# noise. Any other hook, and so any new one, needs the rule to declare `keeps_privacy`.
_PRIVATE_HOOKS = {
    *(
        "kept_parameters",
        "upload_bytes",
        "chooses_rows",
        "rows",
        "relabel",
        "initial_model",
        "loss_term",
    ),
    *("gradient_shift", "gradient", "as_optimizer", "upload", "step", "record"),
    *("personal_models", "notes"),
}
_OPTIMIZER_KEYS = ({"weight_decay", "momentum"}, {"weight_decay", "betas", "eps"})
_USES_STATE = ("initial_model", "loss_term", "gradient_shift", "gradient", "upload")


def check_declarations(rule: Rule, name: str, job: Job) -> None:
    if problem := _slip(rule, job):
        raise InputError(f"{key_of(job, rule)}: {name} {problem}")


def check_together(rules: list[Rule], schedule: Named, job: Job) -> None:
    for kind in ("server_state", "client_state", "measured_columns"):
        names = [name for rule in rules for name in getattr(rule, kind)]
        if twice := [name for name in names if names.count(name) > 1]:
            key = key_of(job, *(rule for rule in rules if twice[0] in getattr(rule, kind)))
            raise InputError(f"{key}: two rules have the {kind} {twice[0]!r}. Rename one.")
    for hook in ("aggregate", "upload_bytes", "personal_models"):
        if len(both := having(rules, hook)) > 1:
            key = key_of(job, *both)
            raise InputError(f"{key}: {both[0]} and {both[1]} both have {hook}. Keep one.")
    if not job.data.pooled:
        _check_attackers(rules, job)
    for first, second, reason in (
        ("parameter_mask", "upload_bytes", "the bytes of a masked upload would not be known"),
        ("assign", "rows", "each would set a client's steps"),
    ):
        if (ones := having(rules, first)) and (others := having(rules, second)):
            key = key_of(job, ones[0], others[0])
            raise InputError(f"{key}: {ones[0]} cannot go with {others[0]}: {reason}.")
    for rule in rules:
        if schedule.method.asynchronous and (rule.client_state or overrides(rule, "rows")):
            raise InputError(
                f"{key_of(job, rule)}: {rule} keeps client state or chooses rows, so it cannot go "
                f"with {schedule.name}."
            )
        if job.round.carries and (rule.client_state or overrides(rule, "rows")):
            raise InputError(
                f"round.stragglers: carry cannot go with {rule}, which keeps client state or "
                "chooses rows."
            )
        if job.privacy and not declares_privacy(rule):
            _check_is_private(rule, key_of(job, rule), is_capped(job))


def _check_attackers(rules: list[Rule], job: Job) -> None:
    attacking = {name: rule for rule in rules for name in rule.attacking_segments}
    for name in attacking.keys() - job.segments.keys() if job.segments else ():
        raise InputError(
            f"{key_of(job, attacking[name])}: {attacking[name]} has {name!r} among its "
            f"attacking_segments, and there is no such segment. {suggest(name, job.segments)}"
        )
    if attacking and attacking.keys() == job.segments.keys():
        raise InputError("segments: every segment attacks. Add one of honest clients.")


def _slip(rule: Rule, job: Job) -> str | None:
    own = [name for name, each in vars(type(rule)).items() if callable(each) and name[0] != "_"]
    sets_keys = rule.local_keys or rule.own_weighting
    if not (overrides(rule, *HOOKS) or (sets_keys and not own) or type(rule) is Rule):
        return f"overrides no hook, so it would do nothing. {suggest(own[0] if own else '', HOOKS)}"
    declared = (rule.server_state, rule.client_state, rule.broadcast, rule.measured_columns)
    if any(isinstance(names, str) for names in declared):
        return 'must declare its state as a tuple of names, such as ("mine",).'
    if isinstance(rule.attacking_segments, str):
        return 'must declare attacking_segments as a tuple of names, such as ("mine",).'
    if unknown := set(rule.broadcast) - set(rule.server_state):
        return f"broadcasts {min(unknown)!r}, which is not in its server_state."
    if rule.receives_model not in (None, *rule.client_state):
        return f"receives the model in {rule.receives_model!r}, which is not in its client_state."
    if taken := set(rule.measured_columns) & {*UPDATES.names, "lr", "model_share"}:
        return f"measures {min(taken)!r}, which is a column of the updates table already."
    if rule.client_state and not overrides(rule, *_USES_STATE):
        return "has client_state, and no hook on the client to use it."
    if overrides(rule, "personal_models") and not rule.client_state:
        return "has personal_models, and no client_state to make them from."
    if (keys := rule.as_optimizer()) is not None:
        if not overrides(rule, "gradient"):
            return (
                "has as_optimizer, and no gradient hook to do the same where steps are not fused."
            )
        if not (isinstance(keys, dict) and any(keys.keys() <= each for each in _OPTIMIZER_KEYS)):
            return "must give as_optimizer only weight_decay, and momentum or else betas and eps."
    chooses_rows = overrides(rule, "chooses_rows")
    if chooses_rows != overrides(rule, "rows"):
        return "needs both chooses_rows and rows, or neither."
    if chooses_rows and job.local.steps:
        return "chooses rows by epoch. Use local.epochs in place of local.steps."
    return None


def _check_is_private(rule: Rule, key: str, capped: bool) -> None:
    """For a rule that does not declare `keeps_privacy`."""
    refused = f"{key}: {rule} cannot go with privacy"
    otherwise = "If you have shown that ε still holds, set keeps_privacy = True in its class."
    risky = [hook for hook in HOOKS if hook not in _PRIVATE_HOOKS and overrides(rule, hook)]
    if rule.extra_uploads:
        risky.append("extra_uploads")
    if risky:
        raise InputError(f"{refused}: its {risky[0]} could void ε. {otherwise}")
    if overrides(rule, "record") and overrides(rule, "step"):
        raise InputError(
            f"{refused}: its record hook sees who took part, and its step hook could write that "
            f"into the model after the noise. {otherwise}"
        )
    if rule.client_state and capped:
        raise InputError(
            f"{key}: {rule} cannot go with both privacy and round.clients: one client can take "
            "another's place in a round, which changes all of the other's later updates. Use "
            "privacy.sampling_rate in place of round.clients."
        )
