"""The built-in methods, each named by its module and class as a user's is by its file and class.

To add one, write its file and give it a line here. A rule's dataclass fields become keys of
`[algorithm]`, with the types and defaults that they have there.
"""

import dataclasses
import functools
import pkgutil
from typing import Any, get_type_hints

ALGORITHMS = {
    "fedavg": "rules.rule:Rule",  # Every hook at its default is FedAvg (McMahan et al. 2017).
    "fedsgd": "rules.algorithms.fedsgd:FedSGD",
    "fedprox": "rules.algorithms.fedprox:FedProx",
    "fednova": "rules.algorithms.fednova:FedNova",
    "scaffold": "rules.algorithms.scaffold:Scaffold",
    "fedbss": "rules.algorithms.fedbss:FedBSS",
    "mifa": "rules.algorithms.mifa:MIFA",
    "fedvarp": "rules.algorithms.fedvarp:FedVARP",
    "fedstale": "rules.algorithms.fedstale:FedStale",
    "fedbuff": "rules.algorithms.fedbuff:FedBuff",
    "ditto": "rules.algorithms.ditto:Ditto",
    "fedper": "rules.algorithms.fedper:FedPer",
}
WEIGHTINGS = {
    "samples": "rules.weighting.samples:Samples",
    "equal": "rules.weighting.equal:Equal",
    "population": "rules.weighting.population:Population",
    "fedau": "rules.weighting.fedau:FedAU",
    "segments": "rules.weighting.segments:BySegment",
}
SERVER_OPTIMIZERS = {
    "sgd": "rules.optimizers.server:ServerSGD",
    "momentum": "rules.optimizers.server:ServerMomentum",
    "adam": "rules.optimizers.server:ServerAdam",
    "yogi": "rules.optimizers.server:ServerYogi",
}
SELECTORS = {
    "uniform": "schedule.selection.selector:Selector",
    "stratified": "schedule.selection.stratified:Stratified",
    "least-represented": "schedule.selection.least_represented:LeastRepresented",
    "power-of-choice": "schedule.selection.power_of_choice:PowerOfChoice",
    "oort": "schedule.selection.oort:Oort",
}
RULES = ALGORITHMS | WEIGHTINGS
# The algorithms that `raysim advise` tries. It tries every weighting, and every selector that
# needs no losses.
REMEDIES = ("fedvarp", "mifa", "fedstale", "scaffold", "fednova")


@dataclasses.dataclass(frozen=True)
class Parameter:
    owner: str  # the method's name
    kind: Any
    default: Any


def built_in(place: str) -> Any:
    """The class that a line of the registry names."""
    return pkgutil.resolve_name(f"raysim.{place}")


def fields_of(kind: type) -> dict[str, dataclasses.Field[Any]]:
    """A method's parameters, by their keys in a job. The field `lambda_` is the key `lambda`."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {"lambda" if field.name == "lambda_" else field.name: field for field in fields}


@functools.cache
def algorithm_parameters() -> dict[str, Parameter]:
    """By key. A key belongs to the first rule that has it; a later one only reads it."""
    found: dict[str, Parameter] = {}
    for name, place in RULES.items():
        kinds = get_type_hints(built_in(place), include_extras=True)
        for key, field in fields_of(built_in(place)).items():
            if key != "weighting":
                found.setdefault(key, Parameter(name, kinds[field.name], field.default))
    return found
