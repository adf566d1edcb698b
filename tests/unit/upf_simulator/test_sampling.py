import numba
import numpy as np
import pytest
from scipy import stats

from trimtab_simulator.sampling import binomial, poisson

DRAWS = 400_000


@numba.njit
def draws(owners, trials, chance):
    if trials:
        return np.array([binomial(owners[0], trials, chance) for _ in range(DRAWS)])
    return np.array([poisson(owners[0], chance) for _ in range(DRAWS)])


@pytest.mark.parametrize(
    ("trials", "chance"), [(3, 0.04), (8, 0.63), (9, 0.46), (100, 0.041), (200, 0.96), (0, 2.5), (0, 8.1)]
)
def test_counts_follow_their_distribution_on_both_sides_of_the_approximation(trials, chance):
    exact = stats.binom(trials, chance) if trials else stats.poisson(chance)
    drawn = draws(np.zeros(1, [("random", "u8")]).view(np.recarray), trials, chance)
    shares = np.bincount(drawn) / DRAWS
    assert np.abs(shares - exact.pmf(np.arange(len(shares)))).sum() / 2 < 0.015
    assert (drawn.mean(), drawn.var()) == pytest.approx(exact.stats(), rel=0.015)
