"""What every controller in a backtest faces: one pool, one objective, and the same random arrivals."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from trimtab_models.errors import InputError
from trimtab_simulator.traces import Trace
from trimtab_simulator.upf.backtest.floor import floor_pods, offered_load
from trimtab_simulator.upf.pool import Pools, PoolSettings, new_pools, start

WINDOW_S = 300
MAX_DAYS = 366
MAX_ARRIVALS_PER_S = 1_000_000
MAX_HOLDING_TIMES = 1_000_000
MAX_OVERLOAD = 20
LARGE_TRACE_ARRIVALS = 100_000_000
# Every controller inherits a pool that is a little larger than it must be.
_STARTING_MARGIN = 1.1


@dataclass(frozen=True)
class Objective:
    """At most 1% of windows lose more than `blocking_rate` of their arrivals; half that is lost in all."""

    blocking_rate: float = 0.01
    bad_windows: float = 0.01

    @property
    def lost(self) -> float:
        return self.blocking_rate / 2


class Scenario:
    """`trace` gives arrivals a second. It is played in whole minutes."""

    def __init__(self, trace: Trace, pool: PoolSettings, objective: Objective, *, seed: int = 0) -> None:
        _check_limits(trace, pool)
        self.trace, self.pool, self.objective, self.seed = trace, pool, objective, seed
        self.minutes = int(trace.duration_s // 60)
        self.ticks_per_minute = round(60 / pool.tick_s)
        rates = trace.at((np.arange(self.minutes * self.ticks_per_minute) + 0.5) * pool.tick_s)
        arrivals = np.random.default_rng(seed).poisson(rates * pool.tick_s)
        self.arrivals = arrivals.reshape(self.minutes, -1)  # [minutes, ticks]
        self.load = offered_load(rates, pool)  # [ticks], in sessions
        self.floor = floor_pods(self.load, pool, objective.blocking_rate)  # [ticks], in pods
        self.floor_pod_hours = float(self.floor.sum()) * pool.tick_s / 3600
        self._starting_pods = int(
            floor_pods(self.load[:1] * _STARTING_MARGIN, pool, objective.blocking_rate)[0]
        )

    def fixed_at(self, pods: int) -> "Scenario":
        """The same arrivals and floor, on a pool that no controller can resize."""
        fixed = copy(self)
        fixed.pool = replace(self.pool, min_pods=pods, max_pods=pods)
        return fixed

    def started_pool(self, placement: str) -> Pools:
        pools = new_pools(replace(self.pool, placement=placement), seed=self.seed)
        start(pools[0], self._starting_pods, float(self.load[0]))
        return pools


def with_mean_sessions(trace: Trace, sessions: float, pool: PoolSettings) -> Trace:
    if not trace.values.any():
        raise InputError(f"{trace.name} is zero throughout, so --mean-sessions cannot scale it")
    shape = replace(trace, values=trace.values / trace.values.max())  # whose mean cannot overflow
    return shape.scaled(sessions / (shape.mean * pool.holding.mean_s))


def _check_limits(trace: Trace, pool: PoolSettings) -> None:
    if trace.duration_s < WINDOW_S:
        raise InputError(f"{trace.name} covers {trace.duration_s:g} s; a backtest needs {WINDOW_S} s or more")
    if trace.duration_s > MAX_DAYS * 86_400:
        raise InputError(
            f"{trace.name} covers {trace.duration_s / 86_400:,.0f} days and the limit is {MAX_DAYS}; "
            "give --days, or --time-unit if its times are misread"
        )
    if trace.duration_s > MAX_HOLDING_TIMES * pool.holding.mean_s:
        raise InputError(
            f"{trace.name} covers {trace.duration_s / pool.holding.mean_s:,.0f} holding times and the "
            f"limit is {MAX_HOLDING_TIMES:,}; give --days, or a longer --hold"
        )
    if trace.values.max() > MAX_ARRIVALS_PER_S:
        raise InputError(
            f"{trace.name} reaches {trace.values.max():.3g} arrivals a second and the limit is "
            f"{MAX_ARRIVALS_PER_S:,}; scale it down with --mean-sessions"
        )
    sessions, places = trace.mean * pool.holding.mean_s, pool.max_pods * pool.sessions_per_pod
    # A pool that is always full shows nothing, which is not worth playing a large trace for.
    is_large = trace.mean * trace.duration_s > LARGE_TRACE_ARRIVALS
    if sessions > (1 if is_large else MAX_OVERLOAD) * places:
        raise InputError(
            f"{trace.name} offers {sessions:,.0f} sessions on average, and the limit is "
            f"{'' if is_large else f'{MAX_OVERLOAD} times '}the {places:,} that the pool can hold; "
            "give --mean-sessions, or your --scaler"
        )
