"""What each cause gave one group or took from it, and which of them is to blame."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysim.audit.groups import CAUSES, by_cause
from raysim.audit.verdict.judge import Judge
from raysim.results.tables import FUNNEL
from raysim.util.arrays import Bools


@dataclass(frozen=True)
class Account:
    stages: pd.Series  # the group's row of the funnel
    got: float
    parts: pd.Series  # by cause. They sum to what it got, less its fair share.
    cause: str  # the one that lastingly took the most
    lucky: list[str]  # the causes whose part is one run's sampling noise
    mostly_abandoned: bool  # more of its updates were abandoned than late
    late_anyway: bool  # most of its surplus updates could not have met the deadline either

    @property
    def fair(self) -> float:
        return float(self.stages["fair_share"])


def account_of(
    judge: Judge, stages: pd.Series, sums: pd.DataFrame, measure: str, members: Bools | None
) -> Account:
    """`stages` and `sums` are the group's. `members` is [clients], or `None` for all."""
    parts, judged = by_cause(stages.to_frame().T).iloc[0], judge.of(sums, measure)
    lasting = parts
    # If only its share as it stands shows a gap, then nothing can be put down to chance.
    if judged.lasting[0] < (1 + judged.part[0]) / 2 or judged.p_of_share[0] > 0.01:
        gates = float(sums["expected"].iloc[0] / sums["fair"].iloc[0])
        lasting = by_cause(_without_luck(judge, stages, gates).to_frame().T).iloc[0]
    is_lucky = lasting.abs() < parts.abs() / 4

    rounds, updates = judge.evidence.rounds, judge.evidence.updates
    is_of_all = members is None or not judge.sums["funnel got"].any()
    own = updates if members is None or is_of_all else updates[members[updates["client"]]]
    outcomes, surplus = own["outcome"].value_counts(), own[own["outcome"] == "surplus"]
    too_slow = surplus["seconds_needed"] > rounds["deadline"].to_numpy()[surplus["round"] - 1]
    return Account(
        stages=stages,
        got=float(stages[measure]),
        parts=parts,
        cause=str(lasting.idxmin()),
        lucky=[each for each in ("gates", "selection") if is_lucky[each]],
        mostly_abandoned=outcomes.get("abandoned", 0) > outcomes.get("late", 0),
        late_anyway=2 * too_slow.sum() > len(surplus),
    )


def last_straw(funnel: pd.DataFrame) -> str:
    """The cause of the first stage that nobody survived; empty if there was no round."""
    if not funnel["after_gates"].any():
        return ""
    stage = next(stage for stage in FUNNEL if not funnel[stage].any())
    return next(cause for cause, pairs in CAUSES.items() if stage in [after for _, after in pairs])


def _without_luck(judge: Judge, stages: pd.Series, gates: float) -> pd.Series:
    """The funnel with the expected gates, and with no chance in selection or in the timing."""
    shares = stages[[name for name in (*FUNNEL, "influence") if name in stages]]
    factors = (shares / shares.shift().replace(0, np.nan)).fillna(1)
    factors[["fair_share", "after_gates"]] = shares["fair_share"], gates
    if judge.is_uniform:
        factors["after_selection"] = 1
    if "influence" in factors and "influence" not in judge.evidence.clients:
        factors["influence"] = 1
    return factors.cumprod()
