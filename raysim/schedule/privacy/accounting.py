"""The ε of this many private rounds, from dp-accounting."""

import functools
import math
from typing import Any

import numpy as np

from raysim.job.checks.privacy import is_capped
from raysim.job.schema.job import Job
from raysim.util.errors import InputError, how_to_install

_LEAST_SAMPLED_NOISE = 0.05  # Below it ε is in the hundreds, and sampling is not counted.
_NOISE_DIGITS = 3
_MOST_POINTS = 100_000  # on the grid of one round
_MOST_NOISE = 1e6
_MOST_SAMPLED_ROUNDS = 10_000_000  # Choosing the noise for so many takes seconds, and a gigabyte.


def counts_sampling(multiplier: float, capped: bool) -> bool:
    return _accounted_noise(multiplier, capped) >= _LEAST_SAMPLED_NOISE


def _accounted_noise(multiplier: float, capped: bool) -> float:
    """A client that displaces another moves the sum by twice the clip."""
    return multiplier / (2 if capped else 1)


class Accountant:
    def __init__(self, job: Job) -> None:
        keys = job.privacy
        assert keys
        assert keys.delta
        assert keys.noise_multiplier is not None
        self._library, self._delta = _library(), keys.delta
        multiplier, capped = keys.noise_multiplier, is_capped(job)
        self._noise = _accounted_noise(multiplier, capped)
        self._rate = (keys.sampling_rate or 1) if counts_sampling(multiplier, capped) else 1
        self.epsilon = functools.cache(self._epsilon)
        self._losses = functools.lru_cache(128)(self._composed)

    def _epsilon(self, rounds: int) -> float:
        if not rounds or self._noise < 1 / _MOST_NOISE:
            return math.inf if rounds else 0.0
        if self._rate < 1:
            return float(self._losses(rounds).get_epsilon_for_delta(self._delta))
        with np.errstate(all="ignore"):  # The library's search passes through infinities.
            return float(self._library.get_epsilon_gaussian(self._noise / rounds**0.5, self._delta))

    def _composed(self, rounds: int) -> Any:
        """By the binary digits: a round costs one convolution, and a resumed run gets the same."""
        if rounds > 1:
            last = min(rounds & -rounds, rounds // 2)
            return self._losses(rounds - last).compose(self._losses(last))
        return self._library.pld.privacy_loss_distribution.from_gaussian_mechanism(
            self._noise, sampling_prob=self._rate, value_discretization_interval=self._grid()
        )

    def _grid(self) -> float:
        """A small part of the spread of one round's privacy loss. Any grid rounds ε up."""
        noise, rate = self._noise, self._rate
        when_noisy = rate * math.sqrt(math.expm1(noise**-2)) / 12
        when_clear = math.sqrt(rate) * (1 / noise + 0.5 / noise**2) / 48
        largest_loss = 8 / noise + 0.5 / noise**2
        return max(1e-4, largest_loss / _MOST_POINTS, min(when_noisy, when_clear))


def calibrated(job: Job) -> Job:
    """With its noise chosen, if it gave only an ε. That ε must pay for a first round."""
    keys = job.privacy
    if keys is None:
        return job
    _library()
    if keys.epsilon is None:
        return job

    def with_noise(noise: float) -> Job:
        privacy = keys.model_copy(update={"noise_multiplier": noise})
        return job.model_copy(update={"privacy": privacy})

    if keys.noise_multiplier is not None:
        if (first := Accountant(job).epsilon(1)) > keys.epsilon:
            remedy = "Raise it" if first < math.inf else "Set it to none to clip with no noise"
            raise InputError(
                f"privacy.epsilon: the first round alone spends {first:.4g}. {remedy}, or raise "
                "privacy.noise_multiplier."
            )
        return job

    assert job.rounds
    if job.rounds > _MOST_SAMPLED_ROUNDS and (keys.sampling_rate or 1) < 1:
        raise InputError(
            f"rounds: the noise for privacy.epsilon can be chosen for at most "
            f"{_MOST_SAMPLED_ROUNDS:,} rounds, not {job.rounds:,}. Lower it, or also set "
            "privacy.noise_multiplier, and the run ends when ε is spent."
        )
    too_little, enough = 1 / _MOST_NOISE, _MOST_NOISE
    while (
        too_little < (middle := float(f"{(too_little * enough) ** 0.5:.{_NOISE_DIGITS}g}")) < enough
    ):
        if Accountant(with_noise(middle)).epsilon(job.rounds) <= keys.epsilon:
            enough = middle
        else:
            too_little = middle
    if enough == _MOST_NOISE:
        raise InputError(f"privacy.epsilon: no noise is known to give {keys.epsilon:g}. Raise it.")
    return with_noise(enough)


def _library() -> Any:
    try:
        import dp_accounting
    except ImportError:
        raise InputError(f"privacy: needs dp-accounting. {how_to_install('privacy')}.") from None
    return dp_accounting
