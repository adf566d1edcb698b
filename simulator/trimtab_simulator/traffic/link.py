"""A fluid bottleneck: a FIFO behind the shaper, loaded by a critical class, video and greedy bulk."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab_models.traffic.forecast import Floats
from trimtab_models.traffic.law import BUDGET_S, TICK_S, Limits, Reading
from trimtab_simulator.compiling import compiled

# As shares of the mean capacity.
CRITICAL, VIDEO = 0.02, 0.3
BUFFER_S = 0.5

_STEPS = 10  # in a tick
_REMEMBERED_STEPS = 256


class Tick(NamedTuple):
    """[links]"""

    reading: Reading
    capacity: Floats
    late: Floats  # the share of the tick with the critical class over its budget, and countable
    countable: Floats  # the share in which the link could carry the critical class


class Links:
    """`capacities` is [ticks + 1, links], linear in between, in units of each link's mean capacity."""

    def __init__(self, capacities: Floats) -> None:
        self.capacities = capacities
        self.count = capacities.shape[1]
        self.ticks = len(capacities) - 1
        self.played = 0
        self._queue = np.zeros(self.count)
        self._admitted = np.zeros((_REMEMBERED_STEPS, self.count))

    def limits(self) -> Limits:
        """What every controller is told: the critical class's rate, the mean and the peak."""
        ones = np.ones(self.count)
        return Limits(
            least_bps=CRITICAL * ones,
            fallback_bps=ones,
            most_bps=np.maximum(self.capacities.max(axis=0), 1.0),
            commitments_bps=np.outer(ones, [CRITICAL, VIDEO]),
        )

    def play(self, rates: Floats) -> Tick:
        """Bulk fills any rate, and the shaper serves the critical class first: only the FIFO delays it."""
        start, end = np.array(self.capacities[self.played : self.played + 2], order="C")
        delivered, delay, loss, late, countable = _play(
            rates, start, end, self._queue, self._admitted, self.played * _STEPS, TICK_S, BUDGET_S
        )
        self.played += 1
        return Tick(Reading(rates, delivered, delay, loss), (start + end) / 2, late, countable)


@compiled
def _play(
    rates: Floats,
    start: Floats,
    end: Floats,
    queue: Floats,
    admitted: Floats,
    first_step: int,
    tick_s: float,
    budget_s: float,
) -> NDArray[np.float64]:
    results = np.zeros((5, len(rates)))
    delivered, delay, loss, late, countable = results
    step_s = tick_s / _STEPS
    for step in range(_STEPS):
        for link, rate in enumerate(rates):
            capacity = start[link] + (end[link] - start[link]) * (step + 0.5) / _STEPS
            waiting = queue[link] + rate * step_s
            served = min(waiting, capacity * step_s)
            dropped = max(waiting - served - BUFFER_S, 0.0)
            queue[link] = waiting - served - dropped
            admitted[(first_step + step) % _REMEMBERED_STEPS, link] = rate * step_s - dropped
            delivered[link] += served / tick_s
            loss[link] += dropped / (rate * tick_s)
            if capacity >= CRITICAL:
                countable[link] += 1 / _STEPS
                late[link] += (queue[link] > budget_s * capacity or dropped > 0 or rate < CRITICAL) / _STEPS
    for link in range(len(rates)):
        # A probe can tell only how long the head of the queue has waited, not how long its tail will.
        left = queue[link]
        for back in range(1, _REMEMBERED_STEPS):
            if left <= 1e-12:
                break
            entered = admitted[(first_step + _STEPS - back) % _REMEMBERED_STEPS, link]
            delay[link] += step_s * (left / entered if entered > left else 1.0)
            left -= entered
    return results
