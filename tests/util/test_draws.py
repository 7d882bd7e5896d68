import numpy as np
import pytest
from scipy import stats

from raysim.util.draws import Draws

CLIENTS = np.arange(50_000)


def test_a_draw_depends_on_its_own_key_alone():
    draws = Draws(3, "dropout")
    together = draws.uniform(7, CLIENTS)
    assert draws.uniform(7, 41)[0] == together[41]
    assert np.array_equal(Draws(3, "dropout").uniform(7, CLIENTS[::-1]), together[::-1])


def test_draws_have_the_right_distributions():
    assert stats.kstest(Draws(0, "a").uniform(1, CLIENTS), "uniform").pvalue > 0.01
    assert stats.kstest(Draws(0, "a").normal(1, CLIENTS), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    "other",
    [
        lambda: Draws(1, "a").uniform(1, CLIENTS),
        lambda: Draws(0, "b").uniform(1, CLIENTS),
        lambda: Draws(0, "a").uniform(2, CLIENTS),
        lambda: Draws(0, "a").uniform(1, CLIENTS + 1),
        lambda: Draws(0, "a").uniform(CLIENTS, 1),
    ],
)
def test_neighbouring_seeds_purposes_and_keys_are_unrelated(other):
    assert abs(np.corrcoef(Draws(0, "a").uniform(1, CLIENTS), other())[0, 1]) < 0.02


@pytest.mark.parametrize(("count", "among"), [(1, 5), (5, 5), (10, 100), (700, 50_000)])
def test_the_smallest_tickets_are_those_of_a_full_sort(count, among):
    draws, keys = Draws(3, "selection"), np.arange(among) * 7
    assert sorted(draws.smallest(count, 9, keys)) == sorted(
        np.argsort(draws.uniform(9, keys))[:count]
    )


@pytest.mark.parametrize("key", [0, 1, -3, 2**40, 2**63 - 1])
def test_a_single_key_gives_the_bits_that_it_has_in_an_array(key):
    draws = Draws(3, "noise")
    expected = draws.bits(np.array([key, 5]), 9)[:1]
    for single in (key, np.int64(key), np.array([key])):
        assert np.array_equal(draws.bits(single, 9), expected)
        assert draws.normal(9, single)[0] == draws.normal(9, np.array([key, 5]))[0]
