"""The built-in methods, each named by its module and class as a user's is by its file and class.

To add one, write its file and give it a line here. A rule's dataclass fields become keys of
`[algorithm]`, with the types and defaults that they have there.
"""

import dataclasses
import functools
import pkgutil
from collections.abc import Iterable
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
    "fedasync": "rules.algorithms.fedasync:FedAsync",
    "heterofl": "rules.narrower.heterofl:HeteroFL",
    "fedrolex": "rules.narrower.fedrolex:FedRolex",
    "regions": "rules.algorithms.regions:Regions",
    "f3ast": "rules.algorithms.f3ast:F3AST",
    "fedawe": "rules.algorithms.fedawe:FedAWE",
    "ca-fed": "rules.algorithms.cafed:CAFed",
    "qfedavg": "rules.algorithms.qfedavg:QFedAvg",
    "afl": "rules.algorithms.afl:AFL",
    "feddyn": "rules.algorithms.feddyn:FedDyn",
    "median": "rules.robust.median:Median",
    "trimmed-mean": "rules.robust.trimmed_mean:TrimmedMean",
    "krum": "rules.robust.krum:Krum",
    "ditto": "rules.algorithms.ditto:Ditto",
    "fedper": "rules.algorithms.fedper:FedPer",
}
WEIGHTINGS = {
    "samples": "rules.weighting.samples:Samples",
    "equal": "rules.weighting.equal:Equal",
    "population": "rules.weighting.population:Population",
    "fedau": "rules.weighting.fedau:FedAU",
    "segments": "rules.weighting.segments:BySegment",
    "inverse": "rules.weighting.inverse:Inverse",
    "adafed": "rules.weighting.inverse:AdaFed",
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
    "f3ast": "schedule.selection.f3ast:F3ASTSelection",
    "leaving-soon": "schedule.selection.leaving_soon:LeavingSoon",
    "tiers": "schedule.selection.tiers:Tiers",
}
ATTACKS = {
    "sign-flip": "rules.attacks.sign_flip:SignFlip",
    "label-flip": "rules.attacks.label_flip:LabelFlip",
    "little": "rules.attacks.little:Little",
}
# The rules that some values of `round.stragglers` bring.
STRAGGLERS = {"carry": "rules.weighting.carry:Carry"}
RULES = ALGORITHMS | WEIGHTINGS
# The algorithms, the weightings and the selectors that `raysim advise` tries.
REMEDIES = ("fedvarp", "mifa", "fedstale", "scaffold", "fednova")
REMEDY_WEIGHTINGS = ("samples", "equal", "population", "fedau", "segments")
REMEDY_SELECTORS = ("uniform", "stratified", "least-represented")
# The metadata of a field that reads another key of the job, and is no key of its own rule's.
BORROWED = {"is_borrowed": True}


@dataclasses.dataclass(frozen=True)
class Parameter:
    kind: Any
    defaults: dict[str, Any]  # by the names of the methods that have it

    def owners_in(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.defaults]


def built_in(place: str) -> Any:
    """The class that a line of the registry names."""
    return pkgutil.resolve_name(f"raysim.{place}")


def fields_of(kind: type) -> dict[str, dataclasses.Field[Any]]:
    """A method's parameters, by their keys in a job. The field `lambda_` is the key `lambda`."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {"lambda" if field.name == "lambda_" else field.name: field for field in fields}


def borrowed_by(kind: type) -> list[str]:
    return [key for key, field in fields_of(kind).items() if field.metadata == BORROWED]


@functools.cache
def algorithm_parameters() -> dict[str, Parameter]:
    """By key. Rules that have the same key give it one type, and each its own default."""
    found: dict[str, Parameter] = {}
    for name, place in RULES.items():
        kinds = get_type_hints(built_in(place), include_extras=True)
        for key, field in fields_of(built_in(place)).items():
            if field.metadata != BORROWED:
                found.setdefault(key, Parameter(kinds[field.name], {})).defaults[name] = (
                    field.default
                )
    return found
