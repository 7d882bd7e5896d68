"""Each plant, the cause that the audit should name, and the methods that do not undo it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from . import plants
from .draft import Draft
from .methods import ALGORITHMS, BASIC_WEIGHTINGS, MEMORY, READ_DATA, WEIGHTINGS, Menu

# These neither remember absent clients nor make up for them.
NO_REMEDY = Menu(
    frozenset(ALGORITHMS) - MEMORY - READ_DATA - {"fedbuff", "fedasync", "f3ast", "regions"},
    frozenset(BASIC_WEIGHTINGS),
    frozenset({"uniform"}),
)
# FedBuff fills its places from the idle clients, which partly makes up for a closed gate.
OR_FEDBUFF = replace(NO_REMEDY, algorithms=NO_REMEDY.algorithms | {"fedbuff"})
# Nothing can make up for a client that is never heard.
ANY_MEMORY = replace(
    NO_REMEDY,
    algorithms=frozenset(ALGORITHMS) - {"fedbuff", "fedasync"},
    weightings=frozenset(WEIGHTINGS),
)
BY_ROWS = replace(NO_REMEDY, weightings=frozenset({"samples", "population"}), privacy=0)
PLAIN_SGD = replace(NO_REMEDY, algorithms=frozenset({"fedavg", "ditto"}), plain_sgd=True)


@dataclass(frozen=True)
class Plant:
    apply: Callable[[Draft, float], float]
    cause: str | None  # None if it has no one cause, so that only the end point can judge it.
    odds: float
    menu: Menu = NO_REMEDY
    calm: bool = False  # Whether other races and short spells would add a second cause.
    may_trace: bool = True  # False if it writes the trace, or if its arithmetic leaves one out.
    source: str | None = None  # The data that it needs.
    costs_updates: bool = True  # Whether it shows in the number of accepted updates.


PLANTS = {
    "coin": Plant(plants.coin, "gates", 1),
    "gate": Plant(plants.gate, "gates", 1),
    "trace": Plant(plants.trace, "gates", 1, may_trace=False),
    "interruptions": Plant(plants.interruptions, "gates", 1, calm=True, may_trace=False),
    "label": Plant(plants.label, "gates", 0.4, BY_ROWS, source="digits", costs_updates=False),
    "dropout": Plant(plants.dropout, "dropout", 1.5, OR_FEDBUFF),
    "often late": Plant(plants.often_late, "deadline", 1, calm=True),
    "always late": Plant(plants.always_late, "deadline", 1, ANY_MEMORY, calm=True),
    "outrun": Plant(plants.outrun, "over-selection", 1.5, calm=True, may_trace=False),
    "fewer steps": Plant(
        plants.fewer_steps,
        "work",
        1.5,
        replace(PLAIN_SGD, privacy=0, steps=(5, 10, 20)),
        calm=True,
        source="quadratic",
        costs_updates=False,
    ),
    "equal weights": Plant(
        plants.equal_weights, "weighting", 1.5, OR_FEDBUFF, source="quadratic", costs_updates=False
    ),
    "clipping": Plant(
        plants.clipping,
        "upload",
        1.5,
        replace(PLAIN_SGD, privacy=1),
        calm=True,
        source="quadratic",
        costs_updates=False,
    ),
    "failures": Plant(plants.failures, "failures", 1.2),
    "shunning": Plant(
        plants.shunning, "selection", 1, replace(NO_REMEDY, privacy=0), may_trace=False
    ),
    "other hours": Plant(plants.other_hours, None, 1),
    "slower": Plant(plants.slower, None, 2),
}
