"""Quick random draws for compiled kernels.

Each simulated thing is a record with a `uint64` field named `random`, so its draws depend neither on the
rest of its batch nor on the thread that runs it.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from trimtab_simulator.compiling import compiled

_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((rank + 0.5) / 2048) for rank in range(2048)])
# From this mean on, a skewed and rounded normal draw stands in for a count.
_LARGE_MEAN = 4.0


@compiled
def uniform(owner: Any) -> float:
    """A draw from [0, 1), by SplitMix64."""
    owner.random += np.uint64(0x9E3779B97F4A7C15)
    bits = owner.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@compiled
def _large_count(owner: Any, mean: float, chance: float) -> int:
    """A binomial count by the Cornish-Fisher expansion. With a chance of zero it is Poisson's."""
    deviate = _NORMAL_QUANTILES[int(uniform(owner) * len(_NORMAL_QUANTILES))]
    skew = (1 - 2 * chance) / 6
    # The skew and the rounding each add some variance of their own.
    deviation = math.sqrt(mean * (1 - chance) - 2 * skew**2 - 1 / 12)
    return max(0, int(mean + deviation * deviate + skew * (deviate**2 - 1) + 0.5))


@compiled
def poisson(owner: Any, mean: float) -> int:
    if mean > 2 * _LARGE_MEAN:
        return _large_count(owner, mean, 0.0)
    count, mass = 0, math.exp(-mean)
    left = uniform(owner) - mass
    while left > 0 and mass > 0:
        count += 1
        mass *= mean / count
        left -= mass
    return count


@compiled
def binomial(owner: Any, trials: int, chance: float) -> int:
    rare = min(chance, 1 - chance)
    count = 0
    if trials * rare > _LARGE_MEAN:
        count = min(trials, _large_count(owner, trials * rare, rare))
    elif trials > 0 and rare > 0:
        mass, odds = (1 - rare) ** trials, rare / (1 - rare)
        left = uniform(owner) - mass
        while left > 0 and count < trials:
            mass *= odds * (trials - count) / (count + 1)
            count += 1
            left -= mass
    return count if chance <= 0.5 else trials - count
