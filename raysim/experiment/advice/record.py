"""All that the search has learned about each setting, and how settings are ranked by it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from raysim.experiment.advice.candidate import Candidate
from raysim.experiment.advice.figures import SCORES, error_of, gains
from raysim.experiment.advice.limits import PRICES, Limit

_PER_BURDEN = 0.03  # of the job's own score in the screen, and of a setting's gain in training
_FAIRER = 0.95  # of the job's own distance


@dataclass
class Record:
    """Figures are tables with a row for each seed."""

    original: Candidate
    limits: Mapping[str, Limit]
    screened: dict[Candidate, pd.DataFrame] = field(default_factory=dict)
    trained: dict[Candidate, pd.DataFrame] = field(default_factory=dict)
    errors: dict[Candidate, str] = field(default_factory=dict)

    def broken_by(self, figures: pd.DataFrame, own: pd.DataFrame) -> list[str]:
        """The limits that its means pass; and "epsilon" if it spends more on any seed."""
        own = own.loc[figures.index]
        broken = [
            name
            for name, limit in self.limits.items()
            if not limit.allows(figures[name].mean(), own[name].mean())
        ]
        is_weaker = (figures["epsilon"] > own["epsilon"] * (1 + 1e-9)).any()
        return [*broken, "epsilon"] if is_weaker else broken

    def broken(self, candidate: Candidate) -> list[str]:
        found = (
            self.broken_by(stage[candidate], stage[self.original])
            for stage in (self.screened, self.trained)
            if candidate in stage
        )
        return [*dict.fromkeys(name for names in found for name in names)]

    def is_fairer(self, candidate: Candidate) -> bool:
        distance, own = (
            self.screened[each]["distance"].mean() for each in self._with_own(candidate)
        )
        return bool(distance < _FAIRER * own)

    def multiples(self, candidate: Candidate) -> pd.Series:
        """Each price over the job's own. An amount that is 0 in the job counts as 1."""
        prices, own = (self.screened[each][[*PRICES]].mean() for each in self._with_own(candidate))
        return prices / own.where(own > 0, 1)

    def burden(self, candidate: Candidate) -> float:
        """One for each kind of key that it changes, and one for each doubling of a price."""
        doublings = sum(math.log2(max(1, each)) for each in self.multiples(candidate))
        return len({key.rpartition(".")[2] for key in candidate.changes}) + doublings

    def error(self, candidate: Candidate) -> float:
        return float(error_of(self.screened[candidate]).mean())

    def score(self, candidate: Candidate) -> float:
        """For the screen. The job's own is 1, and lower is better."""
        penalty = _PER_BURDEN * self.burden(candidate) + bool(self.broken(candidate))
        return self.error(candidate) / self.error(self.original) + penalty

    def gain(self, candidate: Candidate, who: str = "group") -> float:
        return float(gains(self.trained[candidate], self.trained[self.original], who).mean())

    def merit(self, candidate: Candidate) -> float:
        """For the trained: the group's gain, plus the whole fleet's, less a part for its burden."""
        gain = self.gain(candidate) + self.gain(candidate, "test")
        return gain - abs(gain) * _PER_BURDEN * self.burden(candidate)

    def helps(self, candidate: Candidate) -> bool:
        """Whether the group gained, and the whole fleet lost nothing."""
        return self.gain(candidate) > 0 and self.gain(candidate, "test") >= 0

    def table(self, best: Candidate) -> pd.DataFrame:
        """The rows of advice.parquet, the job itself first."""
        rows = []
        for each in dict.fromkeys([self.original, *self.screened, *self.errors]):
            trained = self.trained.get(each)
            screened = self.screened.get(each, trained)
            row = {"setting": each.name, "overrides": json.dumps(each.changes, ensure_ascii=False)}
            facts = {
                "changes": len(each.changes),
                **({} if screened is None else screened.drop(columns=SCORES).mean().to_dict()),
                "within_limits": screened is not None and not self.broken(each),
                "seeds": 0 if trained is None else len(trained),
                **({} if trained is None else trained[SCORES].mean().to_dict()),
                "gain": math.nan if trained is None else self.gain(each),
                "is_best": each is best,
                "error": self.errors.get(each),
            }
            rows.append(row | facts)
        return pd.DataFrame(rows).astype({"error": "string"})

    def _with_own(self, candidate: Candidate) -> tuple[Candidate, Candidate]:
        return candidate, self.original
