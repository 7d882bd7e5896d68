"""The search, from top to bottom: find the group, screen, train the best few, and confirm one."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from raysim.audit.run import Run, reports_gap
from raysim.experiment.advice import answer
from raysim.experiment.advice.answer import Answer, Confirmation
from raysim.experiment.advice.candidate import Candidate, candidate_of
from raysim.experiment.advice.controls import controls_of
from raysim.experiment.advice.figures import figures_of
from raysim.experiment.advice.group import Group, group_in
from raysim.experiment.advice.limits import Limit
from raysim.experiment.advice.proposals import REFUSED, Proposals
from raysim.experiment.advice.record import Record
from raysim.experiment.advice.runner import Runner
from raysim.experiment.prepare import Prepared
from raysim.job.load import JobSource
from raysim.report.terminal.console import count
from raysim.report.terminal.progress import counting
from raysim.report.text.grid import has_personal_scores

_FINALISTS, _SINGLES, _LAST_FEW = 8, 3, 3
_SEEDS = 3  # in each of the two rounds of training
_FRESH = 1000  # from the job's seed to the first of the confirmation
_WORTH_ADDING = 0.85  # of a simpler setting's error in the screen


@dataclass(frozen=True)
class Runners:
    screen: Runner  # It plans, unless the job cannot be planned.
    train: Runner  # This and the next plan, if the job has no data to score.
    confirm: Runner


class Search:
    def __init__(
        self,
        source: JobSource,
        prepared: Prepared,
        runners: Runners,
        limits: Mapping[str, Limit],
        allow: Collection[str],
        progress: bool,
    ) -> None:
        self._source, self._prepared, self._runners = source, prepared, runners
        self._allow, self._stage = allow, functools.partial(counting, shown=progress)
        self._original = Candidate({}, source.checked())
        self._trains = runners.train.batch.backend.trains
        self._verb = "Training" if self._trains else "Planning"
        self._originals: dict[int, Run] = {}  # by seed
        self.record = Record(self._original, limits)

    def run(self, trials: int, seeds: int) -> Answer:
        first = self._seeds(0, _SEEDS)
        with self._stage(f"{self._verb} the job as it is, on {_SEEDS} seeds", _SEEDS) as tick:
            runs = self._run_original(self._runners.train, first, tick)
        with_gap = [run for run in runs if reports_gap(run)]
        if runs[0] not in with_gap and 2 * len(with_gap) < len(runs):
            self._group = Group("Nobody", "segment", None)
            self.record.trained[self._original] = self._figures(runs)
            return answer.no_gap(self.record, runs)
        self._group = group_in(with_gap[0])
        self.record.trained[self._original] = self._figures(runs)
        scores = self.record.trained[self._original][["group_accuracy", "group_loss"]]
        if self._trains and scores.isna().all(axis=None):
            return answer.unscored(self.record, self._group)

        ranked = self._train(self._finalists(self._screen(with_gap[0], trials)), first)
        if ranked[1:]:
            ranked = self._train(ranked[:_LAST_FEW], self._seeds(_SEEDS, _SEEDS))
        if not ranked:
            return answer.none_found(self.record, self._group, self._allow)
        confirmation = self._confirm(ranked[0], self._seeds(_FRESH, seeds))
        return answer.from_confirmation(self.record, self._group, confirmation, self._allow)

    def _screen(self, run: Run, trials: int) -> Proposals:
        runner, record, seed = self._runners.screen, self.record, [run.job["seed"]]
        proposals = Proposals(
            controls_of(self._prepared, run, self._group, self._allow),
            functools.partial(candidate_of, self._source, self._original.job),
            self._original,
        )
        how = "training each once" if runner.batch.backend.trains else "their plans"
        with self._stage(
            f"Screening up to {count(trials, 'setting')} by {how}", trials + 1
        ) as tick:
            extra = [self._original]
            for some in proposals.batches(trials):
                self._measure(runner, [*extra, *some], seed, tick, record.screened)
                extra = []
                for each in some:
                    proposals.tell(each, REFUSED if each in record.errors else record.score(each))
        return proposals

    def _finalists(self, proposals: Proposals) -> list[Candidate]:
        """The best single changes, and then the best others."""
        record, choices = self.record, proposals.choices
        able = [
            each
            for each in sorted(record.screened, key=record.score)
            if record.is_fairer(each) and not record.broken(each)
        ]

        def adds_nothing(each: Candidate, to: Candidate) -> bool:
            """Whether it has the other's changes, numbers aside, and is hardly any fairer."""
            has_them = all(
                key in each.changes
                and (each.changes[key] == value or isinstance(value, int | float))
                for key, value in to.changes.items()
            )
            return has_them and record.error(each) > _WORTH_ADDING * record.error(to)

        distinct: list[Candidate] = []
        for each in able:
            if not any(adds_nothing(each, earlier) for earlier in distinct):
                distinct.append(each)
        singles = [each for each in distinct if len(choices[each]) == 1]
        return [*dict.fromkeys([*singles[:_SINGLES], *distinct])][:_FINALISTS]

    def _train(self, candidates: list[Candidate], seeds: list[int]) -> list[Candidate]:
        """Those that kept to the limits, the best first."""
        if not candidates:
            return []
        record = self.record
        tried = [self._original] * (seeds[0] not in self._originals) + candidates
        title = f"{self._verb} the best {len(candidates)} on {len(seeds)} seeds"
        with self._stage(title, len(tried) * len(seeds)) as tick:
            self._measure(self._runners.train, tried, seeds, tick, record.trained)
        able = [each for each in candidates if not (each in record.errors or record.broken(each))]
        return sorted(able, key=lambda each: (record.helps(each), record.merit(each)), reverse=True)

    def _confirm(self, winner: Candidate, seeds: list[int]) -> Confirmation:
        found: dict[Candidate, pd.DataFrame] = {}
        with self._stage(
            f"Confirming the best on {len(seeds)} fresh seeds", 2 * len(seeds)
        ) as tick:
            tried = [self._original, winner]
            self._measure(self._runners.confirm, tried, seeds, tick, found, self._trains)
        twins = [self._originals[seed].twins.get("ideal") for seed in seeds]
        ideal = self._figures([*filter(None, twins)]) if all(twins) else None
        is_personal = has_personal_scores(self._originals[seeds[0]])
        return Confirmation(winner, found.get(winner), found[self._original], ideal, is_personal)

    def _run_original(
        self, runner: Runner, seeds: list[int], tick: Callable[[], None]
    ) -> list[Run]:
        runs = runner.run([self._original], seeds, tick)[self._original]
        if isinstance(runs, Exception):
            raise runs
        self._originals |= dict(zip(seeds, runs, strict=True))
        return runs

    def _measure(
        self,
        runner: Runner,
        candidates: list[Candidate],
        seeds: list[int],
        tick: Callable[[], None],
        into: dict[Candidate, pd.DataFrame],
        with_twin: bool = False,
    ) -> None:
        """A setting that fails is recorded as such, unless it is the job itself."""
        results = runner.run(candidates, seeds, tick, with_twin)
        for each in candidates:
            runs = results[each]
            if isinstance(runs, Exception):
                if each is self._original:
                    raise runs
                self.record.errors[each] = str(runs)
                continue
            if each is self._original:
                self._originals = dict(zip(seeds, runs, strict=True)) | self._originals
            into[each] = pd.concat([*([into[each]] if each in into else []), self._figures(runs)])

    def _figures(self, runs: Sequence[Run]) -> pd.DataFrame:
        by_seed = {run.job["seed"]: run for run in runs}
        rows = [figures_of(run, self._group, self._originals[s]) for s, run in by_seed.items()]
        return pd.DataFrame(rows, index=[*by_seed])

    def _seeds(self, offset: int, many: int) -> list[int]:
        return [(self._original.job.seed + offset + at) % 2**63 for at in range(many)]
