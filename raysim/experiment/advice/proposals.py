"""Which settings to screen: each change alone, then pairs of the best, then what TPE suggests."""

import itertools
from collections.abc import Callable, Iterator, Mapping

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from raysim.experiment.advice.candidate import Candidate
from raysim.experiment.advice.controls import Changes

Choice = dict[str, int]  # For each control that it changes, the number of the option.

REFUSED = 3.0  # The score of a setting that cannot run. The job's own is 1, and lower is better.
_AT_ONCE = 12  # settings between two looks at the scores; the same on every machine
_MOST_ASKS = 20  # for each new setting, as a small space runs out of them


class Proposals:
    """The same scores give the same proposals, so an interrupted search retraces its steps."""

    def __init__(
        self,
        controls: Mapping[str, list[Changes]],
        candidate_of: Callable[[Changes], Candidate | None],
        original: Candidate,
    ) -> None:
        self._candidate_of = candidate_of
        self._options = _usable(controls, candidate_of, original)
        self._space: dict[str, BaseDistribution] = {
            name: CategoricalDistribution([*range(len(options))])
            for name, options in self._options.items()
        }
        self._study, self._seen = _quiet_study(original.job.seed), {original.key}
        self._scores: dict[Candidate, float] = {}
        self.choices: dict[Candidate, Choice] = {original: {}}
        self.tell(original, 1.0)

    def batches(self, trials: int) -> Iterator[list[Candidate]]:
        """This many settings in all. Each must be told its score before the next batch is taken."""
        stages = itertools.chain(
            [(self._singles(), trials), (self._pairs(), _AT_ONCE)],
            ((self._suggested(), _AT_ONCE) for _ in range(trials)),
        )
        for number, (choices, most) in enumerate(stages):
            most = min(most, trials + 1 - len(self.choices))
            if batch := [*itertools.islice(filter(None, map(self._if_new, choices)), most)]:
                yield batch
            elif number > 1:
                return

    def tell(self, candidate: Candidate, score: float) -> None:
        # Rounding differs between machines, and must not steer the search.
        self._scores[candidate] = score = round(score, 6)
        params = dict.fromkeys(self._options, 0) | self.choices[candidate]
        trial = optuna.trial.create_trial(params=params, distributions=self._space, value=score)
        self._study.add_trial(trial)

    def _singles(self) -> Iterator[Choice]:
        """The controls take turns, so that a short search tries them all."""
        for at in range(1, max(map(len, self._options.values()), default=0)):
            yield from ({name: at} for name, own in self._options.items() if at < len(own))

    def _pairs(self) -> Iterator[Choice]:
        singles = [each for each in self._scores if len(self.choices[each]) == 1]
        pairs = itertools.combinations(singles, 2)
        for one, other in sorted(pairs, key=lambda pair: sum(map(self._scores.__getitem__, pair))):
            if len(both := self.choices[one] | self.choices[other]) == 2:
                yield both

    def _suggested(self) -> Iterator[Choice]:
        for _ in range(_MOST_ASKS * _AT_ONCE if self._options else 0):
            trial = self._study.ask(self._space)
            choice = {name: at for name, at in trial.params.items() if at}
            # Many are repeats or are refused. `tell` adds those that get a score.
            self._study.tell(trial, state=TrialState.FAIL)
            yield choice

    def _if_new(self, choice: Choice) -> Candidate | None:
        options = (own[choice[name]] for name, own in self._options.items() if name in choice)
        found = self._candidate_of({key: each[key] for each in options for key in each})
        if found is None or found.key in self._seen:
            return None
        self._seen.add(found.key)
        self.choices[found] = choice
        return found


def _usable(
    controls: Mapping[str, list[Changes]],
    candidate_of: Callable[[Changes], Candidate | None],
    original: Candidate,
) -> dict[str, list[Changes]]:
    """Each control's options that change the job and go with it, after one that changes nothing."""
    usable = {}
    for name, options in controls.items():
        by_key: dict[str, Changes] = {original.key: {}}
        for option in options:
            if candidate := candidate_of(option):
                by_key.setdefault(candidate.key, option)
        if len(by_key) > 1:
            usable[name] = [*by_key.values()]
    return usable


def _quiet_study(seed: int) -> optuna.Study:
    # With few draws to choose among, TPE stays near the best settings, which change few keys.
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=1, n_ei_candidates=2, seed=seed % 2**32, multivariate=False
    )
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
