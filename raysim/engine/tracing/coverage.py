"""Which of a job's hooks the tracer runs, which are measured in the real run, and which neither."""

import copy
from collections.abc import Callable

from raysim.engine.tracing.probe import Probe
from raysim.engine.tracing.quadratic import CLIENT_HOOKS, Surviving
from raysim.job.schema.method import overrides
from raysim.rules.rule import Rule
from raysim.rules.survival import is_measured, is_only_personal

_ON_THE_SUM = ("server_noise", "combine", "step")
# These are written for the real model's outputs, rows and uploads, so the tracer cannot run them.
_ON_THE_DATA = {
    "loss_term": "adds a term to the loss",
    "rows": "chooses which rows to train on",
    "relabel": "changes the targets",
    "intercept": "changes the uploads on their way to the server",
}


class Coverage:
    def __init__(self, new_rules: Callable[[], list[Rule]], probe: Probe) -> None:
        """`new_rules` makes the job's rules afresh, as one may change its own attributes."""
        self._new_rules, self._traced = new_rules, list[int]()
        #: Rules that are known by what they did to real updates, so a plan knows nothing of them.
        self.measured: list[str] = []
        #: The rules behind the `survived` column, and the one behind the credit.
        self.cutting: list[str] = []
        self.aggregating: str | None = None
        #: Rules that are left out, but see only the sum of the updates and so favour no client.
        self.on_the_sum: list[Rule] = []
        #: Rules that are left out and could shift the balance between clients, and what each does.
        self.unknown: dict[str, str] = {}
        #: Whether a traced rule keeps state on the clients, and so can stand in for absent ones.
        self.remembers = False
        #: Whether no rule, traced or not, has a way to stand in for them.
        self.forgets = True
        #: Whether a traced rule can give a client another part of the model than its weights do.
        self.by_client = False
        #: Whether a weight can depend on earlier rounds.
        self.weighs_by_history = False
        #: Attacks are left out: an attacker's share is how far the model follows what it sends.
        self.attacking_segments: list[str] = []
        for place, rule in enumerate(new_rules()):
            self.attacking_segments += rule.attacking_segments
            if not (is_only_personal(rule) or rule.attacking_segments):
                self._sort(place, rule, probe)

    def traced(self) -> list[Rule]:
        """New rules for a quadratic model. One stands for all those whose uploads are measured."""
        rules = self._new_rules()
        traced = {place: _unmeasured(rules[place]) for place in self._traced}
        last = max((at for at, rule in enumerate(rules) if is_measured(rule)), default=None)
        before = [rule for at, rule in traced.items() if last is None or at <= last]
        return [
            *before,
            *([] if last is None else [Surviving()]),
            *[*traced.values()][len(before) :],
        ]

    def _sort(self, place: int, rule: Rule, probe: Probe) -> None:
        if is_measured(rule) or overrides(rule, "aggregate"):
            self.measured.append(str(rule))
        if is_measured(rule) or overrides(rule, "parameter_mask"):
            self.cutting.append(str(rule))
        if overrides(rule, "aggregate"):
            self.aggregating = str(rule)
        self.weighs_by_history |= overrides(rule, "weigh") and overrides(rule, "record", "assign")
        rest = _unmeasured(rule)
        has_state = bool(rest.client_state or rest.server_state) and overrides(rest, *CLIENT_HOOKS)
        self.forgets &= not (has_state or overrides(rule, "aggregate", "combine"))
        if does := [does for hook, does in _ON_THE_DATA.items() if overrides(rest, hook)]:
            self.unknown[str(rule)] = does[0]
        elif overrides(rest, "parameter_scale") and not overrides(rule, "parameter_mask"):
            self.unknown[str(rule)] = "scales the parameters"
        elif not overrides(rest, *CLIENT_HOOKS, *_ON_THE_SUM):
            return  # Its weights, steps and rates are in the logs.
        elif rest.linear and probe.is_linear(lambda: _unmeasured(self._new_rules()[place])):
            self._traced.append(place)
            self.remembers |= bool(rest.client_state)
            may_single_out = probe.settings.has_users_methods and overrides(rest, *CLIENT_HOOKS)
            self.by_client |= self.remembers or may_single_out
        elif overrides(rest, *CLIENT_HOOKS):
            either = ", or does not treat all parameters alike" if rest.linear else ""
            self.unknown[str(rule)] = f"is not linear in the updates{either}"
        else:
            self.on_the_sum.append(rule)


def _unmeasured(rule: Rule) -> Rule:
    """A copy without the hooks whose effect is in the logs, as credit or as what survived."""
    hooks = ["aggregate", "parameter_mask", *(["upload"] if is_measured(rule) else [])]
    if not overrides(rule, *hooks):
        return rule
    kind, rest = type(rule), copy.copy(rule)
    defaults = {hook: getattr(Rule, hook) for hook in hooks}
    object.__setattr__(rest, "__class__", type(kind.__name__, (kind,), defaults))
    return rest
